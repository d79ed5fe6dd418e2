//! What every Poolwright process needs: logs, traces, metrics, TLS, gRPC channels and shutdown.

#![warn(missing_docs)]

pub mod admin;
pub mod duration;
pub mod grpc;
pub mod intake;
pub mod listen;
pub mod metrics;
pub mod shutdown;
pub mod telemetry;
pub mod tls;

pub use prometheus_client;

/// An error and its causes on one line. A cause that its parent already quotes is left out.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line.replace('\n', " ")
}
