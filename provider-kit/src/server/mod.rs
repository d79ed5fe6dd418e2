//! Runs a [`Provider`] as a gRPC server, from its flags to its shutdown.

mod args;
mod batch;
mod check;
mod layers;
mod service;

use std::{
    any::type_name, error::Error as StdError, io, net::SocketAddr, pin::pin, process::ExitCode,
    time::Duration,
};

use futures::{FutureExt, stream};
use poolwright_proto::{GetProviderInfoRequest, pool_provider_server::SERVICE_NAME};
use poolwright_runtime::{admin::Admin, error_chain, shutdown, telemetry::Telemetry, tls};
use tokio::net::TcpListener;
use tonic::{
    Code,
    service::Routes,
    transport::{self, server::TcpIncoming},
};
use tonic_health::ServingStatus;

pub use self::args::ServeArgs;
use self::{check::Kinds, layers::Limits, service::Service};
use crate::{CancellationToken, Error, Provider};

type BoxError = Box<dyn StdError + Send + Sync>;

const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long calls in progress get at shutdown. A health watch would otherwise hold it up for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a provider could not be served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ServeError {
    #[error(
        "--listen {0} is not loopback: give --tls-cert, --tls-key and --tls-ca, or --insecure-plaintext"
    )]
    Plaintext(SocketAddr),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error("GetProviderInfo failed")]
    Info(#[source] Error),
    #[error("cannot serve reflection")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("the gRPC server failed")]
    Transport(#[from] transport::Error),
}

/// The whole of a provider's `main`: sets up logs, awaits `provider`, and serves it until a signal.
///
/// A failure is one line on standard error. The crate that defines `P` may log at any level.
pub async fn serve<P: Provider, E: Into<BoxError>>(
    args: ServeArgs,
    provider: impl Future<Output = Result<P, E>>,
) -> ExitCode {
    let outcome: Result<(), BoxError> = async {
        let own_crate = type_name::<P>().split("::").next().unwrap_or_default();
        let telemetry = Telemetry::init(&args.telemetry, own_crate)?;
        let server = Server::bind(&args).await?;
        let provider = provider.await.map_err(Into::into)?;
        server.run(provider, shutdown::on_signal()?).await?;
        telemetry.flush().await;
        Ok(())
    }
    .await;
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", error_chain(&*error));
            ExitCode::FAILURE
        }
    }
}

/// A server that has its ports. For tests, and for programs that set up their own logs and signals.
#[derive(Debug)]
pub struct Server {
    tcp: TcpListener,
    address: SocketAddr,
    tls: Option<(tls::Identity, tls::Clients)>,
    admin: Option<Admin>,
    limits: Limits,
    shutdown_delay: Duration,
}

impl Server {
    /// Loads the certificates and binds the ports that `args` name.
    pub async fn bind(args: &ServeArgs) -> Result<Self, ServeError> {
        let identity = args.tls_files()?.map(tls::Identity::from_files).transpose()?;
        let clients = tls::Clients::Certified { names: args.tls_client_name.clone() };
        let admin = match args.admin_listen {
            Some(address) => Some(
                Admin::bind(address).await.map_err(|error| ServeError::Listen(address, error))?,
            ),
            None => None,
        };
        Ok(Self {
            tls: identity.map(|identity| (identity, clients)),
            admin,
            limits: args.limits(),
            shutdown_delay: args.shutdown_delay,
            ..Self::plaintext(args.listen).await?
        })
    }

    /// A plaintext server on a free port of 127.0.0.1, with the default limits.
    pub async fn loopback() -> Result<Self, ServeError> {
        Self::plaintext(SocketAddr::from(([127, 0, 0, 1], 0))).await
    }

    async fn plaintext(address: SocketAddr) -> Result<Self, ServeError> {
        let failed = |error| ServeError::Listen(address, error);
        let tcp = TcpListener::bind(address).await.map_err(failed)?;
        let address = tcp.local_addr().map_err(failed)?;
        Ok(Self {
            tcp,
            address,
            tls: None,
            admin: None,
            limits: Limits::DEFAULT,
            shutdown_delay: Duration::ZERO,
        })
    }

    /// The address that gRPC is served on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is cancelled, and then until the calls in progress are answered.
    pub async fn run(
        self,
        provider: impl Provider,
        stop: CancellationToken,
    ) -> Result<(), ServeError> {
        let kinds = match provider.get_provider_info(GetProviderInfoRequest::default()).await {
            Ok(info) => Kinds::new(&info.kinds),
            Err(error) if error.code == Code::Unimplemented => Kinds::new(&[]),
            Err(error) => return Err(ServeError::Info(error)),
        };
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(poolwright_proto::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                // Clients such as grpcurl need the google.rpc types to print an error's details.
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        // These three are outside the limits, so that a busy provider does not look dead.
        let routes = Routes::new(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let routes = layers::mount(routes, Service::new(Box::new(provider), kinds), self.limits);
        let router = transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .add_routes(routes);

        let report = async |status| {
            health.set_service_status("", status).await;
            health.set_service_status(SERVICE_NAME, status).await;
            self.admin.iter().for_each(|admin| admin.set_ready(status == ServingStatus::Serving));
        };
        report(ServingStatus::Serving).await;
        tracing::info!(address = %self.address, tls = self.tls.is_some(), "serving PoolProvider");

        let closing = CancellationToken::new();
        let mut serving = pin!(match self.tls {
            Some((identity, clients)) => {
                let incoming = stream::unfold(
                    tls::Listener::new(self.tcp, identity, clients),
                    |mut listener| async {
                        Some((io::Result::Ok(listener.accept().await.0), listener))
                    },
                );
                router.serve_with_incoming_shutdown(incoming, closing.cancelled()).boxed()
            }
            None => {
                let incoming = TcpIncoming::from(self.tcp).with_nodelay(Some(true));
                router.serve_with_incoming_shutdown(incoming, closing.cancelled()).boxed()
            }
        });
        let winding_down = async {
            stop.cancelled().await;
            report(ServingStatus::NotServing).await;
            tokio::time::sleep(self.shutdown_delay).await;
            closing.cancel();
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            outcome = &mut serving => outcome?,
            () = winding_down => tracing::warn!("stopping with calls still in progress"),
        }
        Ok(())
    }
}
