//! Puts a deployment's template on trial, and plans its sets within what that allows.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{MachineDeployment, RolloutStrategyType, keys};
use poolwright_engine::{
    Connection, Engine, Error, Key, Next, Pass, Reason,
    conditions::Finding,
    rollout::{Group, Journal, LaunchSettings, Trial, TrialMemory},
    size::Budget,
    skew,
};

use super::sets::{self, Action, Revision, Steering};
use crate::replicas::{has_joined, to_size};

/// What has come of one pass over the trial.
#[derive(Default)]
pub(super) struct Outcome {
    pub actions: Vec<Action>,
    /// The RollingOut condition, if the trial or the version holds the rollout up.
    pub held_up: Option<Finding>,
    pub next: Next,
}

pub(super) async fn run(
    engine: &Engine,
    pass: &Pass,
    deployment: &mut Arc<MachineDeployment>,
    revisions: &[Revision],
    memory: &mut TrialMemory,
    now: Timestamp,
) -> Result<Outcome, Error> {
    let (spec, journal) = (&deployment.spec, Journal::of(&**deployment));
    let (id, current) = (sets::hash(deployment, now), sets::current(deployment, revisions, now));
    let is_old = |index: usize| Some(index) != current;
    let has_old =
        revisions.iter().enumerate().any(|(index, it)| is_old(index) && !it.machines.is_empty());
    if !has_old && journal.is_at_rest(&id) {
        let actions = sets::plan(deployment, revisions, &Steering::default(), now).actions;
        return Ok(Outcome { actions, ..Outcome::default() });
    }

    let cluster = Key::beside(&**deployment, &spec.cluster_name);
    let connection = engine.workload(pass, &cluster).await;
    let obstacle = version_obstacle(pass, deployment, revisions, &connection).filter(|_| has_old);
    let is_paused = spec.paused == Some(true);
    let replaces = spec.rollout.strategy.type_ != Some(RolloutStrategyType::OnDelete);
    let mut group = Group {
        uid: deployment.uid().unwrap_or_default(),
        revision: (!is_paused && obstacle.is_none())
            .then(|| (id.clone(), LaunchSettings::of(&spec.template.spec))),
        members: Vec::new(),
        leaving: 0,
        budget: Budget::of(deployment),
        is_paused,
    };
    for (index, Revision { set, machines }) in revisions.iter().enumerate() {
        let staying = machines.iter().filter(|machine| !sets::is_leaving(machine));
        group.members.extend(
            staying.map(|it| engine.member(pass, &connection, it, !(is_old(index) && replaces))),
        );
        group.leaving +=
            machines.len().saturating_sub(set.spec.replicas.map_or(usize::MAX, to_size));
    }

    let limits = engine.limits(pass, &cluster, deployment.labels());
    let mut trial = Trial::new((engine, pass), connection, limits, journal, memory, now);
    let sick = group.members.iter().filter(|member| member.symptom.is_some());
    let mut steering = Steering {
        permit: trial.review(&group).await?,
        is_halted: obstacle.is_some()
            || (has_old && trial.journal.id() == id && trial.journal.halt().is_some()),
        turns: group.members.iter().map(|it| (it.id.clone(), trial.turn(it))).collect(),
        sick: sick.map(|member| member.id.clone()).collect(),
        ..Steering::default()
    };
    let members = HashMap::<_, _>::from_iter(group.members.iter().map(|it| (&it.id, it)));
    let picked = sets::plan(deployment, revisions, &steering, now).judged;
    let picked = picked.iter().filter_map(|(name, care)| Some((*members.get(name)?, *care)));
    let mut cleared = Vec::new();
    for member in trial.clear(picked.collect()).await? {
        cleared.extend(member.machine.clone());
        steering.cleared.insert(member.id.clone());
    }
    let actions = sets::plan(deployment, revisions, &steering, now).actions;

    *deployment = engine.deployments.update(deployment, |it| trial.journal.write_to(it)).await?;
    // The mark makes the set pick this very Machine.
    for machine in &cleared {
        let mark = |it: &mut poolwright_api::Machine| {
            drop(
                it.annotations_mut()
                    .insert(keys::DELETE_MACHINE_ANNOTATION.to_owned(), "vacated".to_owned()),
            )
        };
        engine.machines.update(machine, mark).await?;
    }
    Ok(Outcome { actions, held_up: obstacle.or(trial.finding()), next: trial.next })
}

/// Why no Machine may be made at the template's version, if none has run it yet.
fn version_obstacle(
    pass: &Pass,
    deployment: &MachineDeployment,
    revisions: &[Revision],
    connection: &Connection,
) -> Option<Finding> {
    let version = &deployment.spec.template.spec.version;
    let mut same = revisions.iter().filter(|it| it.set.spec.template.spec.version == *version);
    let has_run_it = same.any(|it| it.machines.iter().any(|machine| has_joined(machine)));
    let (reason, message) = match connection {
        _ if has_run_it => return None,
        Ok(workload) => (
            Reason::VersionSkew,
            skew::fault(
                version.as_deref(),
                &workload.version.get(pass),
                false,
                deployment.annotations(),
            )?,
        ),
        Err(_) if revisions.iter().all(|it| it.set.spec.template.spec.version == *version) => {
            return None;
        }
        Err(cause) => (
            Reason::WaitingForNodes,
            format!("the new version waits until the control plane's is known: {cause}"),
        ),
    };
    Some(Finding::new("RollingOut", true, reason).saying(message))
}
