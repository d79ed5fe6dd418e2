//! Takes a fleet through its steps.

use std::time::Duration;

use anyhow::{Context, Result};
use poolwright_sandbox::{Process, wait};
use tokio::time::{Instant, sleep, timeout};

use crate::fleet::{Fleet, count, until};
use crate::floor::Floor;
use crate::measurement::{Measurement, Outcome};
use crate::meter::Meter;
use crate::plan::{Contender, Step, Workload};
use crate::pods::Pods;
use crate::shape::{NEXT_VERSIONS, Shape, at_version};
use crate::stage::Stage;
use crate::{checks, commands, latency, notices};

/// Of one core.
const IDLE_SHARE: f64 = 0.05;
/// One Cluster in so many is cut off in an outage.
const OUTAGE_SHARE: usize = 10;
/// How many are added for each that the first rollout had.
const BYSTANDERS: usize = 9;

/// What the steps of one run share.
struct Run<'a> {
    stage: &'a Stage,
    fleet: Fleet,
    floor: Option<Floor>,
    pods: Option<Pods>,
}

impl Stage {
    /// Measures its workload, and hands each result to `record` as it comes.
    pub async fn run(&self, mut record: impl FnMut(Measurement) -> Result<()>) -> Result<()> {
        let Self { contender, workload, .. } = *self;
        let fleet = Fleet::watch(self.scope.clone(), self.shape).await?;
        let floor = match contender {
            Contender::Floor => Some(self.sandbox.guard(Floor::learn(self)).await?),
            _ => None,
        };
        let mut run = Run { stage: self, fleet, floor, pods: None };
        for step in self.plan.steps_of(workload, contender) {
            let failed = || format!("{contender:?} failed at {workload:?}, {step:?}");
            let measurement = self.sandbox.guard(run.measure(step)).await.with_context(failed)?;
            let is_unfinished = matches!(measurement.outcome, Outcome::Unfinished { .. });
            let is_preparation = step == Step::Up
                && matches!(workload, Workload::Small | Workload::Rollout | Workload::Crowd);
            if is_unfinished || !is_preparation {
                record(measurement)?;
            }
            if is_unfinished {
                break;
            }
        }
        Ok(())
    }

    /// Waits until nothing is written any more and core is idle, so that a step pays for all that it
    /// set off. The API server's conversions for its caches can lag far behind the writes.
    pub(crate) async fn quiet(&self, fleet: &Fleet) -> Result<()> {
        // Upstream's Cluster does not watch MachineSets, and may count them only minutes later.
        if !self.contender.is_upstream() && !self.shape.own_clusters {
            fleet.counted_by_cluster().await?;
        }
        loop {
            let before = self.sandbox.audit().mark();
            let is_idle = self.stays_idle(&self.sandbox.service("core")?.process).await?;
            if is_idle && self.sandbox.audit().since(before)?.is_empty() {
                return Ok(());
            }
        }
    }

    async fn stays_idle(&self, process: &Process) -> Result<bool> {
        let (before, span) = (Meter::cpu_seconds(process)?, Duration::from_millis(self.plan.quiet));
        sleep(span).await;
        Ok(Meter::cpu_seconds(process)? - before < IDLE_SHARE * span.as_secs_f64())
    }
}

