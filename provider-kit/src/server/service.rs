//! Joins the generated gRPC service to a [`Provider`].

use poolwright_proto::{pool_provider_server::PoolProvider, *};
use tonic::{Request, Response, Status};

use super::{
    batch,
    check::{Check, Kinds},
};
use crate::{Provider, Result, deadline::until};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    provider: Box<dyn Provider>,
    kinds: Kinds,
}

impl Service {
    pub(crate) fn new(provider: Box<dyn Provider>, kinds: Kinds) -> Self {
        Self { provider, kinds }
    }

    async fn answer<Q: Check, A, F>(
        &self,
        request: Request<Q>,
        call: impl FnOnce(Q) -> F,
    ) -> Answer<A>
    where
        F: Future<Output = Result<A>>,
    {
        let mut request = request.into_inner();
        request.check(&self.kinds)?;
        let answer = match request.not_after() {
            Some(limit) => until(time::from_timestamp(&limit), call(request)).await,
            None => call(request).await,
        };
        Ok(Response::new(answer?))
    }
}

#[tonic::async_trait]
impl PoolProvider for Service {
    async fn create_pool(&self, request: Request<CreatePoolRequest>) -> Answer<CreatePoolResponse> {
        self.answer(request, |request| self.provider.create_pool(request)).await
    }

    async fn update_pool(&self, request: Request<UpdatePoolRequest>) -> Answer<UpdatePoolResponse> {
        self.answer(request, |request| self.provider.update_pool(request)).await
    }

    async fn delete_pool(&self, request: Request<DeletePoolRequest>) -> Answer<DeletePoolResponse> {
        self.answer(request, |request| self.provider.delete_pool(request)).await
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Answer<ListInstancesResponse> {
        self.answer(request, |request| self.provider.list_instances(request)).await
    }

    async fn batch_list_instances(
        &self,
        request: Request<BatchListInstancesRequest>,
    ) -> Answer<BatchListInstancesResponse> {
        self.answer(request, async |request| Ok(batch::list(&*self.provider, request).await)).await
    }

    async fn refresh_instances(
        &self,
        request: Request<RefreshInstancesRequest>,
    ) -> Answer<RefreshInstancesResponse> {
        self.answer(request, |request| self.provider.refresh_instances(request)).await
    }

    async fn get_provider_info(
        &self,
        request: Request<GetProviderInfoRequest>,
    ) -> Answer<GetProviderInfoResponse> {
        let mut info = self.provider.get_provider_info(request.into_inner()).await?;
        let batches = Capability::BatchListInstances.into();
        if !info.capabilities.contains(&batches) {
            info.capabilities.push(batches);
        }
        Ok(Response::new(info))
    }

    async fn plan_pool(&self, request: Request<PlanPoolRequest>) -> Answer<PlanPoolResponse> {
        self.answer(request, |request| self.provider.plan_pool(request)).await
    }

    async fn check_cluster(
        &self,
        request: Request<CheckClusterRequest>,
    ) -> Answer<CheckClusterResponse> {
        self.answer(request, |request| self.provider.check_cluster(request)).await
    }

    async fn list_pools(&self, request: Request<ListPoolsRequest>) -> Answer<ListPoolsResponse> {
        self.answer(request, |request| self.provider.list_pools(request)).await
    }

    async fn suggest_pool(
        &self,
        request: Request<SuggestPoolRequest>,
    ) -> Answer<SuggestPoolResponse> {
        self.answer(request, |request| self.provider.suggest_pool(request)).await
    }
}
