//! Puts the templates of upstream's MachineDeployments on trial.
//!
//! Upstream's core picks and deletes the old Machines. Our hook holds each until the trial clears it,
//! and while it is held upstream's budget lets the rollout go no further.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Machine, MachineDeployment, RolloutStrategyType, keys};
use poolwright_engine::{
    Connection, Engine, Error, Index, Key, Next, Pass, Reason, Reconciler, contract, meta, notice,
    rollout::{Gauges, Group, Journal, LaunchSettings, Member, Trial, TrialMemory},
    size::Budget,
};

use super::{
    HOOK,
    held::{self, Picks},
};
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
        let group = self.group(pass, &deployment, &connection);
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
        let mut held = Vec::from_iter(group.members.iter().filter(|it| it.is_pickable));
        held.sort_by_key(|member| trial.turn(member));

        let Picks { spare: mut cleared, working } =
            held::pick(&group, &held, permit, connection.is_ok());
        cleared.extend(trial.clear(working).await?);
        engine.deployments.update(&deployment, |it| trial.journal.write_to(it)).await?;
        for machine in cleared.iter().filter_map(|it| it.machine.as_ref()) {
            let clear = |it: &mut Machine| {
                drop(it.annotations_mut().insert(CLEARED_ANNOTATION.to_owned(), String::new()))
            };
            engine.machines.update(machine, clear).await?;
        }
        let may_launch = !group.is_paused && !permit.is_closed && trial.journal.halt().is_none();
        if may_launch && connection.is_ok() && held::wants_room(&group) {
            // What has just been cleared makes room too.
            let in_the_way = held::in_the_way(&group).filter(|_| cleared.is_empty());
            self.make_room(pass, &deployment, in_the_way).await?;
        }

        if let Some(halt) = trial.journal.halt().filter(|_| !was_halted) {
            engine.warn(&engine.deployments, &deployment, "RolloutStalled", halt.message.clone());
        }
        let count = |test: fn(&Member) -> bool| group.members.iter().filter(|it| test(it)).count();
        let counts = [
            group.budget.desired,
            group.members.len() + group.leaving,
            count(|it| it.is_available),
            count(|it| !it.is_new),
            group.leaving,
        ];
        gauges
            .get_or_insert_with(|| Gauges::new(engine.deployments.kind(), key))
            .set(counts, trial.journal.halt().is_some());
        Ok(trial.next)
    }
}

impl Deployments {
    /// Scales the old sets down to their live Machines, less the one that is in the way. What a set
    /// asks for counts towards the surge, and it would replace a Machine that was only deleted.
    async fn make_room(
        &self,
        pass: &Pass,
        deployment: &MachineDeployment,
        in_the_way: Option<&Member>,
    ) -> Result<(), Error> {
        let (engine, settings) = (&self.0, LaunchSettings::of(&deployment.spec.template.spec));
        for set in engine.sets.list(pass, Index::Owner(deployment.uid().unwrap_or_default())) {
            let mut machines =
                engine.machines.list(pass, Index::Owner(set.uid().unwrap_or_default()));
            let counted = set.status.as_ref().and_then(|it| it.replicas);
            // Upstream's core would delete a Machine that it knows and we do not.
            if LaunchSettings::of(&set.spec.template.spec) == settings
                || counted != i32::try_from(machines.len()).ok()
            {
                continue;
            }
            machines.retain(|it| !meta::is_deleting(&**it));
            let victim =
                machines.iter().find(|it| in_the_way.is_some_and(|m| m.id == it.name_any()));
            let Ok(replicas) = i32::try_from(machines.len() - usize::from(victim.is_some())) else {
                continue;
            };
            if Some(replicas) >= set.spec.replicas {
                continue;
            }
            if let Some(victim) = victim {
                let mark = |it: &mut Machine| {
                    let key = keys::DELETE_MACHINE_ANNOTATION.to_owned();
                    it.annotations_mut().insert(key, "outdated".to_owned());
                };
                engine.machines.update(victim, mark).await?;
            }
            engine.sets.update(&set, |it| it.spec.replicas = Some(replicas)).await?;
            let note = format!(
                "Scaled the outdated MachineSet {} to {replicas}, to make room for new Machines",
                set.name_any()
            );
            engine.tell(&engine.deployments, deployment, "MadeRoom", note);
        }
        Ok(())
    }

    /// The group, in which held Machines still count. Only they can be picked.
    fn group(&self, pass: &Pass, deployment: &MachineDeployment, connection: &Connection) -> Group {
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
            } else if meta::is_deleting(&*machine) {
                group.leaving += 1;
                continue;
            }
            group.members.push(member);
        }
        group
    }
}