impl Run<'_> {
    async fn measure(&mut self, step: Step) -> Result<Measurement> {
        let stage = self.stage;
        let rest = if step == Step::Rest { stage.plan.rest } else { 0 };
        let limit = Duration::from_secs(stage.plan.time_limit + rest);
        timeout(limit, self.prepare(step)).await.context("it could not be prepared in time")??;
        let (meter, mark) = (Meter::start(stage).await?, stage.sandbox.audit().mark());
        let (outcome, cost) = match timeout(limit, self.take(step)).await {
            Ok(outcome) => {
                let outcome = outcome?;
                timeout(limit, stage.quiet(&self.fleet))
                    .await
                    .context("its writes do not end")??;
                let cost = meter.read().await?;
                self.check(step).await?;
                checks::shards_keep_apart(stage, mark)?;
                (outcome, cost)
            }
            Err(_) => {
                let (seconds, ready) = (limit.as_secs_f64(), self.fleet.counts().1);
                (Outcome::Unfinished { seconds, ready }, meter.read().await?)
            }
        };
        let Stage { workload, contender, shape, .. } = *stage;
        Ok(Measurement { workload, step, contender, machines: shape.machines(), outcome, cost })
    }

    /// What a step needs, and is not charged for.
    async fn prepare(&mut self, step: Step) -> Result<()> {
        let stage = self.stage;
        match (step, &self.pods, stage.nodes.tenants()) {
            (Step::Roll, ..) => {
                let nodes = match &self.floor {
                    Some(floor) => floor.node_names(),
                    None => stage.cloud.lock().hosts().map(|host| host.name.clone()).collect(),
                };
                let pods = self.pods.insert(Pods::start(stage.scope.clone(), nodes).await?);
                if stage.workload == Workload::Crowd {
                    pods.add_bystanders(stage.plan.machines.into()).await?;
                }
            }
            (Step::CrowdedRoll, Some(pods), _) => {
                pods.add_bystanders(usize::from(stage.plan.machines) * BYSTANDERS).await?;
            }
            (Step::Outage, _, Some(tenants)) => {
                for group in self.spared_by_outage()..stage.shape.groups {
                    tenants.cut_off(&stage.shape.cluster(group))?;
                    self.fleet.unseen += stage.shape.size;
                }
                self.fleet.ready().await;
                stage.quiet(&self.fleet).await?;
            }
            _ => {}
        }
        Ok(())
    }

    fn spared_by_outage(&self) -> usize {
        self.stage.shape.groups - self.stage.shape.groups / OUTAGE_SHARE
    }

    async fn take(&mut self, step: Step) -> Result<Outcome> {
        let (stage, started, spared) = (self.stage, Instant::now(), self.spared_by_outage());
        let fleet = &mut self.fleet;
        match (step, &self.floor) {
            (Step::Up, Some(floor)) => floor.build().await?,
            (Step::Up, None) => {
                fleet.apply(stage.nodes.tenants()).await?;
                fleet.ready().await;
            }
            (Step::Roll, Some(floor)) => floor.roll().await?,
            (Step::Roll, None) => roll(stage, fleet, NEXT_VERSIONS[0]).await?,
            (Step::CrowdedRoll, _) => roll(stage, fleet, NEXT_VERSIONS[1]).await?,
            (Step::Delete, Some(floor)) => floor.delete().await?,
            (Step::Delete, None) => {
                fleet.delete().await?;
                old_machines_gone(fleet).await?;
            }
            (Step::Grow | Step::Outage, _) => {
                fleet.grow(spared).await?;
                fleet.ready().await;
            }
            (Step::Rest, _) => {
                sleep(Duration::from_secs(stage.plan.rest)).await;
                return Ok(Outcome::Watched(stage.plan.rest as f64));
            }
            (Step::Restart, _) => return restart(stage, fleet).await,
            (Step::Resume, _) => {
                stage.controller()?.restart()?;
                return latency::edit(stage, fleet).await.map(Outcome::Took);
            }
            (Step::Edit, _) => return latency::edits(stage, fleet).await.map(Outcome::Latencies),
            (Step::Node, _) => {
                return latency::readiness(stage, fleet).await.map(Outcome::Latencies);
            }
            (Step::Commands, _) => return commands::time(stage).await.map(Outcome::Commands),
            (Step::Notices, _) => {
                let drains = notices::interrupt(stage, fleet).await?;
                old_machines_gone(fleet).await?;
                return Ok(Outcome::Drained(drains));
            }
        }
        Ok(Outcome::Took(started.elapsed().as_secs_f64()))
    }

    async fn check(&self, step: Step) -> Result<()> {
        if let Some(pods) = &self.pods {
            pods.check().await?;
        }
        let Some(floor) = &self.floor else {
            return checks::fleet(self.stage, &self.fleet, step).await;
        };
        let wanted = if step == Step::Delete { 0 } else { self.stage.shape.machines() };
        checks::running(std::slice::from_ref(&floor.scope), wanted).await
    }
}

async fn roll(stage: &Stage, fleet: &Fleet, version: &str) -> Result<()> {
    fleet.scope.patch(fleet.shape.kind, &Shape::name(0), at_version(version)).await?;
    until(|| stage.cloud.lock().hosts().all(|host| host.version == version)).await;
    fleet.ready().await;
    old_machines_gone(fleet).await
}

/// Lasts until the controller has gone over the fleet, which shows in its falling idle.
async fn restart(stage: &Stage, fleet: &Fleet) -> Result<Outcome> {
    let (started, controller) = (Instant::now(), stage.controller()?);
    controller.restart()?;
    while !stage.stays_idle(&controller).await? {}
    fleet.ready().await;
    Ok(Outcome::Watched(started.elapsed().as_secs_f64()))
}

async fn old_machines_gone(fleet: &Fleet) -> Result<()> {
    let are_gone = async || Ok(count(&fleet.scopes(), "Machine").await? == fleet.wanted());
    wait("the old Machines are gone", are_gone).await
}
