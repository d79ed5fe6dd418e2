//! Kills a process after its Nth write, for every N of every step of a pool's life.

use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, try_join_all};

use crate::rig::Outage;
use crate::wire::Line;
use crate::{Edit, Image, Kind, Rig, Run, Verdict};

const STEPS: [Edit; 5] =
    [Edit::Create(1), Edit::Scale(2), Edit::Scale(1), Edit::Boot(Image::Second), Edit::Delete];
/// One for the creation, the growth and the rollout each.
const LAUNCHES: usize = 3;

/// Who is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Victim {
    /// Its writes are those to the API server, the workload cluster and the provider.
    Core,
    /// Its writes are those to the cloud.
    Provider,
}

/// Takes a run of each kind and N through all the steps, side by side. In each step the victim dies
/// between the Nth write and its answer. Returns each run's verdict, and the steps that had an Nth
/// write.
pub async fn sweep(victim: Victim, cases: &[(Kind, usize)]) -> Result<Vec<(Verdict, Vec<Edit>)>> {
    let rig = Rig::start().await?;
    let outage = if victim == Victim::Core { Outage::CoreKilled } else { Outage::ProvidersKilled };
    let mut runs = try_join_all(cases.iter().map(|(kind, _)| Run::begin(&rig, *kind, 0))).await?;
    let mut crashes = vec![Vec::new(); cases.len()];
    for step in STEPS {
        try_join_all(runs.iter_mut().zip(cases).map(async |(run, (_, writes))| {
            run.line.set_trap(victim, *writes);
            run.edit(step).await?;
            run.settle_unless(Duration::from_millis(500), Line::is_sprung).await;
            anyhow::Ok(())
        }))
        .await?;
        let victims = rig.victims(outage);
        victims.iter().for_each(|process| process.kill());
        for (run, crashes) in runs.iter_mut().zip(&mut crashes) {
            if run.line.clear_trap() {
                run.note(&format!("{victim:?} killed"));
                crashes.push(step);
            }
        }
        victims.iter().try_for_each(|process| process.start())?;
        let settle = async |run: &mut Run| match step {
            Edit::Boot(_) => run.rest().await,
            _ => run.settle().await,
        };
        rig.sandbox.guard(async { Ok(join_all(runs.iter_mut().map(&settle)).await) }).await?;
    }
    let verdicts = try_join_all(runs.into_iter().map(|run| run.verdict(Some(LAUNCHES)))).await?;
    Ok(verdicts.into_iter().zip(crashes).collect())
}
