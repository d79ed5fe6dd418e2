//! The results as a Markdown table: the median of the runs, and their range.

use crate::measurement::{Measurement, Outcome};
use crate::plan::{Contender, Step, Workload};
use crate::results::Runs;
use crate::stage::SECOND_SHARD;

const COLUMNS: [&str; 11] = [
    "Workload",
    "Contender",
    "Runs",
    "Time, s",
    "CPU, s",
    "Peak, MiB",
    "Beside it: CPU / peak",
    "API server CPU, s",
    "Writes per Machine",
    "Provider calls",
    "Cloud calls",
];

pub(crate) fn of(runs: &Runs) -> String {
    let head = format!("| {} |\n|{}\n", COLUMNS.join(" | "), "---|".repeat(COLUMNS.len()));
    runs.values().fold(head, |table, runs| table + &row(runs) + "\n")
}

pub(crate) fn row(runs: &[Measurement]) -> String {
    let Some(first) = runs.first() else { return String::new() };
    let figure = |of: &dyn Fn(&Measurement) -> f64| spread(runs.iter().map(of).collect());
    let usage = |run: &Measurement, name| run.cost.processes.get(name).copied().unwrap_or_default();
    let costs = |name| {
        [figure(&|run| usage(run, name).cpu_seconds), figure(&|run| usage(run, name).peak_mib)]
    };
    let companion = ["aws", "azure", SECOND_SHARD]
        .into_iter()
        .find(|name| first.cost.processes.contains_key(*name));
    let cloud_calls = match companion {
        Some("aws" | "azure") if first.contender != Contender::Floor => format!(
            "{}: {} writes, {} throttled",
            figure(&|run| run.cost.cloud_calls.values().sum::<u64>() as f64),
            figure(&|run| run.cost.cloud_writes as f64),
            figure(&|run| run.cost.throttled as f64),
        ),
        _ => String::new(),
    };
    let ([cpu, peak], beside) = match first.contender {
        Contender::Floor => Default::default(),
        Contender::Poolwright => {
            (costs("core"), companion.map(|name| costs(name).join(" / ")).unwrap_or_default())
        }
        upstream => (costs(upstream.process()), costs("core").join(" / ")),
    };
    let cells = [
        title(first),
        first.contender.label().to_owned(),
        runs.len().to_string(),
        time(runs),
        cpu,
        peak,
        beside,
        figure(&|run| usage(run, "kube-apiserver").cpu_seconds + usage(run, "etcd").cpu_seconds),
        figure(&Measurement::writes_per_machine),
        figure(&|run| run.cost.provider_calls.values().sum::<u64>() as f64),
        cloud_calls,
    ];
    format!("| {} |", cells.join(" | "))
}

pub(crate) fn title(measurement: &Measurement) -> String {
    let machines = measurement.machines;
    let fleet = match measurement.workload {
        Workload::Set => format!("set of {machines}"),
        Workload::Pools => format!("{} pools of 10", machines / 10),
        Workload::Small
        | Workload::Pool
        | Workload::Large
        | Workload::Rollout
        | Workload::Crowd => format!("pool of {machines}"),
        Workload::Clusters => format!("{} Clusters of 10", machines / 10),
        Workload::Shards => format!("{} Clusters of 10 on two shards", machines / 10),
        Workload::Aws => format!("AWS pool of {machines}"),
        Workload::AwsSet => format!("AWS set of {machines}"),
        Workload::AwsLarge => format!("5 AWS pools of {}", machines / 5),
        Workload::Azure => format!("Azure pool of {machines}"),
        Workload::AzureSet => format!("Azure set of {machines}"),
        Workload::AzureLarge => format!("5 Azure pools of {}", machines / 5),
    };
    let step = match measurement.step {
        Step::Up => "Up",
        Step::Roll => "Rollout",
        Step::CrowdedRoll => "Rollout among ten times the other Pods",
        Step::Commands => "Commands",
        Step::Grow => "Grow nine in ten",
        Step::Outage => "The same, with the tenth cut off",
        Step::Rest => "At rest",
        Step::Restart => "Restart",
        Step::Resume => "Restart and add one",
        Step::Edit => "Edit to provider call",
        Step::Node => "Node to status",
        Step::Notices => "Spot notices for a fifth",
        Step::Delete => "Delete",
    };
    format!("{step}, {fleet}")
}

/// The percentiles of a latency are taken over the samples of all runs together.
fn time(runs: &[Measurement]) -> String {
    let (mut seconds, mut samples, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    let (mut drains, mut commands) = (Vec::new(), Vec::new());
    for run in runs {
        match &run.outcome {
            Outcome::Took(time) | Outcome::Watched(time) => seconds.push(*time),
            Outcome::Latencies(times) => samples.extend(times.iter().map(|time| time * 1e3)),
            Outcome::Drained(it) => drains.push([it.cordoned, it.evicting, it.emptied, it.whole]),
            Outcome::Commands(times) => commands.push(times),
            Outcome::Unfinished { seconds, ready } => {
                parts.push(format!("over {seconds} ({ready} ready)"));
            }
        }
    }
    if !seconds.is_empty() {
        parts.insert(0, spread(seconds));
    }
    if !samples.is_empty() {
        let [median, high] = [50, 99].map(|rank| percentile(&mut samples, rank));
        parts.insert(0, format!("p50 {median:.0} ms, p99 {high:.0} ms of {}", samples.len()));
    }
    if !drains.is_empty() {
        let stages = ["cordoned", "evicting", "empty", "replaced"].into_iter().enumerate();
        parts.extend(stages.map(|(index, stage)| {
            format!("{stage} {}", spread(drains.iter().map(|times| times[index]).collect()))
        }));
    }
    for (index, (name, _)) in commands.first().into_iter().copied().flatten().enumerate() {
        parts.push(format!("{name} {}", spread(commands.iter().map(|it| it[index].1).collect())));
    }
    parts.join("; ")
}

/// By nearest rank, so it is always one of the values. There must be one.
pub(crate) fn percentile(values: &mut [f64], rank: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * rank).div_ceil(100).saturating_sub(1)]
}

fn spread(mut values: Vec<f64>) -> String {
    let [least, median, most] = [0, 50, 100].map(|rank| short(percentile(&mut values, rank)));
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

/// About three digits. Only zero is shown as 0.
pub(crate) fn short(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 => format!("{value:.0}"),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(outcome: Outcome) -> Measurement {
        let (workload, step, contender) = (Workload::Pool, Step::Up, Contender::Upstream);
        Measurement { workload, step, contender, machines: 10, outcome, cost: Default::default() }
    }

    #[test]
    fn a_time_is_the_median_with_the_range_and_hides_no_unfinished_run() {
        use Outcome::*;
        let hundred = |from: u32| Latencies((from..from + 100).map(|it| it as f64 / 1e3).collect());
        for (outcomes, expected) in [
            (vec![Took(1.234)], "1.23"),
            (vec![Took(30.5), Took(9.25), Took(120.4)], "30.5 (9.25–120)"),
            (vec![Unfinished { seconds: 60.0, ready: 7 }, Took(59.5)], "59.5; over 60 (7 ready)"),
            (vec![hundred(101), hundred(1)], "p50 100 ms, p99 198 ms of 200"),
        ] {
            assert_eq!(time(&Vec::from_iter(outcomes.into_iter().map(run))), expected);
        }
    }
}
