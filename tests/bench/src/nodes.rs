//! Instant Nodes: each is ready from the one write that registers it, and sends no heartbeats.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use poolwright_sandbox::Scope;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::fleet::count;
use crate::tenants::Tenants;

const JOINS_AT_ONCE: usize = 32;

/// An instance.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    number: u32,
    /// Its id, and its Node's name.
    pub(crate) name: String,
    cluster: String,
    pub(crate) version: String,
}

impl Host {
    pub(crate) fn new(number: usize, cluster: String, version: &str) -> Self {
        let number = number.try_into().unwrap_or(u32::MAX);
        Self { number, name: format!("i-{number:017x}"), cluster, version: version.to_owned() }
    }

    pub(crate) fn provider_id(&self) -> String {
        format!("instant:///zone-a/{}", self.name)
    }

    pub(crate) fn address(&self) -> String {
        Ipv4Addr::from_bits(10 << 24 | self.number).to_string()
    }

    fn node(&self) -> Value {
        let resources = json!({"cpu": "2", "memory": "8Gi", "pods": "110"});
        let calm = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|it| condition(it, false));
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": {
                "kubernetes.io/hostname": self.name,
                "kubernetes.io/os": "linux",
                "topology.kubernetes.io/zone": "zone-a",
            }},
            "spec": {
                "providerID": self.provider_id(),
                "taints": [{"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"}],
            },
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "addresses": [{"type": "InternalIP", "address": self.address()}],
                "conditions": Vec::from_iter(calm.into_iter().chain([condition("Ready", true)])),
                "nodeInfo": {"kubeletVersion": self.version, "operatingSystem": "linux", "architecture": "amd64"},
            },
        })
    }
}

/// Where a fleet's Nodes are.
#[derive(Clone)]
pub(crate) enum Nodes {
    /// In the sandbox's API server. They join as its administrator, whose writes are not counted.
    Sandbox(Scope),
    Tenants(Tenants),
}

impl Nodes {
    pub(crate) fn tenants(&self) -> Option<&Tenants> {
        match self {
            Self::Sandbox(_) => None,
            Self::Tenants(tenants) => Some(tenants),
        }
    }

    /// Registers a Node for each host that boots.
    pub(crate) async fn run(self, booted: mpsc::UnboundedReceiver<Host>) -> Result<()> {
        let (hosts, nodes) = (UnboundedReceiverStream::new(booted).map(Ok), &self);
        hosts
            .try_for_each_concurrent(JOINS_AT_ONCE, |host| async move { nodes.join(&host).await })
            .await
    }

    pub(crate) async fn join(&self, host: &Host) -> Result<()> {
        let scope = match self {
            Self::Sandbox(scope) => scope,
            Self::Tenants(tenants) => return tenants.join(&host.cluster, host.node()),
        };
        let node: Node = serde_json::from_value(host.node())?;
        let joined = Api::all(scope.client()).create(&PostParams::default(), &node).await;
        joined.map(drop).with_context(|| format!("Node {} cannot join", host.name))
    }

    pub(crate) async fn get(&self, cluster: &str, name: &str) -> Result<Value> {
        match self {
            Self::Sandbox(scope) => scope.get("Node", name).await,
            Self::Tenants(tenants) => tenants.node(cluster, name),
        }
    }

    pub(crate) async fn patch(&self, writer: &Scope, host: &Host, patch: Value) -> Result<()> {
        match self {
            Self::Sandbox(_) => writer.patch("Node", &host.name, patch).await,
            Self::Tenants(tenants) => tenants.patch(&host.cluster, &host.name, &patch).map(drop),
        }
    }

    pub(crate) async fn count(&self) -> Result<usize> {
        match self {
            Self::Sandbox(scope) => count(std::slice::from_ref(scope), "Node").await,
            Self::Tenants(tenants) => Ok(tenants.counts().0),
        }
    }
}

pub(crate) async fn set_ready(client: Client, name: &str, ready: bool) -> Result<()> {
    let patch = Patch::Strategic(json!({"status": {"conditions": [condition("Ready", ready)]}}));
    Api::<Node>::all(client).patch_status(name, &PatchParams::default(), &patch).await?;
    Ok(())
}

fn condition(type_: &str, holds: bool) -> Value {
    let (status, now) = (if holds { "True" } else { "False" }, format!("{:.0}", Timestamp::now()));
    json!({"type": type_, "status": status, "reason": "Kubelet", "lastHeartbeatTime": now, "lastTransitionTime": now})
}
