//! Draining the old nodes that are being vacated, watching the workloads that they give up, and taking that back.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::Machine;

use super::{Group, Halt, Member, Stage, Trial, blame, turns};
use crate::{
    Error, Progress, Reason, Workload,
    gate::Turn,
    removal::{
        self, Census, Claimant, InstanceState, Moved, NodeLookup, NodeRemoval, Recovery,
        RemovalReason, Remover, Step, StuckPod, Vacancy,
    },
};

pub(super) const DRAINS_AT_ONCE: usize = 16;
const MOST_STUCK_PODS: usize = 100;
/// A workload that is short of Pods and makes none for this long has been scaled in.
const SETTLING: Duration = Duration::from_secs(5);
/// The workloads of the first old node have to stay whole for this share of the soak.
const CANARY_SHARE: u32 = 10;
/// A drain that a disruption budget blocks gives way after this share of the workload timeout.
const BLOCKED_SHARE: u32 = 5;
/// After a census that took some time, the next waits so many times as long, or as [`IDLE_REST`] says.
pub(super) const REST: u32 = 2;
const IDLE_REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// The key of the workloads in the journal, beside the ids of members.
const FOLLOWED: &str = "";

/// Pods are not watched, so they are listed now and then, and the findings kept in between.
#[derive(Default)]
pub(super) struct Checks {
    pub(super) due: Timestamp,
    /// What each member that is being vacated waits for, if anything.
    pub(super) progress: HashMap<String, Option<(Reason, String)>>,
    /// Since when its drain has been over with no Pod waiting.
    calm_since: HashMap<String, Timestamp>,
}

/// When the last census ended, and how long it took. It lists whole namespaces, so it is spaced out.
#[derive(Default)]
pub(super) struct Censuses(Timestamp, Duration);

impl Censuses {
    pub(super) async fn time<T>(&mut self, census: impl Future<Output = T>) -> T {
        let started = std::time::Instant::now();
        let outcome = census.await;
        *self = Self(Timestamp::now(), started.elapsed());
        outcome
    }

    /// When it has rested so many times as long as it took.
    pub(super) fn rested_at(&self, times: u32) -> Timestamp {
        self.0 + (self.1 * times).min(LONGEST_REST)
    }
}

