//! A span, a log line and metrics for every call.

use std::{
    sync::LazyLock,
    task::{Context, Poll},
    time::Instant,
};

use futures::future::BoxFuture;
use poolwright_proto::pool_provider_server::SERVICE_NAME;
use poolwright_runtime::{
    grpc, metrics,
    prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram},
};
use tonic::{Code, Status};
use tracing::{Instrument, Span, field::Empty};

use super::Response;

const WRITES: [&str; 4] = ["CreatePool", "UpdatePool", "DeletePool", "RefreshInstances"];
const READS: [&str; 7] = [
    "ListInstances",
    "BatchListInstances",
    "GetProviderInfo",
    "PlanPool",
    "CheckCluster",
    "ListPools",
    "SuggestPool",
];

static CALLS: LazyLock<Family<[(&str, String); 2], Counter>> = LazyLock::new(|| {
    metrics::register(
        "poolwright_provider_rpcs",
        "Calls answered, by RPC and gRPC code",
        Family::default(),
    )
});
static SECONDS: LazyLock<Family<[(&str, &str); 1], Histogram>> = LazyLock::new(|| {
    let family = Family::new_with_constructor(metrics::seconds_histogram as fn() -> _);
    metrics::register("poolwright_provider_rpc_seconds", "How long calls took, by RPC", family)
});

#[derive(Clone)]
pub(super) struct Observe<S>(pub(super) S);

impl<S, B> tower::Service<http::Request<B>> for Observe<S>
where
    S: tower::Service<http::Request<B>, Response = Response, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        // The path is the caller's to choose, and must not be able to mint label values.
        let named = request.uri().path().rsplit('/').next();
        let method = WRITES
            .into_iter()
            .chain(READS)
            .find(|method| Some(*method) == named)
            .unwrap_or("unknown");
        let span = tracing::info_span!(
            "rpc",
            method,
            otel.name = format!("{SERVICE_NAME}/{method}"),
            otel.kind = "server",
            otel.status_code = Empty,
            pool = Empty,
        );
        grpc::continue_trace(&span, request.headers());
        let mut call = Call {
            method,
            span: span.clone(),
            began: Instant::now(),
            status: Status::cancelled("the caller left"),
        };
        let response = self.0.call(request).instrument(span);
        Box::pin(async move {
            let response = response.await?;
            call.answered(&response);
            Ok(response)
        })
    }
}

/// Reports when dropped, so that a call whose caller hangs up is counted too.
struct Call {
    method: &'static str,
    span: Span,
    began: Instant,
    status: Status,
}

impl Call {
    /// A unary call that fails has no body, so its status is in the headers.
    fn answered(&mut self, response: &Response) {
        self.status = Status::from_header_map(response.headers()).unwrap_or_else(|| Status::ok(""));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (method, code, seconds) =
            (self.method, self.status.code(), self.began.elapsed().as_secs_f64());
        CALLS.get_or_create(&[("rpc", method.to_owned()), ("code", format!("{code:?}"))]).inc();
        SECONDS.get_or_create(&[("rpc", method)]).observe(seconds);
        let _entered = self.span.enter();
        match code {
            Code::Ok if WRITES.contains(&method) => tracing::info!(seconds, "answered"),
            Code::Ok | Code::NotFound | Code::Unimplemented => {
                tracing::debug!(seconds, ?code, "answered")
            }
            _ => {
                self.span.record("otel.status_code", "error");
                tracing::warn!(seconds, ?code, error = self.status.message(), "failed");
            }
        }
    }
}
