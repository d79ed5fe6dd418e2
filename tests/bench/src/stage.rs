//! A sandbox that is set up for one contender and one workload.

use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use parking_lot::Mutex;
use poolwright_provider_kit::{CancellationToken, Server};
use poolwright_sandbox::{
    Manager, Manifest, Object, Options, Process, Sandbox, Scope, Service, free_address, repository,
    wait,
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::DropGuard;

use crate::cloud::Cloud;
use crate::nodes::Nodes;
use crate::plan::{Contender, Plan, Workload};
use crate::provider::{InstantProvider, KINDS};
use crate::shape::{Backend, CLUSTER, NAMESPACES, Shape};
use crate::tenants::Tenants;

/// The name of its process.
pub(crate) const SECOND_SHARD: &str = "second-shard";
/// Core's default. The sandbox's is shorter.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
/// The API server holds each creation back by 2 s while its CRD is younger than this.
const NEW_CRD: Duration = Duration::from_secs(5);

const RAISED_LIMITS: [&str; 4] = [
    "--kube-api-qps=10000",
    "--kube-api-burst=10000",
    "--clustercache-client-qps=10000",
    "--clustercache-client-burst=10000",
];

/// Where one contender is measured on one workload.
pub struct Stage {
    pub(crate) contender: Contender,
    pub(crate) workload: Workload,
    pub(crate) shape: Shape,
    pub(crate) plan: Plan,
    /// It stays empty beside a real provider.
    pub(crate) cloud: Arc<Mutex<Cloud>>,
    pub(crate) provider: SocketAddr,
    pub(crate) nodes: Nodes,
    second_shard: OnceLock<Service>,
    pub(crate) scope: Scope,
    _running: DropGuard,
    pub(crate) sandbox: Sandbox,
}

impl Stage {
    /// Starts it, and waits until it can take Machines.
    pub async fn start(contender: Contender, workload: Workload, plan: &Plan) -> Result<Self> {
        let shape = Shape::of(workload, plan.machines.into());
        let sandbox = Sandbox::start(options(contender, shape.backend, plan)).await?;
        let (scope, stop) = (sandbox.scope(NAMESPACES[0]), CancellationToken::new());
        let nodes = match shape.own_clusters {
            true => Nodes::Tenants(Tenants::start(stop.clone()).await?),
            false => Nodes::Sandbox(scope.clone()),
        };
        let (boot, booted) = mpsc::unbounded_channel();
        let joining = nodes.clone().run(booted);
        tokio::spawn(stop.clone().run_until_cancelled_owned(async {
            joining.await.unwrap_or_else(|error| eprintln!("{error:#}"));
        }));
        let cloud = Arc::new(Mutex::new(Cloud::new(boot)));
        let provider = match shape.backend {
            Backend::Instant => {
                let server = Server::loopback().await?;
                let address = server.address();
                tokio::spawn(server.run(InstantProvider(cloud.clone()), stop.clone()));
                address
            }
            real => sandbox.service(real.provider())?.address,
        };
        let (plan, _running) = (plan.clone(), stop.drop_guard());
        let stage = Self {
            contender,
            workload,
            shape,
            plan,
            cloud,
            provider,
            nodes,
            second_shard: OnceLock::new(),
            scope,
            _running,
            sandbox,
        };
        stage.sandbox.guard(stage.prepare()).await?;
        // What they would do for Pods is played by the benchmark, and their watches would only add noise.
        for name in ["kube-controller-manager", "kube-scheduler"] {
            stage.process(name)?.kill();
        }
        Ok(stage)
    }

    async fn prepare(&self) -> Result<()> {
        if self.shape.backend == Backend::Instant {
            let kinds = KINDS.map(|(kind, _, type_)| (kind, type_));
            self.scope.register_provider("instant", self.provider, &kinds).await?;
        }
        let registered = Instant::now();
        if self.contender.is_upstream() {
            self.use_our_schemas().await?;
        }
        for namespace in &NAMESPACES[..self.shape.shards] {
            let scope = self.scope.within(namespace);
            scope.create_namespace().await?;
            scope.apply(Shape::preamble()).await?;
        }
        if self.shape.shards > 1 {
            self.start_second_shard().await?;
        }
        if !self.shape.own_clusters {
            self.scope.apply(self.shape.cluster_manifest(CLUSTER, None)?).await?;
            for condition in ["ControlPlaneInitialized", "RemoteConnectionProbe"] {
                self.scope.wait_condition("Cluster", CLUSTER, condition, "True").await?;
            }
        }
        sleep_until(registered + NEW_CRD).await;
        Ok(())
    }

    /// It is another user than the first, so that the API server's record tells their writes apart.
    async fn start_second_shard(&self) -> Result<()> {
        let address = free_address()?;
        let mut command = self.controller()?.command_with(&[
            ("--namespace", NAMESPACES[1].to_owned()),
            ("--admin-listen", address.to_string()),
            ("--webhook-listen", free_address()?.to_string()),
        ]);
        let kubeconfig = self.sandbox.folder().join("run/second-shard.kubeconfig");
        fs::write(&kubeconfig, self.recorded_kubeconfig()?)?;
        command.env("KUBECONFIG", kubeconfig);
        let process = self.sandbox.spawn(SECOND_SHARD, command)?;
        self.second_shard.get_or_init(|| Service { address, process });
        let system = self.scope.within("poolwright-system");
        wait("both shards lead", async || Ok(system.list("Lease", "").await?.len() == 2)).await
    }

    /// A client whose writes the API server records, as it does core's.
    pub(crate) fn recorded_client(&self) -> Result<Client> {
        let mut config = Config::try_from(Kubeconfig::from_yaml(&self.recorded_kubeconfig()?)?)?;
        // A refused eviction is a 429.
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }

    fn recorded_kubeconfig(&self) -> Result<String> {
        let mut clusters = Kubeconfig::read_from(self.sandbox.kubeconfig())?.clusters.into_iter();
        let server = clusters.find_map(|it| it.cluster?.server).context("there is no server")?;
        Ok(self.sandbox.workload_kubeconfig(&server))
    }

    /// Each process of ours that calls the provider.
    pub(crate) fn cores(&self) -> Result<Vec<&Service>> {
        Ok([self.sandbox.service("core")?].into_iter().chain(self.second_shard.get()).collect())
    }

    /// How many instances run.
    pub(crate) fn instances(&self) -> usize {
        match self.shape.backend {
            Backend::Instant => self.cloud.lock().hosts().count(),
            _ => self.sandbox.kubelets().running("").len(),
        }
    }

    /// The process that runs the Cluster API controllers.
    pub(crate) fn controller(&self) -> Result<Arc<Process>> {
        self.process(self.contender.process())
    }

    fn process(&self, name: &str) -> Result<Arc<Process>> {
        let found = self.sandbox.processes().into_iter().find(|process| process.name() == name);
        found.with_context(|| format!("the sandbox does not run {name}"))
    }

    /// What a write costs the API server depends on the schema, so all contenders get the same.
    async fn use_our_schemas(&self) -> Result<()> {
        for plural in ["machines", "machinepools", "machinesets"] {
            let path = repository().join(format!("deploy/crds/{plural}.cluster.x-k8s.io.yaml"));
            for crd in Manifest::parse(&fs::read_to_string(path)?)?.objects() {
                let patch = json!({"spec": {"versions": crd["spec"]["versions"]}});
                self.scope.patch("CustomResourceDefinition", crd.name(), patch).await?;
            }
        }
        Ok(())
    }
}

fn options(contender: Contender, backend: Backend, plan: &Plan) -> Options {
    let paths = plan.upstream.clone().zip(plan.upstream_config.clone());
    let args = RAISED_LIMITS.into_iter().filter(|_| contender == Contender::UpstreamRaised);
    let args = args.map(str::to_owned).collect();
    Options {
        aws: backend == Backend::Aws,
        azure: backend == Backend::Azure,
        bootstrap_stand_in: backend != Backend::Instant,
        clock_speed: plan.clock_speed,
        aws_rate_limits: true,
        soak: Duration::ZERO,
        audit_bodies: false,
        core_args: vec![format!("--namespace={}", NAMESPACES[0])],
        upstream_core: (paths.filter(|_| contender.is_upstream()))
            .map(|(program, config)| Manager { program, config, args }),
        poll_interval: POLL_INTERVAL,
        write_window: Duration::from_secs(plan.write_window),
        ..Options::default()
    }
}
