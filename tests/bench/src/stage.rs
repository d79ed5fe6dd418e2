//! A sandbox that is set up for one contender, with the instant provider and a ready Cluster.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use poolwright_provider_kit::{CancellationToken, Server};
use poolwright_sandbox::{Manager, Manifest, Object, Options, Process, Sandbox, Scope, repository};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::cloud::Cloud;
use crate::fleet::{self, CLUSTER};
use crate::nodes;
use crate::plan::{Contender, Plan};
use crate::provider::{InstantProvider, KINDS};

/// Core is held to this namespace, so that it leaves the floor's objects alone.
const NAMESPACE: &str = "fleet";
/// Core's default. The sandbox's is shorter.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

const RAISED_LIMITS: [&str; 4] = [
    "--kube-api-qps=10000",
    "--kube-api-burst=10000",
    "--clustercache-client-qps=10000",
    "--clustercache-client-burst=10000",
];

/// Where one contender is measured.
pub struct Stage {
    pub(crate) contender: Contender,
    pub(crate) plan: Plan,
    pub(crate) cloud: Arc<Mutex<Cloud>>,
    pub(crate) scope: Scope,
    _running: DropGuard,
    pub(crate) sandbox: Sandbox,
}

impl Stage {
    /// Starts it, and waits until its Cluster can take Machines.
    pub async fn start(contender: Contender, plan: &Plan) -> Result<Self> {
        let sandbox = Sandbox::start(options(contender, plan)).await?;
        let (scope, stop) = (sandbox.scope(NAMESPACE), CancellationToken::new());
        let (boot, booted) = mpsc::unbounded_channel();
        let cloud = Arc::new(Mutex::new(Cloud::new(boot)));
        let server = Server::loopback().await?;
        let address = server.address();
        tokio::spawn(server.run(InstantProvider(cloud.clone()), stop.clone()));
        let joining = nodes::run(scope.client(), booted);
        tokio::spawn(stop.clone().run_until_cancelled_owned(async {
            joining.await.unwrap_or_else(|error| eprintln!("{error:#}"));
        }));
        let (plan, _running) = (plan.clone(), stop.drop_guard());
        let stage = Self { contender, plan, cloud, scope, _running, sandbox };

        let prepare = async {
            let kinds = KINDS.map(|(kind, _, type_)| (kind, type_));
            stage.scope.register_provider("instant", address, &kinds).await?;
            if contender.is_upstream() {
                stage.use_our_schemas().await?;
            }
            stage.scope.create_namespace().await?;
            stage.scope.apply(fleet::cluster()).await?;
            for condition in ["ControlPlaneInitialized", "RemoteConnectionProbe"] {
                stage.scope.wait_condition("Cluster", CLUSTER, condition, "True").await?;
            }
            Ok(())
        };
        stage.sandbox.guard(prepare).await?;
        // With no Pods they have nothing to do but to watch, and would only add noise.
        for name in ["kube-controller-manager", "kube-scheduler"] {
            stage.process(name)?.kill();
        }
        Ok(stage)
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

fn options(contender: Contender, plan: &Plan) -> Options {
    let paths = plan.upstream.clone().zip(plan.upstream_config.clone());
    let args = RAISED_LIMITS.into_iter().filter(|_| contender == Contender::UpstreamRaised);
    let args = args.map(str::to_owned).collect();
    Options {
        aws: false,
        azure: false,
        bootstrap_stand_in: false,
        audit_bodies: false,
        core_args: vec![format!("--namespace={NAMESPACE}")],
        upstream_core: (paths.filter(|_| contender.is_upstream()))
            .map(|(program, config)| Manager { program, config, args }),
        poll_interval: POLL_INTERVAL,
        write_window: Duration::from_secs(plan.write_window),
        ..Options::default()
    }
}
