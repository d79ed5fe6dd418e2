//! What to measure: the command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Times Poolwright beside upstream Cluster API's core and a bare client.
#[derive(Clone, Debug, clap::Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Plan {
    /// The size of a fleet. The other workloads grow and shrink with it.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..=1000))]
    pub machines: u16,

    /// How often everything is measured. With 0 and --append, only the table and chart are made.
    #[arg(long, default_value_t = 3)]
    pub runs: u16,

    /// The fleets to bring up, each in a sandbox of its own.
    #[arg(long, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec(), value_enum)]
    pub workloads: Vec<Workload>,

    /// What is done to a fleet once it is up, as far as its workload has the step.
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values_t = Step::value_variants().to_vec(), value_enum)]
    pub steps: Vec<Step>,

    /// Default: all, but for upstream's where --upstream is not given.
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,

    /// Upstream Cluster API's core manager.
    #[arg(long, value_name = "BINARY", requires = "upstream_config")]
    pub upstream: Option<PathBuf>,

    /// Its `config` folder in upstream's source, which has its CRDs, roles and webhooks.
    #[arg(long, value_name = "DIR", requires = "upstream")]
    pub upstream_config: Option<PathBuf>,

    /// A step that takes longer is reported as unfinished, and ends its workload.
    #[arg(long, default_value_t = 900, value_name = "SECONDS")]
    pub time_limit: u64,

    /// How long a fleet is watched at rest.
    #[arg(long, default_value_t = 90, value_name = "SECONDS")]
    pub rest: u64,

    /// How many times each latency is taken in a run.
    #[arg(long, default_value_t = 34, value_parser = clap::value_parser!(u16).range(2..))]
    pub samples: u16,

    /// A step's cost is counted until nothing has been written, and core has been idle, for this long.
    #[arg(long, default_value_t = 2000, value_name = "MILLISECONDS")]
    pub quiet: u64,

    /// Core's --write-window, which a deletion soon after a start waits out.
    #[arg(long, default_value_t = 20, value_name = "SECONDS")]
    pub write_window: u64,

    /// How many seconds pass in the simulated clouds in each real one. Their rate limits follow.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub clock_speed: u32,

    /// Where the results go.
    #[arg(long, default_value = "target/bench", value_name = "DIR")]
    pub out: PathBuf,

    /// Add to the results that are there.
    #[arg(long)]
    pub append: bool,
}

impl Plan {
    /// Those that were asked for, or all that can run.
    pub fn contenders(&self) -> Result<Vec<Contender>> {
        let can_run = |contender: &Contender| !contender.is_upstream() || self.upstream.is_some();
        ensure!(
            self.contenders.iter().all(can_run),
            "--contenders names upstream; give its manager with --upstream and --upstream-config"
        );
        Ok(match self.contenders.is_empty() {
            true => Contender::value_variants().iter().copied().filter(can_run).collect(),
            false => self.contenders.clone(),
        })
    }

    pub(crate) fn steps_of(&self, workload: Workload, contender: Contender) -> Vec<Step> {
        use {Step::*, Workload::*};
        let all: &[Step] = match workload {
            Small | Large => &[Up, Commands],
            Pool | Set => &[Up, Rest, Restart, Resume, Edit, Node, Notices, Delete],
            Pools | Shards => &[Up],
            Rollout => &[Up, Roll],
            Crowd => &[Up, Roll, CrowdedRoll],
            Clusters => &[Up, Rest, Grow, Outage],
            // Repeated lists of a large pool would only show the cloud's rate limit.
            AwsSet | AzureSet | AwsLarge | AzureLarge => &[Up, Rest, Delete],
            Aws | Azure => &[Up, Rest, Commands, Delete],
        };
        let is_asked =
            |step: &&Step| step.to_possible_value().is_none() || self.steps.contains(step);
        let can_take =
            |step: &&Step| contender != Contender::Floor || matches!(step, Up | Roll | Delete);
        all.iter().filter(is_asked).filter(can_take).copied().collect()
    }
}

/// Who keeps the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// A bare client, which makes only the writes that the final objects need.
    Floor,
    /// Core, standalone.
    Poolwright,
    /// Upstream's core over our bridge, with its clients' rate limits out of the way.
    UpstreamRaised,
    /// The same with its defaults.
    Upstream,
}

impl Contender {
    /// Whether the workload has a figure for it.
    pub fn takes_part_in(self, workload: Workload) -> bool {
        use Workload::*;
        match self {
            Self::Poolwright => true,
            // These have their floor in kubectl, in their own first rollout, and in `clusters`.
            Self::Floor => !matches!(workload, Small | Crowd | Shards),
            // The others try what is ours in both modes, or have clusters that only core can read.
            Self::Upstream | Self::UpstreamRaised => {
                matches!(workload, Pool | Set | Pools | Rollout | Large)
            }
        }
    }

    pub(crate) fn is_upstream(self) -> bool {
        matches!(self, Self::Upstream | Self::UpstreamRaised)
    }

    /// The sandbox's name for the process that runs its Cluster API controllers.
    pub(crate) fn process(self) -> &'static str {
        if self.is_upstream() { "upstream-core" } else { "core" }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Poolwright => "Poolwright",
            Self::UpstreamRaised => "upstream, raised",
            Self::Upstream => "upstream, defaults",
        }
    }
}

/// A fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// One MachinePool of ten.
    Small,
    /// One MachinePool.
    Pool,
    /// One MachineSet.
    Set,
    /// MachinePools of ten.
    Pools,
    /// One MachinePool of ten times the size.
    Large,
    /// A MachinePool of half the size, full of Pods with disruption budgets, that gets a new version.
    Rollout,
    /// A far smaller one among Pods that are not on its Nodes, and again among ten times as many.
    Crowd,
    /// As many Clusters as the size, each with its own API server and a MachinePool of ten.
    Clusters,
    /// The same, shared between two cores.
    Shards,
    /// The real AWS provider, with a MachinePool of a tenth of the size.
    Aws,
    /// The same with a MachineSet.
    AwsSet,
    /// The same with five MachinePools of the whole size.
    AwsLarge,
    /// The real Azure provider, with a MachinePool of a tenth of the size.
    Azure,
    /// The same with a MachineSet.
    AzureSet,
    /// The same with five MachinePools of the whole size.
    AzureLarge,
}

/// One thing that is measured. They are taken in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// From no Machine until all are ready.
    #[value(skip)]
    Up,
    /// From a new version until all Machines have it and are ready.
    #[value(skip)]
    Roll,
    /// The same among more Pods that no drain touches.
    #[value(skip)]
    CrowdedRoll,
    /// Nothing happens.
    Rest,
    /// The controller is killed and started, with nothing to do.
    Restart,
    /// The same, and timed until the provider's call for a Machine that is asked for at once.
    Resume,
    /// The latency from an edit of the size to the provider's call.
    Edit,
    /// The latency from a Node's readiness to its Machine's.
    Node,
    /// A fifth of the instances get a spot notice at once, and are drained and replaced.
    Notices,
    /// `poolwright`'s commands and ListInstances, beside kubectl.
    Commands,
    /// Nine Clusters in ten get one more Machine.
    Grow,
    /// The same, while the tenth cannot be reached.
    Outage,
    /// From the deletion of the pool or set until nothing is left.
    Delete,
}
