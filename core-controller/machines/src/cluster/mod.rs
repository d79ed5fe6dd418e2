//! The Cluster controller: says when the network and control plane can take Nodes.

mod deletion;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Cluster, Machine, MachineDeployment, MachinePool, MachineSet, keys};
use poolwright_engine::{Engine, Error, Index, Key, Next, Pass, Reconciler, meta};

use crate::{
    owner,
    referenced::{Lookup, Parts, Referenced, contract},
    report::{self, Conditioned, Outcome},
};

pub(crate) struct Controller(pub Engine);

/// All that a pass knows beyond the Cluster itself.
#[derive(Default)]
struct Observed {
    infrastructure: Option<Referenced>,
    /// `None` also where its kind is not installed: someone else runs that control plane.
    control_plane: Option<Referenced>,
    /// Why the workload cluster cannot be seen.
    unreachable: Option<String>,
    deployments: Vec<Arc<MachineDeployment>>,
    sets: Vec<Arc<MachineSet>>,
    pools: Vec<Arc<MachinePool>>,
    /// Those of no pool or set, until the Cluster is being deleted; then all.
    machines: Vec<Arc<Machine>>,
}

impl Reconciler for Controller {
    type Object = Cluster;
    type Memory = ();

    const GAP: Duration = Duration::from_millis(500);

    fn deletion_rules(&self, object: &Cluster) -> poolwright_engine::deletion::Rules {
        report::Conditioned::deletion_rules(object)
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        mut cluster: Arc<Cluster>,
        (): &mut (),
    ) -> Result<Next, Error> {
        let engine = &self.0;
        if meta::is_cluster_paused(&cluster) {
            return report::pause(&engine.clusters, &cluster).await;
        }
        let seen = self.observe(pass, &cluster).await;
        if meta::is_deleting(&*cluster) {
            return deletion::advance(engine, &cluster, &seen).await;
        }

        let failure = report::failure(self.act(&mut cluster, &seen).await)?;
        let (outcome, now) = (Outcome::Acted(failure.as_ref()), Timestamp::now());
        let describe = |cluster: &mut Cluster| status::describe(cluster, &seen, outcome, now);
        let described = engine.clusters.update_status(&cluster, describe).await?;
        if let Some(cause) =
            seen.unreachable.clone().filter(|_| cluster.is("RemoteConnectionProbe"))
        {
            engine.warn(&engine.clusters, &described, "Unreachable", cause);
        } else if described.is("Ready") && !cluster.is("Ready") {
            let note = "the cluster can take Nodes".to_owned();
            engine.tell(&engine.clusters, &described, "Ready", note);
        }
        failure.map_or(Ok(seen.retry()), Err)
    }
}

impl Controller {
    async fn observe(&self, pass: &Pass, cluster: &Cluster) -> Observed {
        let (engine, key) = (&self.0, Key::of(cluster));
        let find = |reference| Referenced::find_optional(engine, pass, cluster, reference);
        let infrastructure = find(cluster.spec.infrastructure_ref.as_ref()).await;
        let control_plane = find(cluster.spec.control_plane_ref.as_ref()).await;
        let unreachable = engine.workload(pass, &key).await.err().map(|cause| cause.to_string());

        let all = || Index::Cluster(key.clone());
        let machines =
            if meta::is_deleting(cluster) { all() } else { Index::Uncontrolled(key.clone()) };
        Observed {
            infrastructure,
            control_plane: control_plane
                .filter(|found| !matches!(found.lookup, Lookup::KindNotInstalled)),
            unreachable,
            deployments: engine.deployments.list(pass, all()),
            sets: engine.sets.list(pass, all()),
            pools: engine.pools.list(pass, all()),
            machines: engine.machines.list(pass, machines),
        }
    }

    async fn act(&self, cluster: &mut Arc<Cluster>, seen: &Observed) -> Result<(), Error> {
        *cluster = self.0.clusters.update(cluster, |cluster| complete(cluster, seen)).await?;
        let owner = owner::as_controller(&**cluster);
        for referenced in seen.referenced() {
            referenced.adopt(&self.0, &owner, &cluster.name_any()).await?;
        }
        Ok(())
    }
}

impl Parts for Observed {
    fn referenced(&self) -> impl Iterator<Item = &Referenced> {
        self.infrastructure.iter().chain(&self.control_plane)
    }
}

/// Fills in the parts of a Cluster's metadata and spec that are ours to set.
fn complete(cluster: &mut Cluster, seen: &Observed) {
    meta::add_finalizer(cluster, keys::CLUSTER_FINALIZER);
    let known = contract::is_set(&cluster.spec.control_plane_endpoint);
    let offered = seen.referenced().find_map(|part| contract::endpoint(part.active()?));
    if let Some(endpoint) = offered.filter(|_| !known) {
        cluster.spec.control_plane_endpoint = endpoint;
    }
}

fn is_worker(machine: &Machine) -> bool {
    !machine.labels().contains_key(keys::CONTROL_PLANE_LABEL)
}
