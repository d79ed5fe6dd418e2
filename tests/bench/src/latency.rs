//! How soon a settled fleet reacts. Each sample starts just before its request is sent.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future};
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use poolwright_sandbox::{Object, wait};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::fleet::{Fleet, until};
use crate::nodes;
use crate::stage::Stage;

/// Lets the last passes of one sample end before the next.
const PAUSE: Duration = Duration::from_millis(500);

/// The seconds from raising the size by one until the provider is asked to launch. Returns once the
/// new Machine is ready.
pub(crate) async fn edit(stage: &Stage, fleet: &mut Fleet) -> Result<f64> {
    let (mut writes, launched) = {
        let cloud = stage.cloud.lock();
        (cloud.writes.subscribe(), cloud.launched)
    };
    let started = Instant::now();
    // Admission webhooks refuse it for as long as their process is starting.
    wait("the edit is accepted", async || fleet.grow(1).await.map(|()| true)).await?;
    while stage.cloud.lock().launched == launched {
        writes.changed().await?;
    }
    let seconds = started.elapsed().as_secs_f64();
    fleet.ready().await;
    Ok(seconds)
}

pub(crate) async fn edits(stage: &Stage, fleet: &mut Fleet) -> Result<Vec<f64>> {
    let mut samples = Vec::new();
    for _ in 0..stage.plan.samples {
        samples.push(edit(stage, fleet).await?);
        sleep(PAUSE).await;
    }
    Ok(samples)
}

/// The seconds from a Node's turning unready, or ready again, until a watch shows that of its Machine.
pub(crate) async fn readiness(stage: &Stage, fleet: &Fleet) -> Result<Vec<f64>> {
    let machines = fleet.scope.api("Machine").await?;
    let first = machines.list(&ListParams::default().limit(1)).await?.items.pop();
    let machine = json!(first.context("there is no Machine")?);
    let only = watcher::Config::default().fields(&format!("metadata.name={}", machine.name()));
    let versions = watcher(machines, only).applied_objects();
    let mut readiness = pin!(versions.map_ok(|machine| json!(machine).is("Ready")));
    readiness.try_next().await?;

    let mut samples = Vec::new();
    for ready in [false, true].repeat(usize::from(stage.plan.samples) / 2) {
        let started = Instant::now();
        nodes::set_ready(fleet.scope.client(), machine.text("/status/nodeRef/name"), ready).await?;
        let mut shown = readiness.as_mut().try_filter(|is| future::ready(*is == ready));
        shown.next().await.context("the watch ended")??;
        samples.push(started.elapsed().as_secs_f64());
        let counted = until(|| fleet.counts().1 + usize::from(!ready) == fleet.wanted());
        // Upstream's pools do not count again for this.
        let _ = timeout(PAUSE * 4, counted).await;
        sleep(PAUSE).await;
    }
    Ok(samples)
}
