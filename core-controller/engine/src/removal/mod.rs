//! The one way in which a Node leaves its cluster.
//!
//! Machines, pools without Machines, the bridge and infrastructure mode all use it. The caller
//! describes a [`NodeRemoval`], [`next_step`] decides, and a [`Remover`] takes the step. Only the
//! end of the instance is the caller's own work.

mod drain;
mod lookup;
mod noticed;
mod permission;
mod reason;
mod steps;
mod vacate;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{ResourceExt, runtime::events::EventType};
use poolwright_api::keys;
use poolwright_runtime::{
    metrics::register,
    prometheus_client::metrics::{counter::Counter, family::Family},
};

use self::vacate::Closed;
pub use self::{
    drain::{
        HELD_BY_BUDGET,
        census::Census,
        pause,
        workloads::{Moved, Recovery, StuckPod, Tenants},
    },
    lookup::{Claimant, NodeLookup},
    permission::Permission,
    reason::RemovalReason,
    steps::{InstanceState, Limit, NodeRemoval, NodeState, Step, next_step},
    vacate::Vacancy,
};
use crate::{
    Cache, Cached, Connection, Engine, Error, Key, Node, Pass, Progress, Workload, meta,
    notice::Notice, policy::Limits,
};

/// How long core tries by default to delete a Node. That is a few probes of a slow cluster.
pub const NODE_DELETION_TIMEOUT: Duration = Duration::from_secs(60);
/// Tells a Node's readers why it goes, and tells core that it has said so.
const REASON_ANNOTATION: &str = "poolwright.dev/removal-reason";

static REMOVALS: LazyLock<Family<[(&str, String); 1], Counter>> = LazyLock::new(|| {
    register(
        "poolwright_node_removals",
        "Nodes whose removal has begun, by reason",
        Family::default(),
    )
});

impl Engine {
    /// Says that core has given up deleting the Node of `object`.
    pub fn leave_node<K: Cached>(
        &self,
        cache: &Cache<K>,
        object: &K,
        provider_id: &str,
        cause: &str,
    ) {
        let note = format!("the Node is left behind; delete it by hand: {cause}");
        // A namespace that is being deleted takes no Events.
        tracing::warn!(provider_id, "{note}");
        self.warn(cache, object, "NodeNotDeleted", note);
    }
}

/// Takes the steps of one Node's removal.
pub struct Remover<'a> {
    /// The engine.
    pub engine: &'a Engine,
    /// The pass that is woken when a step can go on.
    pub pass: &'a Pass,
    /// The workload cluster.
    pub connection: &'a Connection,
    /// The Node.
    pub node: &'a NodeLookup,
    /// Why it goes.
    pub reason: RemovalReason,
    /// The object whose annotations can skip the drain.
    pub claimant: Claimant<'a>,
}

