//! Whether a deleted Machine's Node may be taken away, and when.

mod own_pods;

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::Machine;

use crate::{Engine, Error, Key, Mode, Node, Pass, Workload, contract, meta};

/// The reason of a Machine's Deleting condition while its pool cannot spare it.
pub const WAITING_FOR_POOL: &str = "WaitingForPoolBudget";

/// Its reason while Poolwright's own Pods need its Node.
pub const HOSTS_POOLWRIGHT: &str = "HostsPoolwright";

/// The answer for one deleted Machine. No timeout overrides a wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leave {
    /// Drain the Node and end the instance.
    Granted,
    /// Only the objects go. The Node and the instance stay as they are.
    Retain,
    /// Its pool cannot spare it yet.
    WaitForPool(String),
    /// Poolwright itself runs on its Node.
    HostsPoolwright(String),
}

impl Engine {
    /// Whether a Machine's instance may end. Upstream's core says so also when it has not drained.
    pub fn is_released(&self, machine: &Machine) -> bool {
        let departure = machine.annotations().get(contract::DEPARTURE_ANNOTATION);
        contract::is_released(machine)
            && (self.settings.mode == Mode::Standalone
                || departure.is_some_and(|text| text == contract::DRAINED))
    }

    /// Decides for a Machine that is being deleted and has not been released.
    pub async fn leave(
        &self,
        pass: &Pass,
        machine: &Machine,
        infrastructure: Option<&DynamicObject>,
        node: Option<(&Workload, &Node)>,
    ) -> Result<Leave, Error> {
        let Some(infrastructure) =
            infrastructure.filter(|object| !contract::is_instance_gone(object))
        else {
            return Ok(Leave::Granted);
        };
        if contract::is_retained(infrastructure) {
            return Ok(Leave::Retain);
        }
        if let Some((retained, going)) = self.pool_of(pass, machine, infrastructure).await? {
            let owner =
                meta::owner(machine, "MachinePool").map(|owner| Key::beside(machine, &owner.name));
            let owner_going = owner
                .is_some_and(|key| self.pools.view(pass, &key, meta::is_deleting) != Some(false));
            if retained && (going || owner_going) {
                return Ok(Leave::Retain);
            }
            if !contract::may_drain(infrastructure) {
                let message = "its pool drains it once enough other nodes are available; see the pool's RollingOut condition";
                return Ok(Leave::WaitForPool(message.to_owned()));
            }
        }
        let Some((workload, node)) = node else { return Ok(Leave::Granted) };
        Ok(self
            .why_it_stays(pass, machine, workload, node)
            .await?
            .map_or(Leave::Granted, Leave::HostsPoolwright))
    }

    /// Whether the pool of one of the bridge's members is retained, and whether it is being deleted.
    async fn pool_of(
        &self,
        pass: &Pass,
        machine: &Machine,
        member: &DynamicObject,
    ) -> Result<Option<(bool, bool)>, Error> {
        let Some((kind, key)) = contract::pool_of_member(member) else { return Ok(None) };
        let group = &machine.spec.infrastructure_ref.api_group;
        let pools =
            self.objects(pass, group, kind, &machine.namespace().unwrap_or_default()).await?;
        Ok(pools.and_then(|pools| {
            pools.view(pass, &key, |pool| (contract::is_retained(pool), meta::is_deleting(pool)))
        }))
    }
}
