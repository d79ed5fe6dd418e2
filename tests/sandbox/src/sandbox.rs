//! Starts all the parts, and holds them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use poolwright_aws_sim::{self as aws, AwsSim};
use poolwright_azure_sim::{self as azure, AzureSim};
use poolwright_sim_kit::{Call, Clock, Operator};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::audit::Audit;
use crate::control_plane::ControlPlane;
use crate::credentials::User;
use crate::detour::Routes;
use crate::hosts::{self, Software, SshHost};
use crate::install::{self, AWS_KINDS, AZURE_KINDS, HOST_KINDS, Installer, Service};
use crate::layout::{Layout, tool};
use crate::options::Options;
use crate::process::{Family, Process};
use crate::scope::Scope;
use crate::stand_ins::{Admission, Kubelets, bootstrap, cluster};

/// A running sandbox. Dropping it stops everything and keeps only the logs.
pub struct Sandbox {
    _stand_ins: DropGuard,
    family: Family,
    layout: Layout,
    options: Options,
    parts: Parts,
}

struct Parts {
    plane: ControlPlane,
    scope: Scope,
    kubelets: Arc<Kubelets>,
    aws: Arc<AwsSim>,
    azure: Arc<AzureSim>,
    services: Vec<Service>,
}

impl Sandbox {
    /// Starts a sandbox, and waits until core is ready and the providers are registered.
    pub async fn start(options: Options) -> Result<Self> {
        let layout = Layout::create(options.folder.as_deref())?;
        let family = Family::new(&layout.logs, &layout.scratch)?;
        let stopped = CancellationToken::new();
        let _stand_ins = stopped.clone().drop_guard();
        let parts = family.guard(Parts::start(&layout, &family, &options, stopped)).await;
        let parts = parts.with_context(|| {
            format!("the sandbox did not start; its logs are in {}", layout.logs.display())
        })?;
        Ok(Self { _stand_ins, family, layout, options, parts })
    }

    /// What it was started with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Its folder, which holds `logs/`.
    pub fn folder(&self) -> &Path {
        &self.layout.root
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        &self.parts.plane.kubeconfig
    }

    /// What a `<cluster>-kubeconfig` Secret holds, for a proxy of the API server at this URL.
    pub fn workload_kubeconfig(&self, server: &str) -> String {
        self.parts.plane.credentials.kubeconfig_for(User::Workload, server)
    }

    /// An administrator's view of a namespace.
    pub fn scope(&self, namespace: &str) -> Scope {
        self.parts.scope.within(namespace)
    }

    /// The simulated AWS.
    pub fn aws(&self) -> &AwsSim {
        &self.parts.aws
    }

    /// The simulated Azure.
    pub fn azure(&self) -> &AzureSim {
        &self.parts.azure
    }

    /// What AWS and Azure do of their own accord.
    pub fn operators(&self) -> [&dyn Operator; 2] {
        [self.aws(), self.azure()]
    }

    /// The one of those that has the instance with this providerID.
    pub fn operator(&self, provider_id: &str) -> &dyn Operator {
        if provider_id.starts_with("aws:") { self.aws() } else { self.azure() }
    }

    /// The instances' kubelets.
    pub fn kubelets(&self) -> &Arc<Kubelets> {
        &self.parts.kubelets
    }

    /// The API server's record of core's writes.
    pub fn audit(&self) -> &Audit {
        &self.parts.plane.audit
    }

    /// What is left in either cloud whose name contains `name`.
    pub fn leftovers(&self, name: &str) -> Vec<String> {
        [self.aws().leftovers(name), self.azure().leftovers(name)].concat()
    }

    /// The writes that either cloud received for something whose name contains `name`.
    pub fn cloud_writes(&self, name: &str) -> Vec<Call> {
        [self.aws().calls().writes_to(name), self.azure().calls().writes_to(name)].concat()
    }

