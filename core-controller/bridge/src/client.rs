//! Calls to one provider, each with a deadline, a trace and a metric.

use std::{error::Error as _, time::Duration};

use futures::future::BoxFuture;
use poolwright_proto::{self as proto, Error, pool_provider_client::PoolProviderClient};
use serde::Serialize;
use tokio::time::{Instant, timeout};
use tonic::{Code, Request, Response, Status, transport::Channel};
use tracing::Instrument;

use crate::metrics;

/// A request that knows its RPC.
pub(crate) trait Rpc: Serialize + Send + Sized + 'static {
    type Response: Send;
    const NAME: &'static str;

    fn send(
        client: PoolProviderClient<Channel>,
        request: Request<Self>,
    ) -> BoxFuture<'static, Result<Response<Self::Response>, Status>>;
}

/// A request that changes something.
pub(crate) trait Write: Rpc {
    fn expire_at(&mut self, not_after: proto::Timestamp);
}

macro_rules! rpc {
    ($name:literal, $method:ident, $request:ident -> $response:ident) => {
        impl Rpc for proto::$request {
            type Response = proto::$response;
            const NAME: &'static str = $name;

            fn send(
                mut client: PoolProviderClient<Channel>,
                request: Request<Self>,
            ) -> BoxFuture<'static, Result<Response<Self::Response>, Status>> {
                Box::pin(async move { client.$method(request).await })
            }
        }
    };
    ($name:literal, $method:ident, $request:ident -> $response:ident, writes) => {
        rpc!($name, $method, $request -> $response);

        impl Write for proto::$request {
            fn expire_at(&mut self, not_after: proto::Timestamp) {
                self.not_after = Some(not_after);
            }
        }
    };
}

rpc!("CreatePool", create_pool, CreatePoolRequest -> CreatePoolResponse, writes);
rpc!("UpdatePool", update_pool, UpdatePoolRequest -> UpdatePoolResponse, writes);
rpc!("DeletePool", delete_pool, DeletePoolRequest -> DeletePoolResponse, writes);
rpc!("RefreshInstances", refresh_instances, RefreshInstancesRequest -> RefreshInstancesResponse, writes);
rpc!("ListInstances", list_instances, ListInstancesRequest -> ListInstancesResponse);
rpc!("BatchListInstances", batch_list_instances, BatchListInstancesRequest -> BatchListInstancesResponse);
rpc!("GetProviderInfo", get_provider_info, GetProviderInfoRequest -> GetProviderInfoResponse);
rpc!("PlanPool", plan_pool, PlanPoolRequest -> PlanPoolResponse);
rpc!("CheckCluster", check_cluster, CheckClusterRequest -> CheckClusterResponse);

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) provider: String,
    pub(crate) endpoint: String,
    pub(crate) channel: Channel,
    pub(crate) deadline: Duration,
}

impl Client {
    pub(crate) async fn call<R: Rpc>(&self, message: R) -> Result<R::Response, Error> {
        let span = tracing::info_span!("rpc", provider = %self.provider, rpc = R::NAME);
        let mut request = Request::new(message);
        request.set_timeout(self.deadline);
        span.in_scope(|| poolwright_runtime::grpc::inject_trace(request.metadata_mut()));
        let client = PoolProviderClient::new(self.channel.clone())
            .max_decoding_message_size(proto::MAX_MESSAGE_BYTES);

        let started = Instant::now();
        let answer = match timeout(self.deadline, R::send(client, request).instrument(span)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if started.elapsed() < self.deadline => {
                Err(self.explain(R::NAME, status))
            }
            _ => Err(self.unreachable(format!(
                "{} got no answer in {} s",
                R::NAME,
                self.deadline.as_secs()
            ))),
        };
        metrics::call(
            &self.provider,
            R::NAME,
            answer.as_ref().map_or_else(|error| error.code, |_| Code::Ok),
            started.elapsed(),
        );
        answer
    }

    /// A status with a source was made on this side of the connection.
    fn explain(&self, rpc: &str, status: Status) -> Error {
        match (status.source(), status.code()) {
            (Some(cause), _) => self.unreachable(poolwright_runtime::error_chain(cause)),
            (None, Code::OutOfRange) => self.misbehaved(format!("{rpc}: {}", status.message())),
            (None, _) if status.message().is_empty() => Error::new(
                status.code(),
                format!("Provider {} answered {rpc} with {:?}", self.provider, status.code()),
            ),
            (None, _) => status.into(),
        }
    }

    fn unreachable(&self, cause: String) -> Error {
        let Self { provider, endpoint, .. } = self;
        Error::unavailable(format!(
            "Provider {provider} cannot be reached at {endpoint}: {cause}; check that it runs, and its endpoint and TLS settings"
        ))
    }

    /// The error for an answer that breaks the protocol.
    pub(crate) fn misbehaved(&self, how: String) -> Error {
        let message = format!(
            "Provider {} broke the protocol ({how}); check it with `poolwright conformance`",
            self.provider
        );
        Error::new(Code::DataLoss, message)
    }
}
