//! The floor: a client that knows the final objects beforehand, and only writes them.
//!
//! It copies them from a fleet of one that core has brought up, so they cannot drift from core's.

mod removal;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{TryStreamExt, stream};
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use poolwright_sandbox::{KUBERNETES_VERSION, Object, Scope};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::fleet::Fleet;
use crate::nodes::{Host, Nodes};
use crate::shape::{NEXT_VERSIONS, Shape};
use crate::stage::Stage;

const NAMESPACE: &str = "floor";
const MACHINES_AT_ONCE: usize = 32;

type Labels = BTreeMap<String, String>;

pub(crate) struct Floor {
    /// The administrator's view of its namespace.
    pub(crate) scope: Scope,
    /// The same through a user whose writes the API server records, as it does core's.
    writer: Scope,
    nodes: Nodes,
    shape: Shape,
    /// A group's infrastructure object and the group, after its Cluster's objects if it has its own.
    group: Vec<Value>,
    /// A Machine's infrastructure object, and the Machine.
    machine: [Value; 2],
    /// What core changed on its Node.
    marks: Value,
    /// By the labels that a disruption budget selects.
    evicting: Mutex<HashMap<Labels, Arc<tokio::sync::Mutex<()>>>>,
}

impl Floor {
    pub(crate) async fn learn(stage: &Stage) -> Result<Self> {
        let shape = stage.shape;
        let sample =
            Fleet::watch(stage.scope.clone(), Shape { groups: 1, size: 1, ..shape }).await?;
        sample.apply(stage.nodes.tenants()).await?;
        let limit = Duration::from_secs(stage.plan.time_limit);
        timeout(limit, sample.ready()).await.context("the fleet of one does not come up")?;
        stage.quiet(&sample).await?;
        let only = async |kind: &str| {
            let found = stage.scope.list(kind, "").await?.pop();
            found.with_context(|| format!("core has made no {kind}"))
        };
        let [of_group, of_machine] = shape.infrastructure();
        let mut group = Vec::new();
        if shape.own_clusters {
            let name = format!("{}-kubeconfig", shape.cluster(0));
            group.push(stage.scope.get("Secret", &name).await?);
            for kind in ["InstantCluster", "InstantControlPlane", "Cluster"] {
                group.push(only(kind).await?);
            }
        }
        group.extend([only(of_group).await?, only(shape.kind).await?]);
        let machine = [only(of_machine).await?, only("Machine").await?];
        let name = machine[1].text("/status/nodeRef/name");
        let node = stage.nodes.get(&shape.cluster(0), name).await?;

        let scope = stage.scope.within(NAMESPACE);
        scope.create_namespace().await?;
        let marks = json!({
            "metadata": {"annotations": node["metadata"]["annotations"]},
            "spec": {"taints": node["spec"]["taints"]},
        });
        let (writer, nodes) = (scope.through(stage.recorded_client()?), stage.nodes.clone());
        Ok(Self { scope, writer, nodes, shape, group, machine, marks, evicting: Mutex::default() })
    }

    pub(crate) async fn build(&self) -> Result<()> {
        self.for_each_machine(async |number| {
            if number.is_multiple_of(self.shape.size) {
                for sample in &self.group {
                    self.write(self.copy_for_group(sample, number / self.shape.size)?).await?;
                }
            }
            self.add(number, KUBERNETES_VERSION).await
        })
        .await
    }

    /// Gives each Machine a successor, and then takes it away.
    pub(crate) async fn roll(&self) -> Result<()> {
        self.for_each_machine(async |number| {
            self.add(number + self.shape.machines(), NEXT_VERSIONS[0]).await?;
            self.remove(number).await
        })
        .await
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        self.for_each_machine(async |number| self.remove(number).await).await?;
        for group in 0..self.shape.groups {
            for sample in &self.group {
                self.erase(sample, &Shape::name(group)).await?;
            }
        }
        Ok(())
    }

    /// The names of the Nodes that [`Self::build`] makes.
    pub(crate) fn node_names(&self) -> Vec<String> {
        (0..self.shape.machines())
            .map(|number| self.host(number, KUBERNETES_VERSION).name)
            .collect()
    }

    async fn for_each_machine(&self, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
        let numbers = stream::iter((0..self.shape.machines()).map(Ok));
        numbers.try_for_each_concurrent(MACHINES_AT_ONCE, |number| act(number)).await
    }

    /// Its number is past those of the sample's cloud, and all its Nodes join the sample's cluster.
    fn host(&self, number: usize, version: &str) -> Host {
        Host::new(usize::from(u16::MAX) + number, self.shape.cluster(0), version)
    }

    fn machine_name(&self, number: usize) -> String {
        format!("{}-{number:05}", Shape::name(number / self.shape.size % self.shape.groups))
    }

    fn copy_for_group(&self, sample: &Value, group: usize) -> serde_json::Result<Value> {
        serde_json::from_str(&sample.to_string().replace(&Shape::name(0), &Shape::name(group)))
    }

    async fn add(&self, number: usize, version: &str) -> Result<()> {
        let (host, name) = (self.host(number, version), self.machine_name(number));
        let [_, machine] = &self.machine;
        let copy = |sample: &Value| {
            let text = sample.to_string().replace(machine.name(), &name);
            let text = text.replace(machine.text("/status/nodeRef/name"), &host.name);
            serde_json::from_str::<Value>(&text)
        };
        self.nodes.join(&host).await?;
        for sample in &self.machine {
            self.write(copy(sample)?).await?;
        }
        self.nodes.patch(&self.writer, &host, copy(&self.marks)?).await
    }

    /// One write, and one more for a status that the API server does not take with the first.
    async fn write(&self, mut object: Value) -> Result<()> {
        let (api, name) = (self.writer.api(object.text("/kind")).await?, object.name().to_owned());
        let kept = ["name", "labels", "annotations", "finalizers", "ownerReferences"];
        let metadata = object["metadata"].as_object_mut().context("an object has no metadata")?;
        metadata.retain(|field, _| kept.contains(&field.as_str()));
        let is_whole = object.text("/kind").ends_with("PoolMachine");
        let status =
            object.as_object_mut().filter(|_| !is_whole).and_then(|it| it.remove("status"));

        api.create(&PostParams::default(), &serde_json::from_value::<DynamicObject>(object)?)
            .await?;
        if let Some(status) = status {
            let patch = Patch::Merge(json!({"status": status}));
            api.patch_status(&name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}
