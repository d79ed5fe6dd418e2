//! The proxy of a provider.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use poolwright_proto::pool_provider_client::PoolProviderClient;
use poolwright_proto::pool_provider_server::{PoolProvider, PoolProviderServer};
use poolwright_proto::*;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};

use super::bug::Tamper;
use super::fault::Failure;
use super::{Link, Switchboard, listen};

struct Proxy {
    board: Arc<Switchboard>,
    client: PoolProviderClient<Channel>,
}

pub(super) fn serve(board: Arc<Switchboard>, provider: SocketAddr) -> Result<SocketAddr> {
    let channel = Endpoint::from_shared(format!("http://{provider}"))?.connect_lazy();
    let service =
        PoolProviderServer::new(Proxy { board, client: PoolProviderClient::new(channel) });
    let (listener, address) = listen()?;
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    Ok(address)
}

fn status<T>(failure: Failure<T>) -> Status {
    match failure {
        Failure::Refused => Status::unavailable("the proxy refused the call"),
        Failure::Throttled => Error::because(Reason::Throttled, "the proxy throttled the call")
            .retry_after(Duration::from_secs(1))
            .into(),
        Failure::Lost => Status::deadline_exceeded("the proxy has no answer"),
        Failure::Cut(_) => Status::internal("the answer broke off"),
    }
}

macro_rules! relay {
    ($($method:ident($request:ty) -> $response:ty, $is_write:literal, $run:expr;)*) => {
        #[tonic::async_trait]
        impl PoolProvider for Proxy {$(
            async fn $method(
                &self,
                request: Request<$request>,
            ) -> Result<Response<$response>, Status> {
                let (mut request, run): (_, fn(&$request) -> Option<&str>) =
                    (request.into_inner(), $run);
                let line = run(&request).and_then(|run| self.board.line(run));
                let bug = line.as_ref().and_then(|line| line.bug());
                if let Some(answer) = bug.and_then(|bug| request.tamper(bug)) {
                    return answer.map(|()| Response::new(Default::default()));
                }
                let send = || {
                    let (mut client, request) = (self.client.clone(), request.clone());
                    async move { client.$method(request).await.map(Response::into_inner) }
                };
                let answer = self.board.carry(line.as_deref(), Link::Provider, $is_write, send);
                let mut answer = answer.await.map_err(status)??;
                bug.and_then(|bug| answer.tamper(bug));
                Ok(Response::new(answer))
            }
        )*}
    };
}

fn namespace(pool: &Option<Pool>) -> Option<&str> {
    Some(&pool.as_ref()?.namespace)
}

relay! {
    create_pool(CreatePoolRequest) -> CreatePoolResponse, true, |it| namespace(&it.pool);
    update_pool(UpdatePoolRequest) -> UpdatePoolResponse, true, |it| namespace(&it.pool);
    delete_pool(DeletePoolRequest) -> DeletePoolResponse, true, |it| namespace(&it.pool);
    refresh_instances(RefreshInstancesRequest) -> RefreshInstancesResponse, true, |it| namespace(&it.pool);
    list_instances(ListInstancesRequest) -> ListInstancesResponse, false, |it| namespace(&it.pool);
    batch_list_instances(BatchListInstancesRequest) -> BatchListInstancesResponse, false, |it| Some(&it.pools.first()?.namespace);
    plan_pool(PlanPoolRequest) -> PlanPoolResponse, false, |it| namespace(&it.pool);
    check_cluster(CheckClusterRequest) -> CheckClusterResponse, false, |_| None;
    get_provider_info(GetProviderInfoRequest) -> GetProviderInfoResponse, false, |_| None;
}
