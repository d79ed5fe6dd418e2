//! What one step of one run came to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::plan::{Contender, Step, Workload};

/// One line of `measurements.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub workload: Workload,
    pub step: Step,
    pub contender: Contender,
    /// The size of the fleet.
    pub machines: usize,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It took so many seconds.
    Took(f64),
    /// Each sample took so many seconds.
    Latencies(Vec<f64>),
    /// Nodes were drained before their cloud took them.
    Drained(Drains),
    /// Each of these commands took so many seconds.
    Commands(Vec<(String, f64)>),
    /// It was watched for so many seconds.
    Watched(f64),
    /// It was given up after so many seconds, with so many Machines ready.
    Unfinished { seconds: f64, ready: usize },
}

/// The seconds from the notices until each of these held for all the Nodes that had one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Drains {
    pub cordoned: f64,
    /// A first Pod was evicted.
    pub evicting: f64,
    pub emptied: f64,
    /// It was gone, and its successor was ready.
    pub whole: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// By the name of the process.
    pub processes: BTreeMap<String, Usage>,
    /// Requests to change something, by verb and resource. Those that were refused count too.
    pub api_writes: BTreeMap<String, u64>,
    /// By RPC.
    pub provider_calls: BTreeMap<String, u64>,
    /// The requests that a simulated cloud received, by action. Those that failed count too.
    pub cloud_calls: BTreeMap<String, u64>,
    /// Those that ask for a change, or for the instant cloud the provider calls that do.
    pub cloud_writes: u64,
    /// Those that the cloud's rate limits refused.
    pub throttled: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// The peak of the resident set.
    pub peak_mib: f64,
}

impl Measurement {
    /// All API writes, for each Machine of the fleet.
    pub fn writes_per_machine(&self) -> f64 {
        self.cost.api_writes.values().sum::<u64>() as f64 / self.machines as f64
    }
}
