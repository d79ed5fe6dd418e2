//! Puts the templates of upstream's MachineDeployments on trial.
//!
//! Upstream's core picks and deletes the old Machines. Our hook holds each until the trial clears it,
//! and while it is held upstream's budget lets the rollout go no further.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Machine, MachineDeployment, RolloutStrategyType, keys};
use poolwright_engine::{
    Connection, Engine, Error, Index, Key, Next, Pass, Reason, Reconciler, contract,
    gate::{self, Gate, Health},
    meta, notice,
    rollout::{Gauges, Group, Journal, LaunchSettings, Member, Trial, TrialMemory},
    size::Budget,
};

use super::HOOK;
use crate::digest::digest;

/// On a deleted Machine that the trial has let go.
const CLEARED_ANNOTATION: &str = "poolwright.dev/cleared";

/// Why a deleted Machine waits for the trial of its deployment, if it does.
pub(super) fn awaits_trial(
    engine: &Engine,
    pass: &Pass,
    machine: &Machine,
) -> Option<(Reason, String)> {
    let key = Key::beside(machine, machine.labels().get(keys::DEPLOYMENT_NAME_LABEL)?);
    let deployment =
        engine.deployments.get(pass, &key).filter(|it| is_held(engine, pass, it, machine))?;
    Some(match Journal::of(&*deployment).halt() {
        Some(halt) => (Reason::Stalled, halt.message.clone()),
        None => (
            Reason::WaitingForWorkloads,
            "it goes once its policies allow that, a new node has soaked, and its workloads are ready elsewhere".to_owned(),
        ),
    })
}

fn is_held(
    engine: &Engine,
    pass: &Pass,
    deployment: &MachineDeployment,
    machine: &Machine,
) -> bool {
    let has = |key| machine.annotations().contains_key(key);
    meta::is_deleting(machine)
        && has(HOOK)
        && !has(CLEARED_ANNOTATION)
        && !contract::needs_remediation(machine)
        && !notice::must_go(machine, notice::Urgency::Soon, Timestamp::now())
        && is_judged(engine, deployment)
        && !is_new(engine, pass, deployment, machine)
}

fn is_judged(engine: &Engine, deployment: &MachineDeployment) -> bool {
    let spec = &deployment.spec;
    let reference = &spec.template.spec.infrastructure_ref;
    engine.watches(deployment)
        && !meta::is_deleting(deployment)
        && spec.rollout.strategy.type_ != Some(RolloutStrategyType::OnDelete)
        && engine
            .crd(&Pass::default(), &reference.api_group, &reference.kind)
            .is_some_and(|crd| crd.is_ours())
}

fn is_new(engine: &Engine, pass: &Pass, deployment: &MachineDeployment, machine: &Machine) -> bool {
    let set = meta::owner(machine, "MachineSet").map(|owner| Key::beside(machine, &owner.name));
    let settings = set.and_then(|set| {
        engine.sets.view(pass, &set, |it| LaunchSettings::of(&it.spec.template.spec))
    });
    settings.is_none_or(|it| it == LaunchSettings::of(&deployment.spec.template.spec))
}

pub(crate) struct Deployments(pub(crate) Engine);

impl Reconciler for Deployments {
    type Object = MachineDeployment;
    type Memory = (TrialMemory, Option<Gauges>);
    const GAP: Duration = Duration::from_millis(250);

