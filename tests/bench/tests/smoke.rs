//! Runs the benchmark at its smallest. It asserts counts, and no time.

use anyhow::Result;
use clap::Parser;
use poolwright_bench::{Contender, Measurement, Plan, Stage, Step, Workload};

async fn measure(contender: Contender, workload: Workload, more: &str) -> Result<Vec<Measurement>> {
    // The quiet must outlast each controller's gap between passes, or a write lands a step late.
    let flags = format!("bench --machines=20 --samples=2 --quiet=1000 --write-window=3 {more}");
    let plan = Plan::parse_from(flags.split_whitespace());
    let mut all = Vec::new();
    let record = |measurement| {
        all.push(measurement);
        Ok(())
    };
    Stage::start(contender, workload, &plan).await?.run(record).await?;
    Ok(all)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_goes_through_every_step_and_a_restart_writes_nothing() -> Result<()> {
    let all = measure(Contender::Poolwright, Workload::Pool, "--rest=0").await?;
    let [up, _, restart, _, edits, _, notices, delete] = &all[..] else { panic!("{all:#?}") };
    assert_eq!((up.cost.api_writes["create machines"], up.cost.cloud_writes), (20, 1));
    assert!(up.cost.processes["core"].cpu_seconds > 0.0);
    assert_eq!(restart.step, Step::Restart);
    assert_eq!((restart.writes_per_machine(), restart.cost.cloud_writes), (0.0, 0), "{restart:#?}");
    assert_eq!(edits.cost.api_writes["create machines"], 2);
    let replaced = ["create machines", "delete nodes"].map(|it| notices.cost.api_writes[it]);
    assert_eq!(replaced, [5, 5]);
    assert_eq!(delete.cost.api_writes["delete nodes"], 23);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_floor_writes_each_object_and_each_status_once() -> Result<()> {
    let all = measure(Contender::Floor, Workload::Set, "").await?;
    let writes = &all[0].cost.api_writes;
    for write in [
        "create instantmachines",
        "patch instantmachines/status",
        "create machines",
        "patch machines/status",
        "patch nodes",
    ] {
        assert_eq!(writes.get(write), Some(&20), "{write}");
    }
    assert!(all[0].writes_per_machine() <= 5.2, "{writes:#?}");
    assert_eq!((all[1].step, all[1].cost.api_writes["delete nodes"]), (Step::Delete, 20));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_at_rest_is_polled_in_one_call() -> Result<()> {
    let all = measure(Contender::Poolwright, Workload::Set, "--steps=rest --rest=23").await?;
    let calls = &all[1].cost.provider_calls;
    assert!(matches!(calls.get("BatchListInstances"), Some(1 | 2)), "{calls:?}");
    assert_eq!(calls.get("ListInstances"), None);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollout_evicts_each_pod_once() -> Result<()> {
    for contender in [Contender::Floor, Contender::Poolwright] {
        let all = measure(contender, Workload::Rollout, "").await?;
        assert_eq!(all[0].cost.api_writes["create pods/eviction"], 200, "{contender:?}");
    }
    Ok(())
}

/// The benchmark fails if a shard writes in the other's namespace.
#[tokio::test(flavor = "multi_thread")]
async fn two_shards_make_each_pool_and_machine_once() -> Result<()> {
    let up = measure(Contender::Poolwright, Workload::Shards, "").await?.remove(0);
    assert_eq!((up.cost.cloud_writes, up.cost.api_writes["create machines"]), (20, 200));
    Ok(())
}
