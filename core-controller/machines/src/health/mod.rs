//! The MachineHealthCheck controller: finds unhealthy Machines, and asks their owners to replace
//! them. It deletes nothing itself.

mod backoff;
mod external;
mod plan;
pub(crate) mod repair;
mod verdict;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use poolwright_api::{Machine, MachineHealthCheck, keys};
use poolwright_engine::{
    Cache, Cached, Engine, Error, Index, Key, Next, Pass, Reason, Reconciler,
    conditions::Finding,
    meta,
    removal::{Claimant, NodeLookup},
};

use self::plan::{Change, Observed, Plan};
use crate::{
    bulk,
    owner::{self, ClusterView},
    referenced::template::Template,
    replicas,
    report::{self, Conditioned},
    selector,
};

const ALLOWED: &str = "RemediationAllowed";
const SUCCEEDED: &str = "HealthCheckSucceeded";
pub(crate) const EXTERNALLY_REMEDIATED: &str = "ExternallyRemediated";

pub(crate) struct Controller(pub Engine);

/// A health check, and its selector ready for use.
struct Check {
    object: Arc<MachineHealthCheck>,
    selector: Option<Selector>,
}

impl Check {
    fn new(object: Arc<MachineHealthCheck>) -> Self {
        Self { selector: selector::parse(&object.spec.selector), object }
    }

    /// Those of a Cluster, by name.
    fn all(engine: &Engine, pass: &Pass, cluster: &Key) -> impl Iterator<Item = Self> + use<> {
        engine.checks.list(pass, Index::Cluster(cluster.clone())).into_iter().map(Self::new)
    }

    fn covers(&self, machine: &Machine) -> bool {
        machine.spec.cluster_name == self.object.spec.cluster_name
            && self.selector.as_ref().is_some_and(|selector| selector.matches(machine.labels()))
            && !machine.annotations().contains_key(keys::SKIP_REMEDIATION_ANNOTATION)
            && !meta::is_paused(machine)
    }
}

/// Whether a Machine still carries the bad verdict of a check that no longer covers it.
pub(crate) fn has_stale_verdict(engine: &Engine, pass: &Pass, machine: &Machine) -> bool {
    machine.condition(SUCCEEDED).is_some_and(|it| it.status != "True" && !repair::is_verdict(it))
        && !Check::all(engine, pass, &Key::beside(machine, &machine.spec.cluster_name))
            .any(|check| check.covers(machine))
}

impl Reconciler for Controller {
    type Object = MachineHealthCheck;
    type Memory = ();

    /// A pass looks at every Machine and Node that the check covers.
    const GAP: Duration = Duration::from_secs(1);

    async fn reconcile(
        &self,
        pass: &Pass,
        mut check: Arc<MachineHealthCheck>,
        (): &mut (),
    ) -> Result<Next, Error> {
        let engine = &self.0;
        let cluster_key = Key::beside(&*check, &check.spec.cluster_name);
        let cluster = ClusterView::get(engine, pass, &cluster_key);
        if owner::is_paused(&*check, cluster.as_ref()) {
            return report::pause(&engine.checks, &check).await;
        }
        let now = Timestamp::now();
        let template = external::template(engine, pass, &check).await;
        let seen = Observed {
            template_fault: template.as_ref().and_then(|template| template.fault(ALLOWED)),
            ..self.observe(pass, &check, &cluster_key, cluster.as_ref()).await
        };
        let plan = plan::plan(&seen, now);

        let mut acted = self.act(&mut check, cluster.as_ref(), &plan, now).await;
        if let (Ok(()), Some(template)) = (&acted, &template) {
            acted = external::sync(engine, pass, template, &plan, now).await;
        }
        let failure = report::failure(acted)?;
        let described = engine
            .checks
            .update_status(&check, |it| describe(it, &plan, failure.as_ref(), now))
            .await?;
        if plan.allowed.reason == Reason::TooManyUnhealthy && !check.is_not(ALLOWED) {
            engine.warn(&engine.checks, &described, "RemediationRestricted", plan.allowed.message);
        }
        let retry = template.as_ref().map_or(Next::OnChange, Template::retry);
        failure.map_or(Ok(report::wake_at(plan.look_again, now).or(retry)), Err)
    }
}

