//! What a sandbox runs, and how.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::detour::Detour;
use crate::install::INFRASTRUCTURE_GROUP;
use crate::upstream::Manager;

/// A sandbox's settings. Change some with `Options { .., ..Options::default() }`.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where its files go. Unset, a new folder in the target folder's `sandboxes/`.
    pub folder: Option<PathBuf>,
    /// Whether to run core. Without it there is only Kubernetes and the stand-ins.
    pub core: bool,
    /// Whether to run and register the AWS provider.
    pub aws: bool,
    /// Whether to run and register the Azure provider.
    pub azure: bool,
    /// Whether to run and register the hosts provider, on a network for
    /// [hosts](crate::Sandbox::add_host). It needs [`crate::own_namespaces`].
    pub hosts: bool,
    /// The source tree of an earlier release, with its binaries in `bin/`. Core and the providers
    /// start as that release's, with its chart's rights, until [`crate::Sandbox::upgrade`].
    pub release: Option<PathBuf>,
    /// Whether the control plane should also do what a real kubelet and its Pods need.
    pub real_pods: bool,
    /// Whether a stand-in answers KubeadmConfig, NodeadmConfig and EKSConfig.
    pub bootstrap_stand_in: bool,
    /// Upstream's core manager. With it, our core runs in infrastructure mode.
    pub upstream_core: Option<Manager>,
    /// Upstream's kubeadm bootstrap manager, for a sandbox without the bootstrap stand-in.
    pub upstream_kubeadm: Option<Manager>,
    /// The API group of the AWS and Azure providers' kinds.
    pub group: &'static str,
    /// More flags for the API server.
    pub api_server_args: Vec<String>,
    /// More flags for core.
    pub core_args: Vec<String>,
    /// The AWS provider's flags, besides its address and `--rate-factor`, which is the clock speed.
    pub aws_args: Vec<String>,
    /// More flags for the Azure provider.
    pub azure_args: Vec<String>,
    /// Core's `--poll-interval`.
    pub poll_interval: Duration,
    /// Core's `--write-window`.
    pub write_window: Duration,
    /// Core's `--soak`.
    pub soak: Duration,
    /// How many seconds pass in the clouds in each real one.
    pub clock_speed: u32,
    /// Whether the audit log holds what each write sent.
    pub audit_bodies: bool,
    /// Whether the clouds give two items a page, and AWS's reads lag by a second.
    pub awkward_clouds: bool,
    /// Whether the simulated AWS throttles calls at AWS's rates. Azure's always does.
    pub aws_rate_limits: bool,
    /// Proxies to put between the parts.
    pub detour: Option<Arc<dyn Detour>>,
    /// `RUST_LOG` for core and the providers.
    pub log: String,
}

impl Options {
    /// Hosts in place of the clouds, with a control plane for real kubelets.
    pub fn on_hosts() -> Self {
        let (aws, azure, bootstrap_stand_in) = (false, false, false);
        let flags = ["--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction"];
        let api_server_args = flags.map(str::to_owned).into();
        Self {
            hosts: true,
            real_pods: true,
            aws,
            azure,
            bootstrap_stand_in,
            api_server_args,
            ..Self::default()
        }
    }
}

impl Default for Options {
    /// Everything, unless `POOLWRIGHT_CLOUDS` lists fewer than `aws,azure`. `POOLWRIGHT_LOG` sets
    /// the log level.
    fn default() -> Self {
        let clouds = std::env::var("POOLWRIGHT_CLOUDS").ok();
        let wanted =
            |cloud| clouds.as_ref().is_none_or(|list| list.split(',').any(|name| name == cloud));
        Self {
            folder: None,
            core: true,
            aws: wanted("aws"),
            azure: wanted("azure"),
            hosts: false,
            release: None,
            real_pods: false,
            bootstrap_stand_in: true,
            upstream_core: None,
            upstream_kubeadm: None,
            group: INFRASTRUCTURE_GROUP,
            api_server_args: Vec::new(),
            core_args: Vec::new(),
            aws_args: vec!["--enable-iam".to_owned(), "--allow-additional-roles".to_owned()],
            azure_args: Vec::new(),
            poll_interval: Duration::from_secs(2),
            write_window: Duration::from_secs(5),
            soak: Duration::from_secs(1),
            clock_speed: 50,
            audit_bodies: true,
            awkward_clouds: false,
            aws_rate_limits: false,
            detour: None,
            log: std::env::var("POOLWRIGHT_LOG").unwrap_or_else(|_| "info".to_owned()),
        }
    }
}
