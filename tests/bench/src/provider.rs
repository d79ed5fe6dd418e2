//! The provider of the instant cloud.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use poolwright_provider_kit::proto::*;
use poolwright_provider_kit::{self as kit, Owner, Result};

use crate::cloud::Cloud;

/// Each kind, with its type in the protocol and in a registration.
pub(crate) const KINDS: [(&str, KindType, &str); 4] = [
    ("InstantPool", KindType::Pool, "Pool"),
    ("InstantMachine", KindType::Machine, "Machine"),
    ("InstantCluster", KindType::Cluster, "Input"),
    ("InstantControlPlane", KindType::ControlPlane, "Input"),
];

pub(crate) struct InstantProvider(pub(crate) Arc<Mutex<Cloud>>);

impl InstantProvider {
    fn write(&self) -> MutexGuard<'_, Cloud> {
        let cloud = self.0.lock();
        cloud.writes.send_modify(|count| *count += 1);
        cloud
    }
}

fn owner(pool: &Option<Pool>) -> Owner {
    Owner::of(&pool.clone().unwrap_or_default())
}

fn absent() -> Error {
    Error::not_found("there is no such pool")
}

fn resolved(revision: String) -> Option<Resolved> {
    Some(Resolved { revision, ..Default::default() })
}

#[kit::async_trait]
impl kit::Provider for InstantProvider {
    async fn create_pool(&self, request: CreatePoolRequest) -> Result<CreatePoolResponse> {
        let (mut cloud, owner) = (self.write(), owner(&request.pool));
        let version = request.spec.map(|spec| spec.kubernetes_version);
        let asked = request.size.unwrap_or(1).unsigned_abs() as usize;
        let size = cloud.ids(&owner).map_or(asked, |ids| ids.len());
        Ok(CreatePoolResponse { resolved: resolved(cloud.shape(owner, version, &[], size)) })
    }

    async fn update_pool(&self, request: UpdatePoolRequest) -> Result<UpdatePoolResponse> {
        let (mut cloud, owner) = (self.write(), owner(&request.pool));
        let ids = cloud.ids(&owner).ok_or_else(absent)?;
        let before = ids.len().try_into().unwrap_or(i32::MAX);
        let size = request.size_after(before, ids.iter().map(String::as_str)).unsigned_abs();
        let version = request.spec.map(|spec| spec.kubernetes_version);
        let revision = cloud.shape(owner, version, &request.remove_instance_ids, size as usize);
        Ok(UpdatePoolResponse { resolved: resolved(revision) })
    }

    async fn delete_pool(&self, request: DeletePoolRequest) -> Result<DeletePoolResponse> {
        self.write().remove(&owner(&request.pool));
        Ok(DeletePoolResponse::default())
    }

    async fn list_instances(&self, request: ListInstancesRequest) -> Result<ListInstancesResponse> {
        let mut cloud = self.0.lock();
        cloud.lists += 1;
        let all = cloud.list(&owner(&request.pool));
        kit::page(&request, all.ok_or_else(absent)?)
    }

    async fn refresh_instances(
        &self,
        request: RefreshInstancesRequest,
    ) -> Result<RefreshInstancesResponse> {
        let (mut cloud, owner) = (self.write(), owner(&request.pool));
        let all = cloud.list(&owner).ok_or_else(absent)?.instances;
        let (size, mut ended) = (all.len(), request.instance_ids);
        if ended.is_empty() && !request.cancel {
            ended.extend(all.into_iter().filter(|it| it.outdated).map(|it| it.id));
        }
        cloud.shape(owner, None, &ended, size);
        Ok(RefreshInstancesResponse::default())
    }

    /// Offered so that core does all the work for it that it does for the AWS and Azure providers.
    async fn plan_pool(&self, request: PlanPoolRequest) -> Result<PlanPoolResponse> {
        let exists = self.0.lock().ids(&owner(&request.pool)).is_some();
        Ok(PlanPoolResponse { exists, ..Default::default() })
    }

    async fn get_provider_info(
        &self,
        _: GetProviderInfoRequest,
    ) -> Result<GetProviderInfoResponse> {
        let kind = |(name, type_, _): (&str, KindType, _)| Kind {
            name: name.to_owned(),
            r#type: type_.into(),
            ..Default::default()
        };
        Ok(GetProviderInfoResponse {
            kinds: KINDS.map(kind).into(),
            capabilities: vec![Capability::PlanPool.into()],
            read_lag: Some(time::to_duration(Duration::ZERO)),
            ..Default::default()
        })
    }
}