impl Trial<'_> {
    /// Gives back the Nodes that no rollout needs any more, and clears up after a halt.
    pub(super) async fn tidy_nodes(
        &mut self,
        workload: &Workload,
        group: &Group,
    ) -> Result<(), Error> {
        let (halt, revision) = (self.journal.halt(), self.journal.id());
        for member in &group.members {
            let Some(node) = &member.node else { continue };
            let has_failed = halt.is_some_and(|halt| halt.failed.contains(&member.id));
            let is_wanted = group.revision.is_some() && member.is_new;
            match Vacancy::of(node) {
                None if has_failed => Vacancy::set_aside(workload, node, revision).await?,
                // A node that has failed stays aside until it is replaced, or gets another chance.
                Some(it) if it.moved.is_none() && (halt.is_some() || !is_wanted) => {}
                Some(it)
                    if halt.is_some()
                        || group.is_paused
                        || is_wanted
                        || it.revision != revision =>
                {
                    Vacancy::undo(workload, node).await?;
                    if let Some(machine) = &member.machine {
                        let note =
                            format!("Node {} is uncordoned, and takes Pods again", node.name_any());
                        self.engine.tell(&self.engine.machines, machine, "NodeReturned", note);
                    }
                }
                _ => {}
            }
        }
        if let Stage::Halted(halt) = &mut self.journal.stage
            && !halt.stuck.is_empty()
        {
            for pod in std::mem::take(&mut halt.stuck) {
                if !pod.evict(workload).await {
                    halt.stuck.push(pod);
                }
            }
            self.wake_at(self.now + SETTLING);
        }
        Ok(())
    }

    pub(super) async fn judge_workloads(
        &mut self,
        workload: &Workload,
        group: &Group,
    ) -> Result<(), Error> {
        let vacating = group.members.iter().filter_map(|it| Some((it, self.moved_by(it)?)));
        let vacating: Vec<_> = vacating.filter(|(it, _)| !it.is_new && !group.is_paused).collect();
        let followed = self.journal.moved.clone();
        let all = || vacating.iter().map(|(_, moved)| moved).chain(&followed);
        let Some(since) =
            all().map(|moved| moved.since).max().filter(|_| self.journal.halt().is_none())
        else {
            self.memory.checks = Checks::default();
            return Ok(());
        };
        if self.memory.checks.due <= self.now {
            let drains: Vec<_> =
                vacating.iter().map(|(member, moved)| self.drain(member, moved)).collect();
            let drains: Vec<_> =
                stream::iter(drains).buffered(DRAINS_AT_ONCE).try_collect().await?;
            // While all drains are under way a census can only find a failure, which is in no hurry.
            let is_needed = followed.is_some() || drains.contains(&Progress::Done);
            let mut census = None;
            if is_needed || self.memory.censuses.rested_at(IDLE_REST) <= Timestamp::now() {
                let due = Census::of(all().flat_map(Moved::workloads), &self.new_nodes, self.now);
                census = Some(self.memory.censuses.time(due.take(workload)).await?);
            }
            let mut subjects: Vec<_> = vacating
                .iter()
                .zip(drains)
                .map(|((it, moved), drain)| (&*it.id, moved, drain))
                .collect();
            let leaving = (group.leaving > 0).then(|| "old nodes are on their way out".to_owned());
            subjects.extend(followed.iter().map(|moved| {
                (FOLLOWED, moved, leaving.clone().map_or(Progress::Done, Progress::Waiting))
            }));

            let due = self.now + removal::pause(elapsed(since, self.now));
            let mut checks =
                Checks { due: due.max(self.memory.censuses.rested_at(REST)), ..Checks::default() };
            for (id, moved, drain) in subjects {
                let (room_since, timeout) = (room_since(group), self.limits.workload_timeout);
                let recovery = census.as_ref().map(|it| moved.recovery(it, room_since, timeout));
                let earlier = self.memory.checks.progress.get(id).cloned().flatten();
                let earlier = earlier.filter(|(reason, _)| *reason == Reason::WaitingForWorkloads);
                let waiting = match (recovery, drain) {
                    (None, _) if earlier.is_some() => earlier,
                    (Some(Recovery::Failed(cause, stuck)), _) => {
                        self.halt_for_pods(&cause, group, stuck);
                        return Ok(());
                    }
                    (Some(Recovery::Waiting(message)), _) => {
                        Some((Reason::WaitingForWorkloads, message))
                    }
                    (_, Progress::Waiting(message)) => Some((Reason::WaitingForDrain, message)),
                    (recovery, Progress::Done) => {
                        let since = *self.memory.checks.calm_since.get(id).unwrap_or(&self.now);
                        checks.calm_since.insert(id.to_owned(), since);
                        let (span, message) = self.calm_needed(moved, recovery);
                        (self.now < since + span).then_some((Reason::WaitingForWorkloads, message))
                    }
                };
                checks.progress.insert(id.to_owned(), waiting);
            }
            self.memory.checks = checks;
            // A budget may hold a drain just because the Pods that have moved do not come back.
            for (member, moved) in vacating.iter().filter(|_| census.is_some()) {
                self.pass_over_if_blocked(workload, group, member, moved).await?;
            }
        }
        self.take_findings();
        Ok(())
    }

    /// Gives back a Node whose evictions keep being refused, if there is another to try meanwhile.
    async fn pass_over_if_blocked(
        &mut self,
        workload: &Workload,
        group: &Group,
        member: &Member,
        moved: &Moved,
    ) -> Result<(), Error> {
        let (Some(machine), Some(node)) = (&member.machine, &member.node) else { return Ok(()) };
        let is_untried = |it: &Member| {
            it.is_due && it.is_pickable && matches!(self.turn(it), Turn::Unproven | Turn::Ordinary)
        };
        let waiting = self.memory.checks.progress.get(&member.id).cloned().flatten();
        let Some((Reason::WaitingForDrain, message)) = waiting else { return Ok(()) };
        if self.now < moved.since + self.limits.workload_timeout / BLOCKED_SHARE
            || !message.contains(removal::HELD_BY_BUDGET)
            || !group.members.iter().any(is_untried)
        {
            return Ok(());
        }
        turns::defer(workload, node, self.now).await?;
        Vacancy::undo(workload, &removal::latest(workload, node)).await?;
        self.engine.tell(
            &self.engine.machines,
            machine,
            "NodeDeferred",
            format!("other nodes go first: {message}"),
        );
        self.memory.checks.progress.remove(&member.id);
        // The group is out of date now.
        self.permit.holds = true;
        self.wake_at(self.now);
        Ok(())
    }

    /// For how long no Pod of these workloads may wait, and what to say meanwhile.
    fn calm_needed(&self, moved: &Moved, recovery: Option<Recovery>) -> (Duration, String) {
        match recovery {
            Some(Recovery::Smaller(message)) => (SETTLING, message),
            // A Pod with no readiness probe is ready until its first crash.
            _ if self.journal.stage == Stage::Canary && !moved.is_empty() => {
                let message = "the first Pods that have moved must stay ready for a while";
                (self.limits.soak / CANARY_SHARE, message.to_owned())
            }
            _ => (Duration::ZERO, String::new()),
        }
    }

    fn take_findings(&mut self) {
        let progress = &mut self.memory.checks.progress;
        // One node has been replaced well. The soak is still asked for by itself.
        if progress.values().any(Option::is_none) {
            self.journal.stage = Stage::Rolling;
        }
        if progress.get(FOLLOWED).is_some_and(Option::is_none) {
            progress.remove(FOLLOWED);
            self.journal.moved = None;
        }
        self.permit.holds |= self.journal.moved.is_some();
        // The planner says better than this what the nodes that are leaving wait for.
        let told = progress.iter().filter_map(|(id, it)| {
            it.clone().filter(|it| id != FOLLOWED || it.0 != Reason::WaitingForDrain)
        });
        self.waiting = told.max().or(self.waiting.take());
        self.wake_at(self.memory.checks.due);
    }

    fn halt_for_pods(&mut self, cause: &str, group: &Group, mut stuck: Vec<StuckPod>) {
        stuck.retain(|pod| self.new_nodes.contains(&pod.node));
        stuck.truncate(MOST_STUCK_PODS);
        let failed =
            blame(group, |it| stuck.iter().any(|pod| Some(&pod.node) == it.node_name().as_ref()));
        self.halt(cause, Halt { failed, stuck, ..Halt::default() });
    }

    async fn drain(&self, member: &Member, moved: &Moved) -> Result<Progress, Error> {
        let (Some(machine), Some(node)) = (&member.machine, &member.node) else {
            return Ok(Progress::Done);
        };
        let lookup = NodeLookup::Found(node.clone());
        let mut removal =
            NodeRemoval::of_machine(machine, lookup.state(), InstanceState::Running, false);
        (removal.finished, removal.drain.began) = (Some(Step::PreDrainHooks), Some(moved.since));
        let waiting =
            self.remover(machine, &lookup).advance_to(Step::Volumes, removal, self.now).await?;
        Ok(waiting.map_or(Progress::Done, |(_, message)| Progress::Waiting(message)))
    }

    /// The workloads that a member is giving up for the current revision.
    pub(super) fn moved_by(&self, member: &Member) -> Option<Moved> {
        Vacancy::of(member.node.as_deref()?).filter(|it| it.revision == self.journal.id())?.moved
    }

    pub(super) fn remover<'r>(
        &'r self,
        machine: &'r Arc<Machine>,
        node: &'r NodeLookup,
    ) -> Remover<'r> {
        let Self { engine, pass, connection, .. } = self;
        Remover {
            engine,
            pass,
            connection,
            node,
            reason: RemovalReason::Rollout,
            claimant: Claimant::Machine(machine),
        }
    }
}

/// Since when the group has had all the nodes that it should have, if it has.
fn room_since(group: &Group) -> Option<Timestamp> {
    let new = || group.members.iter().filter(|member| member.is_new);
    let has_room = group.members.len() >= group.budget.desired && new().all(|it| it.node.is_some());
    has_room.then(|| new().filter_map(Member::healthy_since).max().unwrap_or(Timestamp::MIN))
}

fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}