impl Controller {
    async fn observe(
        &self,
        pass: &Pass,
        check: &Arc<MachineHealthCheck>,
        cluster_key: &Key,
        cluster: Option<&ClusterView>,
    ) -> Observed {
        let (engine, own) = (&self.0, Check::new(check.clone()));
        let connection = engine.workload(pass, cluster_key).await;
        let blind = |reason, message| Finding::new(ALLOWED, false, reason).saying(message);
        let joinable_since = match (owner::missing_cluster(&cluster_key.name, cluster), &connection)
        {
            (Some(missing), _) => Err(report::renamed(ALLOWED, &missing)),
            (None, Err(cause)) => Err(blind(Reason::ClusterUnreachable, cause.to_string())),
            (None, Ok(_)) => cluster.and_then(|cluster| cluster.joinable_since).ok_or_else(|| {
                let message = format!("Cluster {} cannot take Nodes yet", cluster_key.name);
                blind(Reason::WaitingForCluster, message)
            }),
        };
        let in_cluster =
            Index::label(&cluster_key.namespace, keys::CLUSTER_NAME_LABEL, &cluster_key.name);
        let with_node = |machine: Arc<Machine>| {
            let (claimant, id) = (Claimant::Machine(&machine), machine.spec.provider_id.as_deref());
            let node = NodeLookup::of(engine, pass, &connection, claimant, id);
            (machine, node)
        };
        let machines = engine
            .machines
            .list(pass, in_cluster)
            .into_iter()
            .filter(|machine| own.covers(machine));
        let is_peer = |other: &Check| {
            other.object.metadata.name != check.metadata.name && !meta::is_paused(&*other.object)
        };
        let peers = Check::all(engine, pass, cluster_key).filter(is_peer).collect();
        let machines = machines.map(with_node).collect();
        Observed { machines, own, peers, joinable_since, template_fault: None }
    }

    async fn act(
        &self,
        check: &mut Arc<MachineHealthCheck>,
        cluster: Option<&ClusterView>,
        plan: &Plan,
        now: Timestamp,
    ) -> Result<(), Error> {
        let engine = &self.0;
        // The record comes first, so that no crash can make a replacement go uncounted.
        let complete = |check: &mut MachineHealthCheck| {
            owner::join_cluster(check, &check.spec.cluster_name.clone(), cluster);
            plan.history.store(check);
        };
        *check = engine.checks.update(check, complete).await?;
        mark(engine, &engine.checks, check, &plan.changes, now).await
    }
}

/// Writes verdicts on Machines, and tells `subject` of each Machine that is to be replaced.
async fn mark<K: Cached>(
    engine: &Engine,
    cache: &Cache<K>,
    subject: &K,
    changes: &[Change],
    now: Timestamp,
) -> Result<(), Error> {
    let write = async |change: &Change| {
        let Change { machine, verdict, remediate } = change;
        engine.machines.update_status(machine, |machine| change.apply(machine, now)).await?;
        if let Some(verdict) = verdict
            && *remediate
            && !replicas::needs_remediation(machine)
        {
            let name = machine.name_any();
            let note = format!("Machine {name} is to be replaced: {}", verdict.message);
            engine.warn(cache, subject, "MachineUnhealthy", note);
        }
        Ok(())
    };
    bulk::write(changes.iter().map(write)).await
}

fn describe(check: &mut MachineHealthCheck, plan: &Plan, failure: Option<&Error>, now: Timestamp) {
    let parts = report::Outcome::Acted(failure).ready_parts(Some(plan.allowed.clone()));
    let (ready, ignored) = (report::summary("Ready", &parts), report::fields_ignored(&[]));
    check.record(
        [ready, plan.allowed.clone(), plan.backing_off.clone(), ignored, Finding::paused(false)],
        now,
    );
    let status = check.status.get_or_insert_default();
    status.targets.clone_from(&plan.targets);
    status.expected_machines = Some(replicas::count(&plan.targets));
    status.current_healthy = Some(plan.healthy);
    status.remediations_allowed = Some(plan.headroom);
    check.finish_status(&[(ALLOWED, ALLOWED)]);
}
