//! Repair by default: the health check of the Machines that no MachineHealthCheck covers.
//!
//! It marks a Machine as a MachineHealthCheck would, and its owner replaces it. Upstream's core
//! reads the same marks, so this controller runs in both modes.

mod diagnosis;
mod groups;
mod out_of_service;
mod plan;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Cluster, Machine, keys};
use poolwright_engine::{
    Connection, Engine, Error, Index, Key, Mode, Next, Pass, Reconciler, meta, policy,
    removal::{Claimant, NodeLookup},
};

pub(super) use self::diagnosis::is_verdict;
use self::{
    diagnosis::Instance,
    groups::Groups,
    plan::{FailingSince, Observed, Plan, Subject},
};
use super::{Check, backoff::History};
use crate::report;

/// On a Cluster: the Machines that had failed already when repair first saw it. Their owner may have
/// stopped them on purpose under a release that replaced nothing.
const SPARED_ANNOTATION: &str = "poolwright.dev/failed-before-repair";

pub(crate) struct Controller(pub Engine);

#[derive(Default)]
pub(crate) struct Memory {
    failing_since: FailingSince,
    first_seen: Option<Timestamp>,
}

impl Reconciler for Controller {
    type Object = Cluster;
    type Memory = Memory;

    /// A pass looks at every Machine and Node of the Cluster.
    const GAP: Duration = Duration::from_secs(1);

    /// `--watch-filter` is applied to each pool, deployment and set.
    fn wants(&self, _: &Engine, cluster: &Cluster) -> bool {
        !meta::is_deleting(cluster)
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        cluster: Arc<Cluster>,
        Memory { failing_since, first_seen }: &mut Memory,
    ) -> Result<Next, Error> {
        let (engine, key) = (&self.0, Key::of(&*cluster));
        if meta::is_cluster_paused(&cluster) {
            failing_since.clear();
            return Ok(Next::OnChange);
        }
        let first_seen = *first_seen.get_or_insert_with(Timestamp::now);
        let in_cluster = Index::label(&key.namespace, keys::CLUSTER_NAME_LABEL, &key.name);
        let groups = Groups::list(engine, pass, &in_cluster);
        let machines = engine.machines.list(pass, in_cluster);
        if !machines.iter().any(|machine| self.group_of(pass, &groups, machine).is_some()) {
            return groups.report(engine, &[], Timestamp::now()).await.map(|()| Next::OnChange);
        }

        let connection = engine.workload(pass, &key).await;
        let seen = Observed {
            subjects: self.subjects(pass, &key, &groups, machines, &connection).await?,
            groups: groups.settings(engine, pass, &key),
            unreachable: connection.as_ref().err().map(ToString::to_string),
            spared: spared(&cluster),
            first_seen,
            history: History::of(&*cluster),
            time_to_restart: policy::time_to_restart(engine.settings.poll_interval),
        };
        let now = Timestamp::now();
        let plan = plan::plan(&seen, failing_since, now);
        failing_since.clone_from(&plan.failing_since);

        // The record comes first, so that no crash can make a replacement go uncounted.
        engine.clusters.update(&cluster, |cluster| record(cluster, &plan)).await?;
        let outcomes = [
            out_of_service::write(&connection, &plan.taints).await,
            super::mark(engine, &engine.clusters, &cluster, &plan.changes, now).await,
            groups.report(engine, &plan.held, now).await,
        ];
        outcomes.into_iter().collect::<Result<(), _>>()?;
        Ok(report::wake_at(plan.look_again, now))
    }
}

impl Controller {
    /// The place of the group that a Machine is repaired in. Under upstream's core, the Machines of
    /// other providers are none of our business.
    fn group_of(&self, pass: &Pass, groups: &Groups, machine: &Machine) -> Option<usize> {
        let is_ours = self.0.settings.mode == Mode::Standalone || self.is_bridged(pass, machine);
        groups.place_of(machine).filter(|_| is_ours)
    }

    fn is_bridged(&self, pass: &Pass, machine: &Machine) -> bool {
        let reference = &machine.spec.infrastructure_ref;
        self.0.crd(pass, &reference.api_group, &reference.kind).is_some_and(|crd| crd.is_ours())
    }

    async fn subjects(
        &self,
        pass: &Pass,
        cluster: &Key,
        groups: &Groups,
        machines: Vec<Arc<Machine>>,
        connection: &Connection,
    ) -> Result<Vec<Subject>, Error> {
        let checks: Vec<_> = Check::all(&self.0, pass, cluster).collect();
        let mut subjects = Vec::new();
        for machine in machines {
            let (claimant, id) = (Claimant::Machine(&machine), machine.spec.provider_id.as_deref());
            subjects.push(Subject {
                node: NodeLookup::of(&self.0, pass, connection, claimant, id),
                instance: self.instance(pass, &machine).await?,
                group: self.group_of(pass, groups, &machine),
                is_checked: checks.iter().any(|check| check.covers(&machine)),
                machine,
            });
        }
        Ok(subjects)
    }

    /// Only the bridge's objects say what the cloud knows of an instance.
    async fn instance(&self, pass: &Pass, machine: &Machine) -> Result<Instance, Error> {
        if !self.is_bridged(pass, machine) {
            return Ok(Instance::default());
        }
        let reference = &machine.spec.infrastructure_ref;
        let key = Key::beside(machine, &reference.name);
        let objects =
            self.0.objects(pass, &reference.api_group, &reference.kind, &key.namespace).await?;
        Ok(objects.and_then(|it| it.view(pass, &key, Instance::of)).unwrap_or_default())
    }
}

fn spared(cluster: &Cluster) -> Option<BTreeSet<String>> {
    let names = cluster.annotations().get(SPARED_ANNOTATION)?;
    Some(names.split_terminator(',').map(str::to_owned).collect())
}

fn record(cluster: &mut Cluster, plan: &Plan) {
    plan.history.store(cluster);
    if let Some(spared) = &plan.spared {
        let names = Vec::from_iter(spared.iter().map(String::as_str)).join(",");
        cluster.annotations_mut().insert(SPARED_ANNOTATION.to_owned(), names);
    }
}
