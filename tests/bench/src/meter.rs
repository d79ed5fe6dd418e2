//! Counts what a step costs: by the kernel's, the API server's and the provider's own records.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use poolwright_sandbox::{Mark, Process, Service};
use poolwright_sim_kit::Call;

use crate::measurement::{Cost, Usage};
use crate::plan::Contender;
use crate::stage::Stage;

/// The unit of the times in `/proc`, on every platform that the sandbox runs on.
const TICKS_PER_SECOND: f64 = 100.0;
/// The clouds' codes for a call that came too soon.
const THROTTLED: [&str; 5] = [
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "TooManyRequests",
    "SubscriptionRequestsThrottled",
];

pub(crate) struct Meter<'a> {
    stage: &'a Stage,
    mark: Mark,
    /// By process id, so that one which is started later counts from nothing.
    cpu_seconds: BTreeMap<u32, f64>,
    provider_calls: BTreeMap<(u32, String), u64>,
    cloud_writes: u64,
    cloud_calls: usize,
    node_patches: usize,
}

impl<'a> Meter<'a> {
    pub(crate) async fn start(stage: &'a Stage) -> Result<Self> {
        let mut cpu_seconds = BTreeMap::new();
        for id in stage.sandbox.processes().iter().filter_map(|process| process.id()) {
            // Sets the peak back to the present size.
            fs::write(format!("/proc/{id}/clear_refs"), "5")?;
            cpu_seconds.insert(id, usage(id)?.cpu_seconds);
        }
        let provider_calls = calls_to_provider(stage).await?;
        let cloud_writes = *stage.cloud.lock().writes.borrow();
        let (cloud_calls, node_patches) = (calls_to_cloud(stage).len(), node_patches(stage));
        let mark = stage.sandbox.audit().mark();
        Ok(Self {
            stage,
            mark,
            cpu_seconds,
            provider_calls,
            cloud_writes,
            cloud_calls,
            node_patches,
        })
    }

    /// All that a process has used since it started.
    pub(crate) fn cpu_seconds(process: &Process) -> Result<f64> {
        let id = process.id().with_context(|| format!("{} is not running", process.name()))?;
        Ok(usage(id)?.cpu_seconds)
    }

    pub(crate) async fn read(self) -> Result<Cost> {
        let mut cost = Cost::default();
        for process in self.stage.sandbox.processes() {
            let Some(id) = process.id() else { continue };
            let mut usage = usage(id)?;
            usage.cpu_seconds -= self.cpu_seconds.get(&id).unwrap_or(&0.0);
            cost.processes.insert(process.name().to_owned(), usage);
        }
        let mut writes = self.stage.sandbox.audit().since(self.mark)?;
        if self.stage.contender == Contender::Floor {
            // Core runs beside it, and looks after the fleet that it copies.
            writes.retain(|write| write.namespace != self.stage.scope.namespace());
        }
        for write in writes {
            let refusal = if write.code < 400 { String::new() } else { format!(" {}", write.code) };
            let name = format!("{} {}{refusal}", write.verb, write.resource);
            *cost.api_writes.entry(name).or_default() += 1;
        }
        if let patches @ 1.. = node_patches(self.stage) - self.node_patches {
            cost.api_writes.insert("patch nodes".to_owned(), patches as u64);
        }
        for (key, count) in calls_to_provider(self.stage).await? {
            if let new @ 1.. = count - self.provider_calls.get(&key).unwrap_or(&0) {
                *cost.provider_calls.entry(key.1).or_default() += new;
            }
        }
        cost.cloud_writes = *self.stage.cloud.lock().writes.borrow() - self.cloud_writes;
        for call in &calls_to_cloud(self.stage)[self.cloud_calls..] {
            *cost.cloud_calls.entry(call.action.clone()).or_default() += 1;
            cost.cloud_writes += u64::from(call.write);
            cost.throttled +=
                u64::from(call.error.as_deref().is_some_and(|it| THROTTLED.contains(&it)));
        }
        Ok(cost)
    }
}

/// From the metrics of each core, by its process id and the RPC.
async fn calls_to_provider(stage: &Stage) -> Result<BTreeMap<(u32, String), u64>> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let mut calls = BTreeMap::new();
    for Service { address, process } in stage.cores()? {
        let metrics = client.get(format!("http://{address}/metrics")).send().await?.text().await?;
        let counted = metrics.lines().filter_map(|line| {
            let line = line.strip_prefix("poolwright_provider_call_seconds_count")?;
            let rpc = line.split_once("rpc=\"")?.1.split_once('"')?.0;
            Some(((process.id()?, rpc.to_owned()), line.rsplit_once(' ')?.1.parse::<u64>().ok()?))
        });
        calls.extend(counted);
    }
    Ok(calls)
}

/// A sandbox has both simulators, and a provider for one at most.
fn calls_to_cloud(stage: &Stage) -> Vec<Call> {
    [stage.sandbox.aws().calls().all(), stage.sandbox.azure().calls().all()].concat()
}

/// Those that the audit log lacks, as they went to workload clusters in memory.
fn node_patches(stage: &Stage) -> usize {
    stage.nodes.tenants().map_or(0, |tenants| tenants.counts().1)
}

fn usage(id: u32) -> Result<Usage> {
    let read = |file| fs::read_to_string(format!("/proc/{id}/{file}"));
    parse(&read("stat")?, &read("status")?)
        .with_context(|| format!("cannot make sense of /proc/{id}"))
}

fn parse(stat: &str, status: &str) -> Option<Usage> {
    // The name may hold spaces. User and system time are the 12th and 13th fields after it.
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<f64>);
    let ticks = times.next()?.ok()? + times.next()?.ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kib: f64 = peak.split_whitespace().next()?.parse().ok()?;
    Some(Usage { cpu_seconds: ticks / TICKS_PER_SECOND, peak_mib: kib / 1024.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_user_and_system_time_and_memory_is_the_peak() {
        let stat = "7 (a b) c) S 1 7 7 0 -1 4194560 900 0 3 0 150 25 11 13 20 0 5";
        let usage = parse(stat, "VmPeak:\t 9999 kB\nVmHWM:\t  3072 kB\nVmRSS:\t 1024 kB").unwrap();
        assert_eq!((usage.cpu_seconds, usage.peak_mib), (1.75, 3.0));
    }
}
