//! The Machine controller: ties a bootstrap config, an infrastructure object and a Node together.

mod deletion;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Machine, keys};
use poolwright_engine::{
    Cascade, Connection, Engine, Error, Key, Next, Pass, Reconciler,
    contract::is_launching,
    deletion::Rules,
    meta,
    removal::{Claimant, NodeLookup, RemovalReason, Step},
};

use crate::{
    health,
    node_marks::Marks,
    owner::{self, ClusterView},
    referenced::{Parts, Referenced, contract},
    replicas::failure_message,
    report::{self, Conditioned},
    up_to_date::{self, UpToDate},
};

/// A Machine that starts or ends passes through several short waits. Within this long, they are
/// not worth a status each.
const PACE: Duration = Duration::from_secs(3);

pub(crate) struct Controller(pub Engine);

/// All that a pass knows beyond the Machine itself.
struct Observed {
    cluster: Option<ClusterView>,
    bootstrap: Option<Referenced>,
    infrastructure: Referenced,
    node: NodeLookup,
    /// `None` for a Machine of no pool or set.
    up_to_date: Option<UpToDate>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// Since when the status of a Machine that is starting has been held back.
    held_since: Option<Timestamp>,
    /// When it was first seen to be deleted and to wait for its pool.
    deleted_at: Option<Timestamp>,
    /// The step of its deletion that waits, and since when.
    waiting: Option<(Step, Timestamp)>,
    /// Why its Node goes, as judged when the removal began.
    reason: Option<RemovalReason>,
}

impl Reconciler for Controller {
    type Object = Machine;
    type Memory = Memory;

    fn deletion_rules(&self, machine: &Machine) -> Rules {
        let is_confirmed = machine.is("Deleting") || machine.spec.provider_id.is_none();
        Rules { records_cascade: false, is_confirmed }
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        mut machine: Arc<Machine>,
        memory: &mut Memory,
    ) -> Result<Next, Error> {
        let engine = &self.0;
        let cluster_key = Key::beside(&*machine, &machine.spec.cluster_name);
        let cluster = ClusterView::get(engine, pass, &cluster_key);
        if owner::is_paused(&*machine, cluster.as_ref()) {
            return report::pause(&engine.machines, &machine).await;
        }
        if Cascade::of(&*machine) == Cascade::Orphan {
            return engine.orphan(&engine.machines, &machine).await;
        }
        let connection = engine.workload(pass, &cluster_key).await;
        let seen = self.observe(pass, &machine, cluster, &connection).await?;
        let infrastructure = seen.infrastructure.object().filter(|_| seen.infrastructure.is_own());
        let noticed = engine
            .heed_notice(pass, &mut machine, infrastructure, (&connection, &seen.node))
            .await?;
        if meta::is_deleting(&*machine) {
            // The Node goes last, when only this leads to it. After the release, its absence tells
            // the bridge that nobody has drained the Node.
            if !poolwright_engine::contract::is_released(&machine) {
                machine =
                    engine.machines.update(&machine, |it| copy_provider_id(it, &seen)).await?;
            }
            let deletion =
                deletion::Deletion { engine, pass, seen: &seen, connection: &connection };
            return Ok(deletion.advance(machine, memory).await?.or(noticed));
        }

        let failure = report::failure(self.act(&mut machine, &seen, &connection).await)?;
        let now = Timestamp::now();
        let due = *memory.held_since.get_or_insert(now) + PACE;
        if status::is_starting(&machine, &seen) && failure.is_none() && now < due {
            return Ok(report::wake_at(Some(due), now));
        }
        let unchecked = health::has_stale_verdict(engine, pass, &machine);
        let describe = |machine: &mut Machine| {
            if unchecked {
                machine.remove_condition("HealthCheckSucceeded");
                machine.remove_condition("OwnerRemediated");
                machine.remove_condition(health::EXTERNALLY_REMEDIATED);
            }
            status::describe(machine, &seen, failure.as_ref(), now);
        };
        let described = engine.machines.update_status(&machine, describe).await?;
        memory.held_since = None;
        if let Some(message) =
            failure_message(&described).filter(|_| failure_message(&machine).is_none())
        {
            engine.warn(&engine.machines, &described, "Failed", message.to_owned());
        }
        let next = report::wake_at(status::available_at(&described), now);
        failure.map_or(Ok(next.or(seen.retry()).or(noticed)), Err)
    }
}

