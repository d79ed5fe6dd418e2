//! A provider of five RPCs whose pools' names say how it behaves.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use clap::Parser;
use poolwright_provider_kit::{
    CancellationToken, Provider, Result, ServeArgs, ServeError, Server, async_trait, cloud_call,
    proto::{pool_provider_client::PoolProviderClient, *},
};
use poolwright_runtime::grpc::{self, Security};
use tokio::{sync::Semaphore, task::JoinHandle};
use tonic::transport::Channel;

pub type Client = PoolProviderClient<Channel>;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    serve: ServeArgs,
}

pub fn args(flags: &[&str]) -> ServeArgs {
    Cli::parse_from(["stub"].iter().chain(flags)).serve
}

/// A call for the pool `slow` announces itself on `entered`, and waits for `gate`.
pub struct Gates {
    pub entered: Semaphore,
    pub gate: Semaphore,
}

struct Stub(Arc<Gates>);

#[async_trait]
impl Provider for Stub {
    async fn create_pool(&self, _: CreatePoolRequest) -> Result<CreatePoolResponse> {
        Ok(Default::default())
    }

    async fn update_pool(&self, _: UpdatePoolRequest) -> Result<UpdatePoolResponse> {
        cloud_call("stub", "Resize", async { Err(Error::because(Reason::Throttled, "slow down")) })
            .await
    }

    async fn delete_pool(&self, request: DeletePoolRequest) -> Result<DeletePoolResponse> {
        match request.pool.unwrap().name.as_str() {
            "bug" => panic!("hunter2"),
            "slow" => {
                self.0.entered.add_permits(1);
                self.0.gate.acquire().await.unwrap().forget();
            }
            _ => {}
        }
        Ok(Default::default())
    }

    async fn list_instances(&self, request: ListInstancesRequest) -> Result<ListInstancesResponse> {
        let name = request.pool.unwrap().name;
        let revision = match name.as_str() {
            "absent" => return Err(Error::not_found("there is no such pool")),
            "slow" => std::future::pending().await,
            "late" => {
                tokio::time::sleep(Duration::from_millis(50)).await;
                name
            }
            "large" => "x".repeat(MAX_MESSAGE_BYTES / 3),
            _ => name,
        };
        Ok(ListInstancesResponse { revision, ..Default::default() })
    }

    async fn refresh_instances(
        &self,
        _: RefreshInstancesRequest,
    ) -> Result<RefreshInstancesResponse> {
        Ok(Default::default())
    }
}

pub struct Running {
    pub address: SocketAddr,
    pub gates: Arc<Gates>,
    pub stop: CancellationToken,
    pub task: JoinHandle<Result<(), ServeError>>,
}

impl Running {
    pub async fn start(flags: &[&str]) -> Self {
        let server =
            Server::bind(&args(&[&["--listen=127.0.0.1:0"], flags].concat())).await.unwrap();
        let gates = Arc::new(Gates { entered: Semaphore::new(0), gate: Semaphore::new(0) });
        let (address, stop) = (server.address(), CancellationToken::new());
        let task = tokio::spawn(server.run(Stub(gates.clone()), stop.clone()));
        Self { address, gates, stop, task }
    }

    pub fn channel(&self, security: Security) -> Channel {
        grpc::connect(&self.address.to_string(), security).unwrap()
    }

    pub fn client(&self) -> Client {
        Client::new(self.channel(Security::Plaintext))
    }

    /// Starts a call, and returns once the provider is at work on it.
    pub async fn slow_call(&self) -> JoinHandle<Result<()>> {
        let call = tokio::spawn(delete(self.client(), "slow"));
        self.gates.entered.acquire().await.unwrap().forget();
        call
    }
}

pub fn pool(name: &str) -> Option<Pool> {
    Some(Pool { name: name.into(), ..Default::default() })
}

pub async fn delete(mut client: Client, name: &str) -> Result<()> {
    client.delete_pool(DeletePoolRequest { pool: pool(name), ..Default::default() }).await?;
    Ok(())
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect(what);
}