impl Remover<'_> {
    /// Takes the steps that come before `end` until one has to wait. Returns that step and its words.
    pub async fn advance_to(
        &self,
        end: Step,
        mut removal: NodeRemoval,
        now: Timestamp,
    ) -> Result<Option<(Step, String)>, Error> {
        while let Some(step) = next_step(&removal, now).filter(|step| *step < end) {
            match self.take(step).await {
                Ok(Progress::Done) => removal.finished = Some(step),
                Ok(Progress::Waiting(message)) => return Ok(Some((step, message))),
                // A refusal can last, so it is shown, and the step's timeout runs.
                Err(error) if matches!(error.status(), Some(400..=403 | 422)) => {
                    return Ok(Some((step, error.to_string())));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Takes one step. Those that end the instance and its bootstrap config are left to the caller.
    pub async fn take(&self, step: Step) -> Result<Progress, Error> {
        match (step, self.connection, self.node) {
            (Step::PreDrainHooks, ..) if self.has_no_time_for_hooks() => Ok(Progress::Done),
            (Step::PreDrainHooks, ..) => Ok(self.hooks(keys::PRE_DRAIN_HOOK_PREFIX)),
            (Step::PreTerminateHooks, ..) => Ok(self.hooks(keys::PRE_TERMINATE_HOOK_PREFIX)),
            (Step::Drain, Err(cause), _) => Ok(Progress::Waiting(format!(
                "cannot reach the Node to drain it: {cause}. Mend that or, if the cluster is gone for \
                 good, annotate {} with {}",
                self.claimant_name(),
                keys::EXCLUDE_NODE_DRAINING_ANNOTATION
            ))),
            (Step::Volumes | Step::DeleteNode, Err(cause), _) => {
                Ok(Progress::Waiting(format!("cannot reach the Node: {cause}")))
            }
            (Step::Drain, _, NodeLookup::Claimed(rival)) => Ok(Progress::Waiting(format!(
                "cannot drain the Node, since its annotations give it to {rival}; delete that, or \
                 remove the Node's annotation {}",
                keys::NODE_CLUSTER_NAMESPACE_ANNOTATION
            ))),
            (Step::Drain, Ok(workload), NodeLookup::Found(node)) => {
                self.drain(workload, &*self.cordon(workload, node).await?).await
            }
            (Step::Volumes, Ok(workload), NodeLookup::Found(node)) => {
                drain::volumes(workload, self.pass, node).await
            }
            (Step::DeleteNode, Ok(workload), NodeLookup::Found(node)) => {
                let node = latest(workload, node);
                workload.nodes.delete(&node).await?;
                if !meta::is_deleting(&*node) {
                    self.announce(&node);
                }
                Ok(Progress::Done)
            }
            _ => Ok(Progress::Done),
        }
    }

    async fn drain(&self, workload: &Workload, node: &Node) -> Result<Progress, Error> {
        let (engine, (cluster, labels)) = (self.engine, self.claimant.place());
        let limits = self.limits();
        // Where the whole Cluster goes, a successor has nowhere to run.
        let is_teardown = engine.clusters.peek(&cluster).is_none_or(|it| meta::is_deleting(&*it));
        let surges = limits.surges_single_replicas && node.ready_since().is_some() && !is_teardown;
        let drain = drain::Drain {
            workload,
            node,
            rules: drain::Rules::read(engine, self.pass, workload, &cluster, &labels).await?,
            // A rollout halts after one such timeout, and then takes the Pod back.
            surge_patience: surges.then_some(limits.workload_timeout * 2),
            load_balancer_delay: limits.load_balancer_delay,
            deadline: self.notice().and_then(|notice| notice.deadline),
            now: Timestamp::now(),
        };
        drain.advance().await
    }

    fn notice(&self) -> Option<Notice> {
        let listed = match self.claimant {
            Claimant::Machine(machine) => Notice::of_machine(machine),
            Claimant::Infrastructure(object) => Notice::of_infrastructure(object),
            Claimant::Pool(_) => None,
        };
        Notice::most_pressing(listed, self.node.node().map(|node| &**node), Timestamp::now())
    }

    fn has_no_time_for_hooks(&self) -> bool {
        self.notice().is_some_and(|it| it.is_within(noticed::HOOKS_LAST_UNTIL, Timestamp::now()))
    }

    /// The policies go by the labels of the pool or deployment, and else by the claimant's own.
    fn limits(&self) -> Limits {
        let (engine, group, (cluster, own)) = (self.engine, self.group(), self.claimant.place());
        let key = Key::new(&cluster.namespace, group.name.as_deref().unwrap_or_default());
        let labels = match group.kind.as_deref() {
            Some("MachinePool") => engine.pools.peek(&key).map(|it| it.labels().clone()),
            Some("MachineDeployment") => {
                engine.deployments.peek(&key).map(|it| it.labels().clone())
            }
            _ => None,
        };
        engine.limits(self.pass, &cluster, &labels.unwrap_or(own))
    }

    /// Keeps new Pods and load balancers' traffic away from the Node.
    pub async fn cordon(&self, workload: &Workload, node: &Arc<Node>) -> Result<Arc<Node>, Error> {
        self.cordon_with(workload, node, |_| ()).await
    }

    /// The same, after an edit that goes into the same write.
    async fn cordon_with(
        &self,
        workload: &Workload,
        node: &Arc<Node>,
        first: impl FnOnce(&mut Node),
    ) -> Result<Arc<Node>, Error> {
        let edit = |node: &mut Node| {
            first(node);
            if self.reason == RemovalReason::CloudNotice
                && !node.annotations().contains_key(REASON_ANNOTATION)
            {
                Closed::note(node);
            }
            drain::cordon(node, Timestamp::now());
            let reason = || format!("{:?}", self.reason);
            node.annotations_mut().entry(REASON_ANNOTATION.to_owned()).or_insert_with(reason);
        };
        let node = latest(workload, node);
        let cordoned = workload.nodes.update(&node, edit).await?;
        self.announce(&node);
        Ok(cordoned)
    }

    fn hooks(&self, prefix: &str) -> Progress {
        let Claimant::Machine(machine) = self.claimant else { return Progress::Done };
        let held: Vec<_> =
            machine.annotations().keys().filter(|key| key.starts_with(prefix)).collect();
        match held.is_empty() {
            true => Progress::Done,
            false => Progress::Waiting(format!(
                "waiting for {} to be removed",
                meta::list("annotation", held)
            )),
        }
    }

    /// Gives one log line, one Event and one count for a Node, when it is first cordoned or deleted.
    fn announce(&self, node: &Node) {
        if node.annotations().contains_key(REASON_ANNOTATION) {
            return;
        }
        let (name, reason, group) = (node.name_any(), format!("{:?}", self.reason), self.group());
        tracing::info!(
            node = name,
            reason,
            kind = group.kind,
            group = group.name,
            "removing a Node"
        );
        REMOVALS.get_or_create(&[("reason", reason.clone())]).inc();
        let note = format!("Removing Node {name}: {reason}");
        self.engine.publish(group, EventType::Normal, "RemovingNode", note);
    }

    /// The pool, deployment or set that the Node belongs to, or else the claimant itself.
    fn group(&self) -> ObjectReference {
        let engine = self.engine;
        match self.claimant {
            Claimant::Pool(pool) => engine.pools.reference(pool),
            Claimant::Machine(machine) => {
                self.group_of(machine).unwrap_or_else(|| engine.machines.reference(machine))
            }
            Claimant::Infrastructure(object) => {
                self.group_of(object).unwrap_or_else(|| ObjectReference {
                    api_version: object.types.as_ref().map(|types| types.api_version.clone()),
                    kind: object.types.as_ref().map(|types| types.kind.clone()),
                    namespace: object.namespace(),
                    name: Some(object.name_any()),
                    uid: object.uid(),
                    ..ObjectReference::default()
                })
            }
        }
    }

    fn group_of<K: kube::Resource>(&self, object: &K) -> Option<ObjectReference> {
        let owner = |kind| Some(Key::beside(object, &meta::owner(object, kind)?.name));
        let label = |key| Some(Key::beside(object, object.labels().get(key)?));
        let engine = self.engine;
        let pool = || engine.pools.peek(&owner("MachinePool").or(label(keys::POOL_NAME_LABEL))?);
        let deployment = || engine.deployments.peek(&label(keys::DEPLOYMENT_NAME_LABEL)?);
        let set = || engine.sets.peek(&owner("MachineSet")?);
        (pool().map(|pool| engine.pools.reference(&pool)))
            .or_else(|| deployment().map(|it| engine.deployments.reference(&it)))
            .or_else(|| set().map(|set| engine.sets.reference(&set)))
    }

    fn claimant_name(&self) -> String {
        match self.claimant {
            Claimant::Machine(_) => "the Machine".to_owned(),
            Claimant::Pool(_) => "the MachinePool's spec.template".to_owned(),
            Claimant::Infrastructure(_) => "this object".to_owned(),
        }
    }
}

/// An earlier step of the same pass may have cordoned the Node since it was looked up.
pub(crate) fn latest(workload: &Workload, node: &Arc<Node>) -> Arc<Node> {
    let cached = workload.nodes.peek(&Key::of(&**node));
    cached.filter(|cached| cached.uid() == node.uid()).unwrap_or_else(|| node.clone())
}