impl Controller {
    async fn observe(
        &self,
        pass: &Pass,
        machine: &Machine,
        cluster: Option<ClusterView>,
        connection: &Connection,
    ) -> Result<Observed, Error> {
        let (engine, spec) = (&self.0, &machine.spec);
        let bootstrap =
            Referenced::find_optional(engine, pass, machine, spec.bootstrap.config_ref.as_ref())
                .await;
        let mut infrastructure =
            Referenced::find(engine, pass, machine, &spec.infrastructure_ref).await;
        if meta::is_deleting(machine) && !poolwright_engine::contract::is_released(machine) {
            // Its absence would skip the drain.
            infrastructure.confirm(machine).await?;
        }
        let provider_id =
            infrastructure.active().and_then(contract::provider_id).or(spec.provider_id.as_deref());
        // A copy of a Machine has the original's providerID, and no claim to its Node.
        let provider_id = provider_id.filter(|_| infrastructure.is_own());
        let node =
            NodeLookup::of(engine, pass, connection, Claimant::Machine(machine), provider_id);
        let up_to_date = UpToDate::observe(engine, pass, machine, infrastructure.object()).await;
        Ok(Observed { cluster, bootstrap, infrastructure, node, up_to_date })
    }

    async fn act(
        &self,
        machine: &mut Arc<Machine>,
        seen: &Observed,
        connection: &Connection,
    ) -> Result<(), Error> {
        let engine = &self.0;
        // The finalizer comes first: a provider starts once its object has an owner.
        *machine = engine.machines.update(machine, |machine| complete(machine, seen)).await?;
        let owner = owner::as_controller(&**machine);
        // The bridge adds the owner when it says that the instance is up, which saves a write.
        for referenced in seen.referenced().filter(|it| !it.object().is_some_and(is_launching)) {
            referenced.adopt(engine, &owner, &machine.spec.cluster_name).await?;
        }
        if let (Ok(workload), Some(node)) = (connection, seen.node.node()) {
            marks(machine, seen).write(workload, node).await?;
        }
        Ok(())
    }
}

impl Parts for Observed {
    fn referenced(&self) -> impl Iterator<Item = &Referenced> {
        self.bootstrap.iter().chain([&self.infrastructure])
    }
}

impl Observed {
    fn is_instance_gone(&self) -> bool {
        self.infrastructure.object().is_some_and(poolwright_engine::contract::is_instance_gone)
    }
}

/// Fills in the parts of a Machine's metadata and spec that are ours to set.
fn complete(machine: &mut Machine, seen: &Observed) {
    meta::add_finalizer(machine, keys::MACHINE_FINALIZER);
    owner::join_cluster(machine, &machine.spec.cluster_name.clone(), seen.cluster.as_ref());
    copy_provider_id(machine, seen);
    let in_pool = owner::controller_name(machine, "MachinePool").is_some();
    let spec = &mut machine.spec;
    if spec.bootstrap.data_secret_name.is_none() {
        let config = seen.bootstrap.as_ref().and_then(Referenced::active);
        spec.bootstrap.data_secret_name =
            config.and_then(contract::data_secret_name).map(str::to_owned);
    }
    let kubelet = seen.node.node().and_then(|node| node.kubelet_version());
    if let Some(version) = kubelet.filter(|version| in_pool && up_to_date::is_version(version)) {
        spec.version = Some(version.to_owned());
    }
}

fn copy_provider_id(machine: &mut Machine, seen: &Observed) {
    if let Some(id) = seen.infrastructure.active().and_then(contract::provider_id) {
        machine.spec.provider_id = Some(id.to_owned());
    }
}

fn marks<'a>(machine: &'a Machine, seen: &Observed) -> Marks<'a> {
    let infrastructure = seen.infrastructure.object();
    Marks {
        cluster: Key::beside(machine, &machine.spec.cluster_name),
        machine: machine.metadata.name.as_deref(),
        owner: owner::controller_of(machine),
        labels: machine.labels(),
        annotations: machine.annotations(),
        taints: &machine.spec.taints,
        interruptible: infrastructure
            .is_some_and(|object| object.data["status"]["interruptible"] == true),
        outdated: matches!(seen.up_to_date, Some(UpToDate::Outdated(_))),
    }
}