    async fn reconcile(
        &self,
        pass: &Pass,
        deployment: Arc<MachineDeployment>,
        (memory, gauges): &mut Self::Memory,
    ) -> Result<Next, Error> {
        let (engine, key, spec) = (&self.0, Key::of(&*deployment), &deployment.spec);
        let cluster = Key::beside(&*deployment, &spec.cluster_name);
        // Wakes the pass when the provider's CRDs come.
        engine.crd(
            pass,
            &spec.template.spec.infrastructure_ref.api_group,
            &spec.template.spec.infrastructure_ref.kind,
        );
        if !is_judged(engine, &deployment)
            || meta::is_paused(&*deployment)
            || engine.clusters.view(pass, &cluster, meta::is_cluster_paused) == Some(true)
        {
            return Ok(Next::OnChange);
        }
        let connection = engine.workload(pass, &cluster).await;
        let (group, mut held) = self.group(pass, &deployment, &connection);
        let (limits, journal) =
            (engine.limits(pass, &cluster, deployment.labels()), Journal::of(&*deployment));
        let was_halted = journal.halt().is_some();
        let mut trial = Trial::new(
            (engine, pass),
            connection.clone(),
            limits,
            journal,
            memory,
            Timestamp::now(),
        );
        let permit = trial.review(&group).await?;
        held.sort_by_key(|index| trial.turn(&group.members[*index]));

        let count = |test: fn(&Member) -> bool| group.members.iter().filter(|it| test(it)).count();
        let (old, new) = (count(|it| !it.is_new), count(|it| it.is_new));
        let mut gate = Gate {
            budget: group.budget,
            is_proven: count(|it| it.is_new && it.is_available) > 0,
            available: count(|it| it.is_available),
            permit,
            surplus: gate::surplus(group.budget, old, new),
            ..Gate::default()
        };
        let (mut cleared, mut picked) = (Vec::new(), Vec::new());
        for member in held.iter().map(|index| &group.members[*index]) {
            let Some(machine) = &member.machine else { continue };
            let may_hold_pods = member.is_available
                || (connection.is_err()
                    && !machine.annotations().contains_key(keys::EXCLUDE_NODE_DRAINING_ANNOTATION));
            if may_hold_pods && group.budget.desired > 0 && gate.surplus == 0 {
                let care = gate.take(Health::Available).filter(|_| !group.is_paused);
                picked.extend(care.map(|care| (member, care)));
            } else {
                gate.surplus = gate.surplus.saturating_sub(1);
                gate.available -= usize::from(member.is_available);
                cleared.push(machine);
            }
        }
        cleared.extend(trial.clear(picked).await?.into_iter().filter_map(|it| it.machine.as_ref()));
        engine.deployments.update(&deployment, |it| trial.journal.write_to(it)).await?;
        for machine in cleared {
            let clear = |it: &mut Machine| {
                drop(it.annotations_mut().insert(CLEARED_ANNOTATION.to_owned(), String::new()))
            };
            engine.machines.update(machine, clear).await?;
        }

        if let Some(halt) = trial.journal.halt().filter(|_| !was_halted) {
            engine.warn(&engine.deployments, &deployment, "RolloutStalled", halt.message.clone());
        }
        let counts = [
            group.budget.desired,
            old + new + group.leaving,
            count(|it| it.is_available),
            old,
            group.leaving,
        ];
        gauges
            .get_or_insert_with(|| Gauges::new(engine.deployments.kind(), key))
            .set(counts, trial.journal.halt().is_some());
        Ok(trial.next)
    }
}

impl Deployments {
    /// The group, in which held Machines still count, and their places in it.
    fn group(
        &self,
        pass: &Pass,
        deployment: &MachineDeployment,
        connection: &Connection,
    ) -> (Group, Vec<usize>) {
        let (engine, key) = (&self.0, Key::of(deployment));
        let settings = LaunchSettings::of(&deployment.spec.template.spec);
        let revision = Some((digest(&settings), settings));
        let mut group = Group {
            uid: deployment.uid().unwrap_or_default(),
            revision,
            members: Vec::new(),
            leaving: 0,
            budget: Budget::of(deployment),
            is_paused: deployment.spec.paused == Some(true),
        };
        let mut held = Vec::new();
        let machines = Index::label(
            &key.namespace,
            keys::DEPLOYMENT_NAME_LABEL,
            &keys::label_value(&key.name),
        );
        for machine in engine.machines.list(pass, machines) {
            let mut member = engine.member(
                pass,
                connection,
                &machine,
                is_new(engine, pass, deployment, &machine),
            );
            member.is_pickable = is_held(engine, pass, deployment, &machine);
            if member.is_pickable {
                // A deleted Machine stops calling itself available while its Node still serves.
                member.is_available =
                    member.node.as_ref().is_some_and(|node| node.ready_since().is_some());
                held.push(group.members.len());
            } else if meta::is_deleting(&*machine) {
                group.leaving += 1;
                continue;
            }
            group.members.push(member);
        }
        (group, held)
    }
}
