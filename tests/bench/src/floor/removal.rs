//! The least that takes a Machine away with its Node drained.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use poolwright_sandbox::{KUBERNETES_VERSION, Object};
use serde_json::{Value, json};

use super::Floor;

/// Before it asks again for an eviction that a budget has refused.
const PAUSE: Duration = Duration::from_millis(100);

impl Floor {
    pub(super) async fn remove(&self, number: usize) -> Result<()> {
        let host = self.host(number, KUBERNETES_VERSION);
        self.nodes.patch(&self.writer, &host, json!({"spec": {"unschedulable": true}})).await?;
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", host.name));
        let pods = Api::<Pod>::all(self.writer.client()).list_metadata(&on_node).await?;
        let evictions = pods.iter().map(|pod| self.evict(pod));
        try_join_all(evictions).await?;
        for sample in &self.machine {
            self.erase(sample, &self.machine_name(number)).await?;
        }
        self.writer.delete("Node", &host.name).await
    }

    /// One at a time under each budget, since two would conflict.
    async fn evict(&self, pod: &PartialObjectMeta<Pod>) -> Result<()> {
        let turns = self.evicting.lock().entry(pod.labels().clone()).or_default().clone();
        let (_turn, name) = (turns.lock().await, pod.name_any());
        let api =
            Api::<Pod>::namespaced(self.writer.client(), &pod.namespace().unwrap_or_default());
        loop {
            match api.evict(&name, &EvictParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => {
                    tokio::time::sleep(PAUSE).await
                }
                answer => return Ok(answer.map(drop)?),
            }
        }
    }

    /// Deletes the copy of `sample` that has this name, and takes its finalizers off.
    pub(super) async fn erase(&self, sample: &Value, name: &str) -> Result<()> {
        let kind = sample.text("/kind");
        self.writer.delete(kind, name).await?;
        if !sample.items("/metadata/finalizers").is_empty() {
            self.writer.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
        }
        Ok(())
    }
}