    /// `core`, `aws`, `azure`, `hosts`, `upstream-core` or `upstream-kubeadm`.
    pub fn service(&self, name: &str) -> Result<&Service> {
        let service = self.parts.services.iter().find(|service| service.process.name() == name);
        service.with_context(|| format!("this sandbox does not run {name}"))
    }

    /// Kills core, starts it again, and waits until it is ready.
    pub async fn restart_core(&self) -> Result<()> {
        let core = self.service("core")?;
        core.process.restart()?;
        install::wait_ready(core).await
    }

    /// Kills the release's `core`, `aws` or `azure`, and starts today's in its place, under today's
    /// chart's rights. Waits until a new core is ready.
    pub async fn upgrade(&self, name: &str) -> Result<()> {
        let Self { layout, family, options, parts, .. } = self;
        let installer = Installer { layout, family, options, scope: &parts.scope };
        installer.upgrade(self.service(name)?).await
    }

    /// All its processes, Kubernetes' too.
    pub fn processes(&self) -> Vec<Arc<Process>> {
        self.family.members()
    }

    /// Runs another program, such as a third party's provider, until it is killed or the sandbox ends.
    pub fn spawn(&self, name: &str, command: Command) -> Result<Arc<Process>> {
        self.family.spawn(name, command)
    }

    /// Starts a host, in a sandbox [on hosts](Options::on_hosts). Numbers start at 1.
    pub async fn add_host(&self, number: u8, software: Software) -> Result<SshHost> {
        SshHost::start(number, software, |name, command| self.spawn(name, command)).await
    }

    /// Copies the hosts' own logs to its `logs/`, since their disks end with the namespaces.
    pub async fn keep_logs_of_hosts(&self) -> Result<()> {
        let script = r#"cd /run/hosts; for n in [0-9]*; do cp -rT "$n/log" "$1/host$n" || :; done"#;
        hosts::run_in_namespaces(script, &[&self.layout.logs.to_string_lossy()]).await.map(drop)
    }

    /// Runs `work`, and fails at once if a process stops that nobody killed.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.family.guard(work).await
    }

    /// Runs a program against the sandbox and returns what it printed. It must succeed.
    pub async fn output(&self, program: &Path, args: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::from(self.layout.command(program));
        let output = command
            .args(args)
            .env("KUBECONFIG", self.kubeconfig())
            .kill_on_drop(true)
            .output()
            .await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{} {} failed: {complaint}",
            program.display(),
            args.join(" ")
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs the real kubectl.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.output(&tool("kubectl")?, args).await
    }

    /// Writes `env`, which a shell sources to use the sandbox, and returns its path.
    pub fn write_env(&self) -> Result<PathBuf> {
        let bin = &self.layout.bin;
        let cli = self.layout.pin("poolwright");
        for (name, target) in [
            ("kubectl", tool("kubectl")),
            ("grpcurl", tool("grpcurl")),
            ("kubectl-poolwright", cli),
        ] {
            // The sandbox is of use without any of them.
            let _ = target.map(|target| std::os::unix::fs::symlink(target, bin.join(name)));
        }
        let quote =
            |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        let mut env = format!(
            "export KUBECONFIG={}\nexport PATH={}:\"$PATH\"\n",
            quote(self.kubeconfig()),
            quote(bin)
        );
        for (variable, cloud) in [("POOLWRIGHT_AWS", "aws"), ("POOLWRIGHT_AZURE", "azure")] {
            if let Ok(provider) = self.service(cloud) {
                env += &format!("export {variable}={}\n", provider.address);
            }
        }
        // Whoever sees the file sees all of it.
        let path = self.folder().join("env");
        std::fs::rename(self.layout.write("env", env)?, &path)?;
        Ok(path)
    }
}

