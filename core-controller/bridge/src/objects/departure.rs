//! Checks that an instance's Node has been drained before the instance is ended.

use std::time::Duration;

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::Machine;
use poolwright_engine::{
    Error, Key, Mode, Progress, contract,
    removal::{Claimant, InstanceState, NodeLookup, NodeRemoval, RemovalReason, Remover, Step},
};

use crate::job::Job;

const RECHECK_DRAIN: Duration = Duration::from_secs(2);

/// An instance whose object is being deleted.
pub(crate) struct Departure<'a> {
    pub(crate) job: &'a Job<'a>,
    pub(crate) cluster: &'a Key,
    /// Its member, or else the pool or machine itself.
    pub(crate) object: &'a DynamicObject,
    pub(crate) machine: Option<&'a Machine>,
    /// Empty if it can have no Node.
    pub(crate) provider_id: &'a str,
}

impl Departure<'_> {
    /// Moves the removal along, and returns what it waits for. `None` means that the instance may end.
    pub(crate) async fn advance(&self) -> Result<Option<Wait>, Error> {
        let Job { engine, pass, .. } = *self.job;
        if let Some(machine) = self.machine {
            engine.machines.delete(machine).await?;
            return Ok((!engine.is_released(machine)).then(|| Wait::for_machine(machine)));
        }
        // No Machine has drained the Node, so that is done here.
        let connection = &engine.workload(pass, self.cluster).await;
        if let (Ok(workload), false) = (connection, self.provider_id.is_empty()) {
            workload.confirmed_node(pass, self.provider_id).await?;
        }
        let (claimant, annotations) =
            (Claimant::Infrastructure(self.object), self.job.object.annotations());
        let node = &NodeLookup::of(engine, pass, connection, claimant, Some(self.provider_id));
        let removal =
            NodeRemoval::new(node.state(), InstanceState::Running, annotations, None, |_| None);
        let remover = Remover { engine, pass, connection, node, reason: self.reason(), claimant };
        let waiting = remover.advance_to(Step::EndInstance, removal, self.job.now).await?;
        Ok(waiting.map(|(_, message)| Wait { message, recheck: Some(RECHECK_DRAIN) }))
    }

    /// Whether the Node with its providerID belongs to another's Machine.
    pub(crate) async fn is_claimed(&self) -> bool {
        let Job { engine, pass, .. } = *self.job;
        let (connection, claimant) =
            (engine.workload(pass, self.cluster).await, Claimant::Infrastructure(self.object));
        let node = NodeLookup::of(engine, pass, &connection, claimant, Some(self.provider_id));
        matches!(node, NodeLookup::Claimed(_))
    }

    /// Deletes the Node of an instance that has ended, unless its Machine is sure to. Upstream's core
    /// leaves the Nodes that it has not drained or cannot reach at once, and a Machine without the
    /// providerID cannot find its.
    pub(crate) async fn delete_node(&self) -> Result<Progress, Error> {
        let Job { engine, pass, .. } = *self.job;
        let machine_will = self.machine.is_some_and(|it| it.spec.provider_id.is_some())
            && engine.settings.mode == Mode::Standalone;
        if machine_will || self.provider_id.is_empty() {
            return Ok(Progress::Done);
        }
        let (connection, claimant) =
            (&engine.workload(pass, self.cluster).await, Claimant::Infrastructure(self.object));
        let node = &NodeLookup::of(engine, pass, connection, claimant, Some(self.provider_id));
        let remover = Remover { engine, pass, connection, node, reason: self.reason(), claimant };
        remover.take(Step::DeleteNode).await
    }

    fn reason(&self) -> RemovalReason {
        match self.machine {
            Some(machine) => RemovalReason::of_machine(self.job.engine, machine, Some(self.object)),
            None => RemovalReason::of_infrastructure(self.object).unwrap_or(RemovalReason::Deleted),
        }
    }
}

pub(crate) struct Wait {
    pub(crate) message: String,
    /// Pods are not watched, so a drain of our own is looked at again after this long.
    pub(crate) recheck: Option<Duration>,
}

impl Wait {
    pub(crate) fn for_machine(machine: &Machine) -> Self {
        let detail = contract::deleting(machine)
            .map(|(reason, message)| if message.is_empty() { reason } else { message });
        Self {
            message: format!(
                "Machine {}: {}",
                machine.name_any(),
                detail.unwrap_or("its drain is starting")
            ),
            recheck: None,
        }
    }
}
