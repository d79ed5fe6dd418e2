//! Under upstream's core: does for the Machines of our kinds what that core leaves out.
//!
//! Each gets a pre-drain hook, which holds upstream back until the Machine may go.

mod deleted;
mod deployments;
mod held;
mod live;
mod pools;

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::Machine;
use poolwright_engine::{
    Cascade, Connection, Engine, Error, Key, Next, Pass, Reconciler, contract,
    deletion::Rules,
    meta,
    removal::{Claimant, NodeLookup},
};

pub(crate) use self::{deployments::Deployments, pools::Pools};
use crate::{registry::Origin, request::ClusterView};

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/poolwright";

pub(crate) struct Machines(pub(crate) Engine);

/// One pass over one Machine.
struct MachinePass<'a> {
    engine: &'a Engine,
    pass: &'a Pass,
    machine: Arc<Machine>,
    infrastructure: Option<Arc<DynamicObject>>,
    cluster: Option<ClusterView>,
    now: Timestamp,
}

impl Reconciler for Machines {
    type Object = Machine;
    type Memory = ();

    /// A hook must be lifted even when its kind has been uninstalled.
    fn wants(&self, engine: &Engine, machine: &Machine) -> bool {
        let reference = &machine.spec.infrastructure_ref;
        let crd = || engine.crd(&Pass::default(), &reference.api_group, &reference.kind);
        machine.annotations().contains_key(HOOK)
            || crd().is_some_and(|it| Origin::of(&it).is_some())
    }

    /// The hook is lifted only once a deletion has been found to be real.
    fn deletion_rules(&self, machine: &Machine) -> Rules {
        let is_held = machine.annotations().contains_key(HOOK);
        Rules {
            records_cascade: false,
            is_confirmed: !is_held || machine.spec.provider_id.is_none(),
        }
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        machine: Arc<Machine>,
        (): &mut (),
    ) -> Result<Next, Error> {
        let (engine, reference) = (&self.0, &machine.spec.infrastructure_ref);
        let key = Key::beside(&*machine, &reference.name);
        let objects =
            engine.objects(pass, &reference.api_group, &reference.kind, &key.namespace).await?;
        let infrastructure = objects.as_ref().and_then(|objects| objects.get(pass, &key));
        let cluster = Key::beside(&*machine, &machine.spec.cluster_name);
        let cluster = engine.clusters.view(pass, &cluster, ClusterView::of);

        // Upstream does not give a pool's Machines the label of their shard.
        let in_shard = infrastructure.as_deref().is_none_or(|object| engine.watches(object));
        if !in_shard || meta::is_paused(&*machine) || cluster.as_ref().is_some_and(|it| it.paused) {
            return Ok(Next::OnChange);
        }
        let infrastructure = match (infrastructure, objects) {
            // Much follows from its absence, so a lagging watch is not believed.
            (None, Some(objects)) if !engine.is_released(&machine) => objects.refresh(&key).await?,
            (found, _) => found,
        };
        // Upstream would drain the original's Node for a deleted copy of a Machine, and end its instance.
        let owner = infrastructure.as_deref().and_then(|it| meta::owner(it, "Machine"));
        let is_copy = owner.is_some_and(|owner| owner.name != machine.name_any());
        if Cascade::of(&*machine) == Cascade::Orphan || (is_copy && meta::is_deleting(&*machine)) {
            return engine.orphan(&engine.machines, &machine).await;
        }
        let mut visit =
            MachinePass { engine, pass, machine, infrastructure, cluster, now: Timestamp::now() };
        let is_deleting = meta::is_deleting(&*visit.machine);
        if !is_deleting {
            visit.prepare().await?;
        }
        // The hook is in place by now, so a deletion for a notice gets our drain and its deadline.
        let noticed = if is_copy { Next::OnChange } else { visit.heed_notice().await? };
        Ok(if is_deleting { visit.hold_or_release().await?.or(noticed) } else { noticed })
    }
}

impl MachinePass<'_> {
    async fn connect(&self) -> Connection {
        let cluster = Key::beside(&*self.machine, &self.machine.spec.cluster_name);
        self.engine.workload(self.pass, &cluster).await
    }

    fn provider_id(&self) -> Option<&str> {
        let id =
            self.infrastructure.as_deref().map(contract::provider_id).filter(|id| !id.is_empty());
        id.or(self.machine.spec.provider_id.as_deref())
    }

    fn find_node(&self, connection: &Connection) -> NodeLookup {
        let claimant = Claimant::Machine(&self.machine);
        NodeLookup::of(self.engine, self.pass, connection, claimant, self.provider_id())
    }

    async fn heed_notice(&mut self) -> Result<Next, Error> {
        if self.provider_id().is_none() || self.engine.is_released(&self.machine) {
            return Ok(Next::OnChange);
        }
        let connection = self.connect().await;
        let (node, infrastructure) = (self.find_node(&connection), self.infrastructure.as_deref());
        self.engine
            .heed_notice(self.pass, &mut self.machine, infrastructure, (&connection, &node))
            .await
    }

    async fn edit(&mut self, edit: impl FnOnce(&mut Machine)) -> Result<(), Error> {
        self.machine = self.engine.machines.update(&self.machine, edit).await?;
        Ok(())
    }
}
