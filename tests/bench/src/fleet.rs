//! The pools or sets of a workload: their manifests, and what their statuses say.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::{NotUsed, Object};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use poolwright_sandbox::{KUBERNETES_VERSION, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::plan::Workload;

pub(crate) const CLUSTER: &str = "bench";
const CLUSTER_API: &str = "cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
/// All Machines share one Secret, so that no bootstrap provider is timed.
const BOOTSTRAP_SECRET: &str = "user-data";

/// So many pools or sets of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) kind: &'static str,
    pub(crate) groups: usize,
    pub(crate) size: usize,
}

impl Shape {
    pub(crate) fn of(workload: Workload, machines: usize) -> Self {
        let (kind, groups, size) = match workload {
            Workload::Pool => ("MachinePool", 1, machines),
            Workload::Set => ("MachineSet", 1, machines),
            Workload::Pools => ("MachinePool", machines / 10, 10),
            Workload::Rollout => ("MachinePool", 1, machines / 5),
            Workload::Large => ("MachinePool", 1, machines * 10),
        };
        Self { kind, groups, size }
    }

    pub(crate) fn machines(self) -> usize {
        self.groups * self.size
    }

    pub(crate) fn name(group: usize) -> String {
        format!("workers-{group:03}")
    }

    /// The kinds of a group's infrastructure object, and of a Machine's.
    pub(crate) fn infrastructure(self) -> [&'static str; 2] {
        match self.kind {
            "MachineSet" => ["InstantMachineTemplate", "InstantMachine"],
            _ => ["InstantPool", "InstantPoolMachine"],
        }
    }

    fn manifest(self, name: &str) -> Value {
        let [kind, _] = self.infrastructure();
        let mut group = object(CLUSTER_API, self.kind, name);
        group["spec"] = json!({"clusterName": CLUSTER, "replicas": self.size, "template": {"spec": {
            "clusterName": CLUSTER,
            "version": KUBERNETES_VERSION,
            "bootstrap": {"dataSecretName": BOOTSTRAP_SECRET},
            "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name},
        }}});
        let mut infrastructure = object(&format!("{INFRASTRUCTURE}/v1beta2"), kind, name);
        if self.kind == "MachineSet" {
            infrastructure["spec"] = json!({"template": {"spec": {"image": "base"}}});
            // They ask about a control plane's version, which this one does not have.
            group["metadata"]["annotations"] =
                json!({"machineset.cluster.x-k8s.io/skip-preflight-checks": "All"});
        } else {
            infrastructure["spec"] = json!({"image": "base", "rollout": {"maxSurge": "25%"}});
        }
        json!([infrastructure, group])
    }
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// The Cluster, and all that its fleets need beside it.
pub(crate) fn cluster() -> Value {
    let mut cluster = object(CLUSTER_API, "Cluster", CLUSTER);
    let mut objects = vec![object("v1", "Secret", BOOTSTRAP_SECRET)];
    objects[0]["stringData"] = json!({"value": "#cloud-config\n"});
    for (field, group, kind) in [
        ("infrastructureRef", INFRASTRUCTURE, "InstantCluster"),
        ("controlPlaneRef", CONTROL_PLANE, "InstantControlPlane"),
    ] {
        cluster["spec"][field] = json!({"apiGroup": group, "kind": kind, "name": CLUSTER});
        let mut part = object(&format!("{group}/v1beta2"), kind, CLUSTER);
        part["spec"] = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}});
        objects.push(part);
    }
    objects.push(cluster);
    objects.into()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    replicas: usize,
    ready_replicas: usize,
}

type Group = Object<NotUsed, Counts>;

/// A fleet, seen through a watch of its groups alone, which costs the API server next to nothing.
pub(crate) struct Fleet {
    pub(crate) scope: Scope,
    pub(crate) shape: Shape,
    groups: Store<Group>,
    _watch: AbortOnDropHandle<()>,
}

impl Fleet {
    pub(crate) async fn watch(scope: Scope, shape: Shape) -> Result<Self> {
        let kind = GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta2", shape.kind);
        let kind = ApiResource::from_gvk(&kind);
        let api = Api::<Group>::namespaced_with(scope.client(), scope.namespace(), &kind);
        let writer = Writer::new(kind);
        let groups = writer.as_reader();
        let events = watcher(api, watcher::Config::default()).default_backoff().reflect(writer);
        let _watch = AbortOnDropHandle::new(tokio::spawn(events.for_each(|_| async {})));
        groups.wait_until_ready().await?;
        Ok(Self { scope, shape, groups, _watch })
    }

    pub(crate) async fn apply(&self) -> Result<()> {
        let manifests = (0..self.shape.groups).map(|it| Ok(self.shape.manifest(&Shape::name(it))));
        stream::iter(manifests).try_for_each_concurrent(8, |it| self.scope.apply(it)).await
    }

    /// How many Machines the groups say that they have, and how many of those are ready.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let groups = self.groups.state();
        let counts = groups.iter().filter_map(|group| group.status.as_ref());
        counts.fold((0, 0), |(all, ready), it| (all + it.replicas, ready + it.ready_replicas))
    }

    /// Waits until the Cluster's status says the same. It is the last that a change reaches.
    pub(crate) async fn counted_by_cluster(&self) -> Result<()> {
        let agrees = |cluster: &Value| {
            let workers = Counts::deserialize(&cluster["status"]["workers"]).unwrap_or_default();
            (workers.replicas, workers.ready_replicas) == self.counts()
        };
        self.scope.wait_for("Cluster", CLUSTER, "counts its workers", agrees).await.map(drop)
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.groups.is_empty()
    }

    /// Adds a Machine to the first group.
    pub(crate) async fn grow(&mut self) -> Result<()> {
        self.scope.scale(self.shape.kind, &Shape::name(0), self.shape.size + 1).await?;
        self.shape.size += 1;
        Ok(())
    }

    pub(crate) async fn ready(&self) {
        let wanted = self.shape.machines();
        until(|| self.counts() == (wanted, wanted)).await;
    }
}

/// Waits for something that costs nothing to ask about.
pub(crate) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
