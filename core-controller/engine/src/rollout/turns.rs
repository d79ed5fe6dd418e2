//! Whether the removal of a node that nobody forces out may start now, and which nodes to try first.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Group, Member, Trial, peers::CLAIM_ANNOTATION};
use crate::{
    Error, Node, Reason, Workload,
    gate::Turn,
    removal::{self, Tenants, Vacancy},
};

/// On a Node that was passed over, with the time from which it has been.
const DEFERRED_ANNOTATION: &str = "poolwright.dev/deferred-since";
/// Pods are not watched, so a Node with one that asks to stay is looked at again after this long.
const RECHECK: Duration = Duration::from_secs(10);

impl Trial<'_> {
    /// When a member goes among its like. It is known only after the review.
    pub fn turn(&self, member: &Member) -> Turn {
        let Some(node) = member.node.as_deref() else { return Turn::Ordinary };
        if Vacancy::of(node).is_some() || node.annotations().contains_key(CLAIM_ANNOTATION) {
            Turn::Begun
        } else if self.recent_refusal(member).is_some() {
            Turn::Refused
        } else if deferred_since(node).is_some() {
            Turn::Deferred
        } else if self
            .journal
            .superseded_since()
            .is_some_and(|since| member.created.as_second() >= since.as_second())
        {
            Turn::Unproven
        } else {
            Turn::Ordinary
        }
    }

    fn recent_refusal(&self, member: &Member) -> Option<&(Timestamp, String)> {
        self.memory.refusals.get(&member.id).filter(|(at, _)| self.now < *at + RECHECK)
    }

    /// Asks the windows, the Node's Pods and the shared budgets. Returns what is on the Node.
    pub(super) async fn may_start(
        &mut self,
        workload: &Workload,
        member: &Member,
        node: &Arc<Node>,
    ) -> Result<Option<Tenants>, Error> {
        if self.closed.is_some() {
            return Ok(None);
        }
        if let Some((at, message)) = self.recent_refusal(member).cloned() {
            self.wake_at(at + RECHECK);
            self.waiting.get_or_insert((Reason::PodsAskToStay, message));
            return Ok(None);
        }
        let tenants = Tenants::of(workload, node, self.now).await?;
        let obstacle = match self.lets_stay(workload, member, node, &tenants).await? {
            Some(message) => Some((Reason::PodsAskToStay, message)),
            None => {
                self.claim(workload, node).await?.map(|message| (Reason::WaitingForTurn, message))
            }
        };
        let may_start = obstacle.is_none();
        self.waiting = self.waiting.take().or(obstacle);
        Ok(may_start.then_some(tenants))
    }

    /// Defers a Node that is asked for, until its time is up. Returns the words for that.
    async fn lets_stay(
        &mut self,
        workload: &Workload,
        member: &Member,
        node: &Arc<Node>,
        tenants: &Tenants,
    ) -> Result<Option<String>, Error> {
        let until = deferred_since(node).unwrap_or(self.now) + self.limits.do_not_disrupt_timeout;
        let Some(who) = tenants.asking_to_stay.as_ref().filter(|_| self.now < until) else {
            return Ok(None);
        };
        defer(workload, node, self.now).await?;
        let message = format!(
            "Node {} waits for {who}, which asks not to be disrupted, until {until:.0} at the latest",
            node.name_any()
        );
        self.memory.refusals.insert(member.id.clone(), (self.now, message.clone()));
        // Another node may be next.
        self.wake_at(self.now);
        Ok(Some(message))
    }

    /// Takes the marks off Nodes that are no longer due, and gives back claims that cannot be used.
    pub(super) async fn tidy_turns(
        &mut self,
        workload: &Workload,
        group: &Group,
    ) -> Result<(), Error> {
        self.memory.refusals.retain(|_, (at, _)| self.now < *at + RECHECK);
        let stands_still =
            group.is_paused || self.closed.is_some() || self.journal.halt().is_some();
        for member in &group.members {
            let Some(node) = member.node.as_ref().map(|node| removal::latest(workload, node))
            else {
                continue;
            };
            let is_wanted = !member.is_due && group.revision.is_some();
            let is_stale = |key: &str| match key {
                CLAIM_ANNOTATION => is_wanted || stands_still,
                DEFERRED_ANNOTATION => is_wanted,
                _ => false,
            };
            if node.annotations().keys().any(|key| is_stale(key)) {
                workload
                    .nodes
                    .update(&node, |node| node.annotations_mut().retain(|key, _| !is_stale(key)))
                    .await?;
            }
        }
        Ok(())
    }
}

/// Whether a trial has left a mark on a Node, which a later one has to take off.
pub fn is_marked(node: &Node) -> bool {
    [CLAIM_ANNOTATION, DEFERRED_ANNOTATION].iter().any(|key| node.annotations().contains_key(*key))
        || Vacancy::of(node).is_some()
}

fn deferred_since(node: &Node) -> Option<Timestamp> {
    node.annotations().get(DEFERRED_ANNOTATION)?.parse().ok()
}

/// Has the other nodes go before this one.
pub(super) async fn defer(
    workload: &Workload,
    node: &Arc<Node>,
    now: Timestamp,
) -> Result<(), Error> {
    let edit = |node: &mut Node| {
        node.annotations_mut().entry(DEFERRED_ANNOTATION.to_owned()).or_insert(now.to_string());
        node.annotations_mut().remove(CLAIM_ANNOTATION);
    };
    workload.nodes.update(&removal::latest(workload, node), edit).await.map(drop)
}
