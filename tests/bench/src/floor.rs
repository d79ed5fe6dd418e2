//! The floor: a client that knows the final objects beforehand, and only writes them.
//!
//! It copies them from a fleet of one that core has brought up, so they cannot drift from core's.

use anyhow::{Context, Result};
use futures::{TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use poolwright_sandbox::{KUBERNETES_VERSION, Object, Scope};
use serde_json::{Value, json};

use crate::fleet::{CLUSTER, Fleet, Shape};
use crate::nodes::Host;
use crate::stage::Stage;

const NAMESPACE: &str = "floor";
const MACHINES_AT_ONCE: usize = 32;

pub(crate) struct Floor {
    /// The administrator's view of its namespace. Nodes join through this, and are not counted.
    pub(crate) scope: Scope,
    /// The same through a user whose writes the API server records, as it does core's.
    writer: Scope,
    shape: Shape,
    /// A group's infrastructure object, and the group.
    group: Vec<Value>,
    /// A Machine's infrastructure object, and the Machine.
    machine: Vec<Value>,
    /// What core changed on its Node.
    marks: Value,
    host: Host,
}

impl Floor {
    pub(crate) async fn learn(stage: &Stage, shape: Shape) -> Result<Self> {
        let sample =
            Fleet::watch(stage.scope.clone(), Shape { groups: 1, size: 1, ..shape }).await?;
        sample.apply().await?;
        sample.ready().await;
        stage.quiet(&sample).await?;
        let only = async |kind: &str| {
            let found = stage.scope.list(kind, "").await?.pop();
            found.with_context(|| format!("core has made no {kind}"))
        };
        let host =
            stage.cloud.lock().hosts().next().cloned().context("core has launched nothing")?;
        let node = stage.scope.get("Node", &host.name).await?;
        let [of_group, of_machine] = shape.infrastructure();

        let secrets = Api::<Secret>::namespaced(stage.scope.client(), stage.scope.namespace());
        let secret = secrets.get(&format!("{CLUSTER}-kubeconfig")).await?;
        let kubeconfig = secret.data.and_then(|mut data| data.remove("value")).unwrap_or_default();
        let kubeconfig = Kubeconfig::from_yaml(str::from_utf8(&kubeconfig.0)?)?;
        let scope = stage.scope.within(NAMESPACE);
        scope.create_namespace().await?;
        Ok(Self {
            writer: scope.through(Client::try_from(kubeconfig)?),
            scope,
            shape,
            group: vec![only(of_group).await?, only(shape.kind).await?],
            machine: vec![only(of_machine).await?, only("Machine").await?],
            marks: json!({
                "metadata": {"annotations": node["metadata"]["annotations"]},
                "spec": {"taints": node["spec"]["taints"]},
            }),
            host,
        })
    }

    pub(crate) async fn build(&self) -> Result<()> {
        let numbers = stream::iter((0..self.shape.machines()).map(Ok));
        numbers.try_for_each_concurrent(MACHINES_AT_ONCE, |number| self.add(number)).await
    }

    async fn add(&self, number: usize) -> Result<()> {
        let group = Shape::name(number / self.shape.size);
        let host = Host::new(usize::from(u16::MAX) + number, KUBERNETES_VERSION);
        let name = format!("{group}-{number:05}");
        let copy = |sample: &Value| {
            let text = sample.to_string().replace(self.machine[1].name(), &name);
            serde_json::from_str::<Value>(&text.replace(&self.host.name, &host.name))
        };
        if number.is_multiple_of(self.shape.size) {
            for sample in &self.group {
                self.write(sample.clone(), &group).await?;
            }
        }
        host.join(&self.scope.client()).await?;
        for sample in &self.machine {
            self.write(copy(sample)?, &name).await?;
        }
        self.writer.patch("Node", &host.name, copy(&self.marks)?).await
    }

    /// One write, and one more for a status that the API server does not take with the first.
    async fn write(&self, mut object: Value, name: &str) -> Result<()> {
        let api = self.writer.api(object.text("/kind")).await?;
        let kept = ["labels", "annotations", "finalizers", "ownerReferences"];
        let metadata = object["metadata"].as_object_mut().context("an object has no metadata")?;
        metadata.retain(|field, _| kept.contains(&field.as_str()));
        metadata.insert("name".to_owned(), name.into());
        let is_whole = object["kind"] == "InstantPoolMachine";
        let status =
            object.as_object_mut().filter(|_| !is_whole).and_then(|it| it.remove("status"));

        api.create(&PostParams::default(), &serde_json::from_value::<DynamicObject>(object)?)
            .await?;
        if let Some(status) = status {
            let patch = Patch::Merge(json!({"status": status}));
            api.patch_status(name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}
