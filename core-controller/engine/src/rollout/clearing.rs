//! Whether the old nodes that a plan has picked may go, and the start of their vacating.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use poolwright_api::{Machine, keys};

use super::{
    Member, Trial,
    vacating::{DRAINS_AT_ONCE, REST},
};
use crate::{
    Error, Key, Node, Reason, Workload,
    gate::Care,
    removal::{self, Census, Moved, NodeLookup, Tenants},
};

/// A member that has its turn, and whose workloads have yet to be counted.
struct Start<'m> {
    member: &'m Member,
    machine: &'m Arc<Machine>,
    node: Arc<Node>,
    care: Care,
    tenants: Tenants,
}

impl Trial<'_> {
    /// Returns those that may go now. Of the others, as many as may have begun to be vacated.
    pub async fn clear<'m>(
        &mut self,
        picked: Vec<(&'m Member, Care)>,
    ) -> Result<Vec<&'m Member>, Error> {
        let Ok(workload) = self.connection.clone() else {
            return Ok(picked.into_iter().map(|(member, _)| member).collect());
        };
        let (mut cleared, mut starts) = (Vec::new(), Vec::new());
        for (member, care) in picked {
            let (Some(machine), Some(node), true) =
                (&member.machine, &member.node, care != Care::None)
            else {
                cleared.push(member);
                continue;
            };
            if self.moved_by(member).is_some() {
                let is_done =
                    self.memory.checks.progress.get(&member.id).is_some_and(Option::is_none);
                cleared.extend((care == Care::Ask || is_done).then_some(member));
            } else if self.has_room(care, starts.len())
                && let Some(tenants) = self.may_start(&workload, member, node).await?
            {
                let node = removal::latest(&workload, node);
                match care {
                    Care::Ask => cleared.push(member),
                    _ => starts.push(Start { member, machine, node, care, tenants }),
                }
            }
        }
        if !starts.is_empty() {
            cleared.extend(self.start(&workload, starts).await?);
        }
        Ok(cleared)
    }

    /// Whether one more may start, after so many in this pass.
    fn has_room(&mut self, care: Care, started: usize) -> bool {
        let rested_at = self.memory.censuses.rested_at(REST);
        if care != Care::Ask && self.now < rested_at {
            self.wake_at(rested_at);
            return false;
        }
        let is_first =
            started == 0 && self.memory.checks.progress.is_empty() && self.journal.moved.is_none();
        is_first || !self.permit.is_canary
    }

    /// Counts their workloads in one census. Returns those that go without being vacated.
    async fn start<'m>(
        &mut self,
        workload: &Workload,
        starts: Vec<Start<'m>>,
    ) -> Result<Vec<&'m Member>, Error> {
        let workloads = starts.iter().flat_map(|it| &it.tenants.workloads);
        let census = Census::of(workloads, &self.new_nodes, self.now).take(workload);
        let census = self.memory.censuses.time(census).await?;
        self.memory.checks.due = self.now;
        self.wake_at(self.now);

        let (mut cleared, mut to_vacate) = (Vec::new(), Vec::new());
        for start in &starts {
            let moved = Moved::count(&start.tenants, &census);
            if moved.is_short {
                self.follow(moved);
            } else if start.care == Care::Vacate
                && self.may_vacate(start.machine, &start.node).await?
            {
                let message = format!("draining Node {}", start.node.name_any());
                let waiting = Some((Reason::WaitingForDrain, message));
                self.memory.checks.progress.insert(start.member.id.clone(), waiting);
                to_vacate.push((start, moved));
            } else {
                self.follow(moved);
                cleared.push(start.member);
            }
        }
        let cordons = Vec::from_iter(
            to_vacate.into_iter().map(|(start, moved)| self.vacate(workload, start, moved)),
        );
        stream::iter(cordons).buffer_unordered(DRAINS_AT_ONCE).try_collect::<()>().await?;
        Ok(cleared)
    }

    async fn vacate(
        &self,
        workload: &Workload,
        start: &Start<'_>,
        moved: Moved,
    ) -> Result<(), Error> {
        let lookup = NodeLookup::Found(start.node.clone());
        let remover = self.remover(start.machine, &lookup);
        remover.vacate(workload, &start.node, self.journal.id(), moved).await
    }

    /// Holds the rollout until these workloads are whole.
    fn follow(&mut self, moved: Moved) {
        match &mut self.journal.moved {
            Some(earlier) => earlier.add(moved),
            None if moved.is_empty() && !self.permit.is_canary => {}
            none => *none = Some(moved),
        }
    }

    /// Hooks, the exclusion and the guard of Poolwright's own Pods act only on a deleted Machine.
    async fn may_vacate(&self, machine: &Machine, node: &Node) -> Result<bool, Error> {
        let bars = |(key, by): (&String, &String)| {
            key == keys::EXCLUDE_NODE_DRAINING_ANNOTATION
                || (key.starts_with(keys::PRE_DRAIN_HOOK_PREFIX)
                    && by != keys::MANAGED_BY_POOLWRIGHT)
        };
        let own = self
            .engine
            .own_nodes(self.pass, &Key::beside(machine, &machine.spec.cluster_name))
            .await?;
        Ok(!machine.annotations().iter().any(bars) && !own.contains(&node.name_any()))
    }
}
