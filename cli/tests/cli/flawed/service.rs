//! The gRPC service, and the optional RPCs.

use std::time::Duration;

use parking_lot::Mutex;
use poolwright_proto::pool_provider_server::PoolProvider;
use poolwright_proto::*;
use tonic::{Request, Response, Status};

use super::cloud::{Cloud, MACHINE_KIND, POOL_KIND};
use super::flaws::Flaw::{self, *};

type Answer<T> = Result<Response<T>, Status>;

pub struct Flawed {
    pub(super) flaw: Flaw,
    pub(super) cloud: Mutex<Cloud>,
}

impl Flawed {
    pub fn pool_count(&self) -> usize {
        self.cloud.lock().pools.len()
    }
}

#[tonic::async_trait]
impl PoolProvider for Flawed {
    async fn create_pool(&self, request: Request<CreatePoolRequest>) -> Answer<CreatePoolResponse> {
        let request = request.into_inner();
        let key = self.cloud.lock().begin_create(&request)?;
        if matches!(self.flaw, CannotFinishHalfMade | CannotDeleteHalfMade) {
            // A cloud's second step, during which the caller can hang up.
            tokio::time::sleep(Duration::from_millis(800)).await;
        }
        let resolved = Some(self.cloud.lock().finish_create(&key, request.size)?);
        Ok(CreatePoolResponse { resolved }.into())
    }

    async fn update_pool(&self, request: Request<UpdatePoolRequest>) -> Answer<UpdatePoolResponse> {
        let resolved = Some(self.cloud.lock().update(request.into_inner())?);
        Ok(UpdatePoolResponse { resolved }.into())
    }

    async fn delete_pool(&self, request: Request<DeletePoolRequest>) -> Answer<DeletePoolResponse> {
        let remaining = self.cloud.lock().delete(request.into_inner())?;
        Ok(DeletePoolResponse { remaining, ..Default::default() }.into())
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Answer<ListInstancesResponse> {
        self.cloud.lock().list(request.into_inner()).map(Response::new)
    }

    async fn batch_list_instances(
        &self,
        request: Request<BatchListInstancesRequest>,
    ) -> Answer<BatchListInstancesResponse> {
        let BatchListInstancesRequest { pools, credentials, .. } = request.into_inner();
        let answer = |pool| {
            let (pool, credentials) = (Some(pool), credentials.clone());
            let request = ListInstancesRequest { pool, credentials, ..Default::default() };
            let mut page = self.cloud.lock().list(request).ok();
            if self.flaw == BatchOmitsInstances {
                page.iter_mut().for_each(|page| page.instances.clear());
            }
            BatchAnswer { page }
        };
        let mut answers = Vec::from_iter(pools.into_iter().map(answer));
        match self.flaw {
            BatchSkipsAbsentPools => answers.retain(|answer| answer.page.is_some()),
            BatchIsOutOfOrder => answers.reverse(),
            _ => {}
        }
        Ok(BatchListInstancesResponse { answers }.into())
    }

    async fn refresh_instances(
        &self,
        request: Request<RefreshInstancesRequest>,
    ) -> Answer<RefreshInstancesResponse> {
        self.cloud.lock().refresh(request.into_inner())?;
        Ok(RefreshInstancesResponse::default().into())
    }

    async fn get_provider_info(
        &self,
        _: Request<GetProviderInfoRequest>,
    ) -> Answer<GetProviderInfoResponse> {
        let image = match self.flaw {
            SchemaWithoutTypes => serde_json::json!({}),
            _ => serde_json::json!({"type": "string"}),
        };
        let schema = serde_json::json!({"type": "object", "properties": {"image": image}});
        let kind = |name: &str, r#type: KindType| Kind {
            name: name.to_owned(),
            r#type: r#type.into(),
            spec_schema: Some(json::to_struct(&schema)),
            cluster_scoped: self.flaw == ClusterScopedPools,
            ..Default::default()
        };
        let info = GetProviderInfoResponse {
            kinds: vec![
                kind(POOL_KIND, KindType::Pool),
                kind(MACHINE_KIND, KindType::Machine),
                kind("ToyIdentity", KindType::Identity),
            ],
            capabilities: [
                Capability::PlanPool,
                Capability::CheckCluster,
                Capability::ListPools,
                Capability::ClusterAccess,
                Capability::BatchListInstances,
            ]
            .map(i32::from)
            .into(),
            read_lag: Some(time::to_duration(Duration::ZERO)),
            ..Default::default()
        };
        Ok(info.into())
    }

    async fn plan_pool(&self, request: Request<PlanPoolRequest>) -> Answer<PlanPoolResponse> {
        let request = request.into_inner();
        let mut cloud = self.cloud.lock();
        let key = cloud.key(&request.pool, None)?;
        let Some(record) = cloud.pools.get(&key) else {
            let exists = self.flaw == PlanAlwaysExists;
            return Ok(PlanPoolResponse { exists, ..Default::default() }.into());
        };
        cloud.check(request.spec.as_ref(), None)?;
        let (mut spec, mut planned) = (request.spec.unwrap_or_default(), record.clone());
        if self.flaw != PlanNeedsBootstrap {
            spec.bootstrap = spec.bootstrap.or_else(|| record.spec.bootstrap.clone());
        }
        planned.store(spec);
        let differs = planned.settings() != record.settings() && self.flaw != PlanSeesNoChange;
        let change = differs.then(|| Change { replaces_instances: true, ..Default::default() });
        if self.flaw == PlanWrites {
            cloud.pools.insert(key, planned);
        }
        let changes = Vec::from_iter(change);
        Ok(PlanPoolResponse { exists: true, changes, ..Default::default() }.into())
    }

    async fn check_cluster(&self, _: Request<CheckClusterRequest>) -> Answer<CheckClusterResponse> {
        let endpoint = "https://api.test".to_owned();
        let access = (self.flaw == GivesAnEmptyToken)
            .then(|| ClusterAccess { endpoint, ..Default::default() });
        let failure_domains = vec!["a".to_owned(); if self.flaw == RepeatsZones { 2 } else { 1 }];
        Ok(CheckClusterResponse { access, failure_domains, ..Default::default() }.into())
    }

    async fn list_pools(&self, request: Request<ListPoolsRequest>) -> Answer<ListPoolsResponse> {
        let cluster = request.into_inner().cluster.unwrap_or_default();
        let asker = [&cluster.installation, &cluster.namespace, &cluster.name];
        let mut pools = Vec::from_iter(self.cloud.lock().pools.values().map(|it| it.pool.clone()));
        pools.retain(|pool| {
            [&pool.installation, &pool.namespace, &pool.cluster] == asker
                || self.flaw == ListsEveryonesPools
        });
        Ok(ListPoolsResponse { pools, ..Default::default() }.into())
    }
}
