//! An administrator's view of one namespace, with objects as plain JSON.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::Client;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::discovery::{self, ApiResource, Discovery};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::manifest::Manifest;
use crate::object::Object;
use crate::stand_ins::NAMESPACE_LABEL;
use crate::wait::wait_some;

type Kinds = HashMap<String, (ApiResource, discovery::Scope)>;

/// Reads and writes the objects of one namespace, and cluster-scoped ones.
///
/// A kind is named as `MachinePool`, for its preferred version, or in full as
/// `cluster.x-k8s.io/v1beta1/MachinePool`.
#[derive(Clone)]
pub struct Scope {
    client: Client,
    namespace: String,
    kinds: Arc<Mutex<Kinds>>,
}

impl Scope {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, namespace: "default".to_owned(), kinds: Arc::default() }
    }

    /// The same view of another namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The same view as another user.
    pub fn through(&self, client: Client) -> Self {
        Self { client, ..self.clone() }
    }

    /// The namespace's name.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Creates the namespace, unless it exists.
    pub async fn create_namespace(&self) -> Result<()> {
        self.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}),
        )
        .await
    }

    /// The API of a kind, in this namespace if it has one.
    pub async fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        let known = self.kinds.lock().get(kind).cloned();
        let (resource, scope) = match known {
            Some(known) => known,
            None => {
                let kinds = discover(self.client()).await?;
                let found = kinds.get(kind).cloned();
                *self.kinds.lock() = kinds;
                found.with_context(|| format!("the API server does not serve {kind}"))?
            }
        };
        Ok(match scope {
            discovery::Scope::Cluster => Api::all_with(self.client(), &resource),
            discovery::Scope::Namespaced => {
                Api::namespaced_with(self.client(), &self.namespace, &resource)
            }
        })
    }

    /// Applies objects in order, on the server's side, refusing unknown fields. An object that
    /// names its namespace goes there. Waits for kinds that are not served yet.
    pub async fn apply(&self, manifest: impl Into<Manifest>) -> Result<()> {
        let params = PatchParams::apply("sandbox").force().validation_strict();
        for object in manifest.into().objects() {
            let scope =
                self.within(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
            let kind = format!("{}/{}", object.text("/apiVersion"), object.text("/kind"));
            let served = async || scope.api(&kind).await.map(Some);
            let api = wait_some(&format!("{kind} is served"), served).await?;
            let applied = api.patch(object.name(), &params, &Patch::Apply(object)).await;
            applied.with_context(|| format!("cannot apply {kind} {}", object.name()))?;
        }
        Ok(())
    }

    /// Applies YAML documents.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        self.apply(Manifest::parse(yaml)?).await
    }

    /// The object, if it exists.
    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        let object = self.api(kind).await?.get_opt(name).await?;
        Ok(object.map(serde_json::to_value).transpose()?)
    }

    /// The object, which must exist.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.find(kind, name).await?.with_context(|| format!("there is no {kind} {name}"))
    }

    /// The objects that match a label selector, which may be empty.
    pub async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.api(kind).await?.list(&ListParams::default().labels(selector)).await?;
        Ok(list.items.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        let params = PatchParams::default().validation_strict();
        let patched = self.api(kind).await?.patch(name, &params, &Patch::Merge(patch)).await;
        patched.map(drop).with_context(|| format!("cannot patch {kind} {name}"))
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"status": status}));
        let patched =
            self.api(kind).await?.patch_status(name, &PatchParams::default(), &patch).await;
        patched.map(drop).with_context(|| format!("cannot patch the status of {kind} {name}"))
    }

    /// Sets an annotation, or removes it.
    pub async fn annotate(
        &self,
        kind: &str,
        name: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<()> {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// Sets the replicas as `kubectl scale` does.
    pub async fn scale(&self, kind: &str, name: &str, replicas: usize) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scaled = self.api(kind).await?.patch_scale(name, &PatchParams::default(), &patch).await;
        scaled.map(drop).with_context(|| format!("cannot scale {kind} {name}"))
    }

    /// Asks for an object's deletion, and does not wait. It may be gone already.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        match self.api(kind).await?.delete(name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop).with_context(|| format!("cannot delete {kind} {name}")),
        }
    }

    /// Deletes all of a manifest at once, as `kubectl delete -f` does, and waits until it is gone.
    pub async fn delete_all(&self, manifest: &Manifest) -> Result<()> {
        let scope = |object: &Value| {
            self.within(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace))
        };
        for object in manifest.objects() {
            scope(object).delete(object.text("/kind"), object.name()).await?;
        }
        for object in manifest.objects() {
            scope(object).wait_gone(object.text("/kind"), object.name()).await?;
        }
        Ok(())
    }

    /// The Machines of a MachinePool, MachineSet or MachineDeployment.
    pub async fn machines(&self, kind: &str, name: &str) -> Result<Vec<Value>> {
        let mut machines = self.list("Machine", "").await?;
        machines.retain(|machine| match kind {
            "MachineDeployment" => machine.label("cluster.x-k8s.io/deployment-name") == name,
            _ => {
                let mut owners = machine.items("/metadata/ownerReferences").iter();
                owners.any(|owner| owner["kind"] == kind && owner["name"] == name)
            }
        });
        Ok(machines)
    }

    /// The Nodes that joined this namespace's Clusters.
    pub async fn nodes(&self) -> Result<Vec<Value>> {
        self.list("Node", &format!("{NAMESPACE_LABEL}={}", self.namespace)).await
    }

    /// The Events about the objects of this name.
    pub async fn events(&self, name: &str) -> Result<Vec<Value>> {
        let mut events = self.list("v1/Event", "").await?;
        events.retain(|event| event.text("/involvedObject/name") == name);
        Ok(events)
    }
}

async fn discover(client: Client) -> Result<Kinds> {
    let discovery = Discovery::new(client).run_aggregated().await?;
    let mut kinds = Kinds::new();
    for group in discovery.groups_alphabetical() {
        for version in std::iter::once(group.preferred_version_or_latest()).chain(group.versions())
        {
            for (resource, capabilities) in group.versioned_resources(version) {
                for name in
                    [resource.kind.clone(), format!("{}/{}", resource.api_version, resource.kind)]
                {
                    kinds.entry(name).or_insert((resource.clone(), capabilities.scope.clone()));
                }
            }
        }
    }
    Ok(kinds)
}
