//! Deleting a Machine: the steps of its Node's removal, each reported in its Deleting condition.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use poolwright_api::{Machine, keys};
use poolwright_engine::{
    Connection, Engine, Error, Key, Next, Pass, Progress, Reason,
    conditions::Finding,
    contract, meta,
    removal::{
        self, Claimant, InstanceState, Limit, NodeLookup, NodeRemoval, Permission, RemovalReason,
        Remover, Step, Vacancy,
    },
};

use super::{Memory, Observed, PACE, status};
use crate::{
    referenced::{Lookup, Parts, Referenced},
    replicas,
    report::{self, Conditioned, Outcome},
};

/// Even an empty Node is drained for this long. A wait that ends within it gets no status of its own.
const MOMENT: Duration = Duration::from_secs(1);

/// One pass over a Machine that is being deleted.
pub(super) struct Deletion<'a> {
    pub engine: &'a Engine,
    pub pass: &'a Pass,
    pub seen: &'a Observed,
    pub connection: &'a Connection,
}

impl Deletion<'_> {
    /// Takes steps until one has to wait, or the Machine is gone.
    pub async fn advance(
        &self,
        mut machine: Arc<Machine>,
        memory: &mut Memory,
    ) -> Result<Next, Error> {
        if !meta::has_finalizer(&*machine, keys::MACHINE_FINALIZER) {
            return Ok(Next::OnChange);
        }
        let (now, infrastructure) = (Timestamp::now(), &self.seen.infrastructure);
        let (reason, message) = match (self.permission(&machine).await?, &infrastructure.lookup) {
            // Its pool has most likely deleted it, and is about to let it drain.
            (Permission::WaitForPool(_), _)
                if now < *memory.deleted_at.get_or_insert(now) + MOMENT =>
            {
                return Ok(Next::After(MOMENT));
            }
            (Permission::WaitForPool(message), _) => (Reason::WaitingForPoolBudget, message),
            (Permission::HostsPoolwright(message), _) => (Reason::HostsPoolwright, message),
            // Without its infrastructure object, nobody knows whether the Machine may go.
            (Permission::Granted, Lookup::Unreadable(cause))
                if !contract::is_released(&machine) =>
            {
                (Reason::InfrastructureUnreadable, cause.clone())
            }
            (Permission::Granted, _) => return self.remove_node(machine, memory, now).await,
            (Permission::Retain, _) => {
                if let (Ok(workload), Some(node)) = (self.connection, self.seen.node.node()) {
                    Vacancy::undo(workload, node).await?;
                }
                for referenced in self.seen.referenced() {
                    referenced.delete().await?;
                }
                return self.remove_finalizer(&machine).await;
            }
        };
        self.store(&mut machine, None, reason, &message, now).await?;
        Ok(self.seen.retry())
    }

    async fn permission(&self, machine: &Machine) -> Result<Permission, Error> {
        if contract::is_released(machine) {
            return Ok(Permission::Granted);
        }
        let node = self.connection.as_deref().ok().zip(self.seen.node.node().map(|node| &**node));
        let infrastructure = self.seen.infrastructure.object();
        self.engine.removal_permission(self.pass, machine, infrastructure, node).await
    }

    async fn remove_node(
        &self,
        mut machine: Arc<Machine>,
        memory: &mut Memory,
        now: Timestamp,
    ) -> Result<Next, Error> {
        let Self { engine, pass, seen, connection } = *self;
        if let Some((Step::Drain, since)) = memory.waiting
            && now < since + MOMENT
        {
            return Ok(report::wake_at(Some(since + MOMENT), now));
        }
        let (deleted, mut removal) = (machine.clone(), self.removal(&machine));
        let judge = || RemovalReason::of_machine(engine, &deleted, seen.infrastructure.object());
        let (reason, claimant) =
            (*memory.reason.get_or_insert_with(judge), Claimant::Machine(&deleted));
        let remover = Remover { engine, pass, connection, node: &seen.node, reason, claimant };
        while let Some(step) = removal::next_step(&removal, now) {
            let outcome = match step {
                Step::EndInstance => self.end_instance(&mut machine, &remover, removal, now).await,
                Step::DeleteBootstrap => Referenced::delete_optional(seen.bootstrap.as_ref()).await,
                _ => remover.take(step).await,
            };
            removal.finished = Some(step);
            let Some((message, failure)) = report::obstacle(outcome)? else { continue };
            let waited = memory.waiting.filter(|(held, _)| *held == step);
            let since = waited.map_or_else(Timestamp::now, |(_, at)| at);
            memory.waiting = Some((step, since));
            if step == Step::Drain && failure.is_none() && waited.is_none() {
                return Ok(Next::After(MOMENT));
            }
            let began = step.began(&machine).unwrap_or(since);
            if step == Step::EndInstance && failure.is_none() && now < began + PACE {
                return Ok(report::wake_at(Some(began + PACE), now));
            }
            if step == Step::DeleteNode && node_deletion_limit(&machine, began).has_timed_out(now) {
                let provider_id = machine.spec.provider_id.as_deref().unwrap_or_default();
                engine.leave_node(&engine.machines, &machine, provider_id, &message);
                continue;
            }
            self.store(&mut machine, Some(step), step.reason(), &message, now).await?;
            let next = match step {
                Step::Drain | Step::Volumes | Step::DeleteNode => {
                    Next::After(removal::pause(report::since(began, now)))
                }
                _ => self.seen.retry(),
            };
            return failure.map_or(Ok(next), Err);
        }
        self.confirm_no_node(&machine).await?;
        self.remove_finalizer(&machine).await
    }

    fn removal(&self, machine: &Machine) -> NodeRemoval {
        let seen = self.seen;
        let instance = match (seen.is_instance_gone(), seen.infrastructure.is_gone()) {
            (true, _) => InstanceState::Gone,
            (false, true) => InstanceState::Unknown,
            (false, false) => InstanceState::Running,
        };
        let is_cluster_deleting = seen.cluster.as_ref().is_some_and(|cluster| cluster.deleting);
        let mut removal =
            NodeRemoval::of_machine(machine, seen.node.state(), instance, is_cluster_deleting);
        removal.finished = contract::is_released(machine).then_some(Step::PreTerminateHooks);
        // The drain's timeout runs from when a rollout began to vacate the Node.
        let vacated = seen.node.node().and_then(|node| Vacancy::of(node)?.moved);
        removal.drain.began = vacated.map(|moved| moved.since).or(removal.drain.began);
        removal
    }

    async fn end_instance(
        &self,
        machine: &mut Arc<Machine>,
        remover: &Remover<'_>,
        removal: NodeRemoval,
        now: Timestamp,
    ) -> Result<Progress, Error> {
        let infrastructure = &self.seen.infrastructure;
        let Progress::Waiting(message) = infrastructure.deletion() else {
            return Ok(Progress::Done);
        };
        if !contract::is_released(machine) {
            self.confirm_no_node(machine).await?;
            // The bridge ends no instance before it has read this reason.
            let step = Step::EndInstance;
            self.store(machine, Some(step), step.reason(), &message, now).await?;
            self.announce_release(machine, removal, now);
        }
        let progress = infrastructure.delete().await?;
        if let (Ok(workload), Some(node)) = (self.connection, self.seen.node.node())
            && !removal.drain.is_excluded
        {
            // An instance that was still booting may join just before it ends.
            remover.cordon(workload, node).await?;
        }
        Ok(progress)
    }

    /// A Node that has just joined may be missing from the cache. Asking costs a list of all Nodes,
    /// so it is done only before a step that cannot be taken back.
    async fn confirm_no_node(&self, machine: &Machine) -> Result<(), Error> {
        let id = machine.spec.provider_id.as_ref().filter(|_| self.seen.infrastructure.is_own());
        if let (Ok(workload), NodeLookup::Absent, Some(id)) = (self.connection, &self.seen.node, id)
            && !replicas::has_joined(machine)
            && workload.confirmed_node(self.pass, id).await?.is_some()
        {
            return Err(Error::Stale { kind: self.engine.machines.kind(), key: Key::of(machine) });
        }
        Ok(())
    }

    fn announce_release(&self, machine: &Machine, removal: NodeRemoval, now: Timestamp) {
        let Self { engine, seen, .. } = self;
        let deleting = format!("deleting {}", seen.infrastructure.reference);
        let limits = [(Step::Drain, removal.drain), (Step::Volumes, removal.volumes)];
        match limits.into_iter().find(|(_, limit)| limit.has_timed_out(now)) {
            Some((step, _)) => {
                let note = format!("{deleting}: the timeout of {} has passed", step.reason());
                engine.warn(&engine.machines, machine, "DeletionTimeout", note);
            }
            None => engine.tell(&engine.machines, machine, "DeletingInstance", deleting),
        }
    }

    /// `step` is `None` while the removal may not begin.
    async fn store(
        &self,
        machine: &mut Arc<Machine>,
        step: Option<Step>,
        reason: Reason,
        message: &str,
        now: Timestamp,
    ) -> Result<(), Error> {
        let outcome = Outcome::Deleting(reason, message);
        let describe = |machine: &mut Machine| describe(machine, self.seen, step, outcome, now);
        *machine = self.engine.machines.update_status(machine, describe).await?;
        Ok(())
    }

    async fn remove_finalizer(&self, machine: &Machine) -> Result<Next, Error> {
        self.engine.machines.set_finalizer(machine, keys::MACHINE_FINALIZER, false).await?;
        Ok(Next::OnChange)
    }
}

fn node_deletion_limit(machine: &Machine, began: Timestamp) -> Limit {
    let seconds = machine.spec.deletion.node_deletion_timeout_seconds;
    let timeout_seconds = seconds.or(removal::NODE_DELETION_TIMEOUT.as_secs().try_into().ok());
    Limit { is_excluded: false, began: Some(began), timeout_seconds }
}

fn describe(
    machine: &mut Machine,
    seen: &Observed,
    step: Option<Step>,
    outcome: Outcome,
    now: Timestamp,
) {
    // From the release on, the parts fall away one by one, and none of that is worth a write.
    if step < Some(Step::EndInstance) {
        status::describe_parts(machine, seen, now);
    }
    let times = &mut machine.status.get_or_insert_default().deletion;
    if let Some(began) = step.and_then(|step| step.start_time(times)) {
        began.get_or_insert(Time(now));
    }
    if replicas::needs_remediation(machine) {
        let finding = Finding::new("OwnerRemediated", false, Reason::MachineDeleting);
        machine.record([finding.saying("its owner has deleted it")], now);
    }
    status::conclude(machine, &outcome.ready_parts(None), outcome, now);
}