impl Parts {
    async fn start(
        layout: &Layout,
        family: &Family,
        options: &Options,
        stopped: CancellationToken,
    ) -> Result<Self> {
        if options.hosts {
            hosts::make_network().await?;
        }
        let plane = ControlPlane::start(layout, family, options).await?;
        let scope = Scope::new(plane.client.clone());
        if options.bootstrap_stand_in {
            scope.apply(bootstrap::crds()).await?;
        }

        let mut managers = Vec::new();
        for (name, manager) in [
            ("upstream-core", &options.upstream_core),
            ("upstream-kubeadm", &options.upstream_kubeadm),
        ] {
            if let Some(manager) = manager {
                managers.push(manager.install(name, &scope, &plane.credentials).await?);
            }
        }

        let admission = Admission::start(&scope, &plane.credentials).await?;
        let kubelets = Kubelets::start(scope.client(), admission, stopped.clone());
        let clock = Clock::with_speed(options.clock_speed);
        let page_cap = options.awkward_clouds.then_some(2);
        let aws = AwsSim::start(aws::Options {
            clock,
            fleet: kubelets.clone(),
            page_cap,
            read_lag: Duration::from_secs(options.awkward_clouds.into()),
            rate_limits: options.aws_rate_limits,
        });
        let azure = AzureSim::start(azure::Options {
            clock,
            fleet: kubelets.clone(),
            page_size: page_cap.unwrap_or(azure::Options::default().page_size),
            ..Default::default()
        });
        let (aws, azure) = (Arc::new(aws.await?), Arc::new(azure.await?));
        // For those who call a provider by hand, with no Cluster.
        aws.region(aws::REGION).add_cluster_network("demo");
        azure.add_cluster_network("demo", "demo");

        let installer = Installer { layout, family, options, scope: &scope };
        let (routes, mut providers) = (Routes(options.detour.as_deref()), Vec::new());
        if options.aws {
            let endpoint = routes.to_cloud(&aws.endpoint())?;
            let provider = installer.provider("aws", |command| {
                command.envs(aws.env()).env("AWS_ENDPOINT_URL", endpoint).args(&options.aws_args);
                command.arg(format!("--rate-factor={}", options.clock_speed));
            });
            providers.push((provider?, AWS_KINDS));
        }
        if options.azure {
            let (own, endpoint) = (azure.endpoint(), routes.to_cloud(&azure.endpoint())?);
            let args = azure.args().into_iter().map(|arg| arg.replace(&own, &endpoint));
            let provider = installer.provider("azure", |command| {
                command.envs(azure.env()).args(args).args(&options.azure_args);
            });
            providers.push((provider?, AZURE_KINDS));
        }
        if options.hosts {
            hosts::init_cluster(&plane.kubeconfig.to_string_lossy()).await?;
            providers.push((installer.provider("hosts", |_| ())?, HOST_KINDS));
        }
        let mut services = Vec::new();
        if options.core {
            let core = installer.core(&routes.core_kubeconfig(&plane.credentials)?).await?;
            install::wait_ready(&core).await?;
            services.push(core);
            for (provider, kinds) in &providers {
                let name = provider.process.name();
                scope
                    .register_provider_in(
                        options.group,
                        name,
                        routes.to_provider(provider.address)?,
                        kinds,
                    )
                    .await?;
            }
        }
        services.extend(providers.into_iter().map(|(provider, _)| provider));
        plane.start_controllers(layout, family)?;
        for manager in managers {
            services.push(manager.start(&installer, &plane.credentials).await?);
        }

        let builder = cluster::Builder {
            scope: scope.clone(),
            aws: aws.clone(),
            azure: azure.clone(),
            kubelets: kubelets.clone(),
            kubeconfig: plane.credentials.kubeconfig(User::Workload),
            supplied: Default::default(),
        };
        tokio::spawn(stopped.clone().run_until_cancelled_owned(builder.run()));
        if options.bootstrap_stand_in {
            tokio::spawn(stopped.run_until_cancelled_owned(bootstrap::run(scope.clone())));
        }
        Ok(Self { plane, scope, kubelets, aws, azure, services })
    }
}
