//! Deployments with disruption budgets, whose Pods come back as soon as they are evicted.
//!
//! This plays the controller manager, the scheduler and the kubelets with the fewest writes that
//! they need, so that none of their rate limits is timed. The API server keeps the budgets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use poolwright_sandbox::Scope;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::fleet::until;
use crate::shape::object;

const PODS_PER_NODE: usize = 20;
const NODES_PER_DEPLOYMENT: usize = 5;
const DEPLOYMENTS_PER_NAMESPACE: usize = 10;
/// A budget lets one Pod in so many be unavailable.
const BUDGET_SHARE: usize = 4;
const BUDGET_PAUSE: Duration = Duration::from_millis(100);
const REQUESTS_AT_ONCE: usize = 32;
/// Holds the number of a Pod's Deployment.
const LABEL: &str = "deployment";

/// Keeps the Deployments whole until it is dropped.
pub(crate) struct Pods {
    keeper: Arc<Keeper>,
    _running: AbortOnDropHandle<()>,
}

struct Keeper {
    scope: Scope,
    /// By Deployment.
    replicas: Vec<usize>,
    nodes: reflector::Store<Node>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many Pods each Node has been given.
    load: HashMap<String, usize>,
    /// How many Pods each Deployment lacks.
    missing: HashMap<usize, usize>,
    /// The Deployments whose budgets have yet to say so.
    changed: HashSet<usize>,
    replaced: usize,
}

impl Pods {
    /// Fills these Nodes.
    pub(crate) async fn start(scope: Scope, names: Vec<String>) -> Result<Self> {
        let mut replicas = vec![0; names.len().div_ceil(NODES_PER_DEPLOYMENT)];
        let mut places = Vec::new();
        for number in 0..names.len() * PODS_PER_NODE {
            let deployment = number % replicas.len();
            replicas[deployment] += 1;
            places.push(Ok((deployment, &names[number / PODS_PER_NODE])));
        }
        let (nodes, writer) = reflector::store();
        let keeper = Arc::new(Keeper { scope, replicas, nodes, state: Mutex::default() });
        for deployment in 0..keeper.replicas.len() {
            keeper.declare(deployment).await?;
        }
        let run = |(deployment, node): (usize, &String)| keeper.run(deployment, node.clone());
        stream::iter(places).try_for_each_concurrent(REQUESTS_AT_ONCE, run).await?;

        let (kept, (listed, is_listed)) = (keeper.clone(), tokio::sync::watch::channel(false));
        let _running = AbortOnDropHandle::new(tokio::spawn(async move {
            let nodes = watcher(Api::all(kept.scope.client()), watcher::Config::default());
            let nodes = nodes.default_backoff().reflect(writer).for_each(|_| async {});
            tokio::select! {
                () = nodes => {}
                Err(error) = kept.replace_evicted(listed) => eprintln!("{error:#}"),
                Err(error) = kept.keep_budgets() => eprintln!("{error:#}"),
            }
        }));
        until(|| *is_listed.borrow()).await;
        Ok(Self { keeper, _running })
    }

    /// Adds Pods to the same namespaces that are on no Node of the fleet, and so are never drained.
    pub(crate) async fn add_bystanders(&self, count: usize) -> Result<()> {
        let run = |number: usize| {
            let namespace = namespace(number % self.keeper.replicas.len());
            let name = format!("bystander-{}", number / 10);
            self.keeper.create(namespace, pod(&name, json!({}), "elsewhere"))
        };
        stream::iter((0..count).map(Ok)).try_for_each_concurrent(REQUESTS_AT_ONCE, run).await
    }

    /// Fails unless each Pod has moved once since this was last asked, and all are back.
    pub(crate) async fn check(&self) -> Result<()> {
        until(|| self.keeper.state.lock().missing.values().all(|count| *count == 0)).await;
        let moved = std::mem::take(&mut self.keeper.state.lock().replaced);
        let all: usize = self.keeper.replicas.iter().sum();
        ensure!(moved == all, "{moved} Pods were evicted, and not {all}");
        Ok(())
    }
}

impl Keeper {
    async fn declare(&self, deployment: usize) -> Result<()> {
        let (scope, name) = (self.scope.within(&namespace(deployment)), name(deployment));
        let (labels, replicas) = (labels(deployment), self.replicas[deployment]);
        let selector = json!({"matchLabels": labels});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": containers()}});
        let mut objects = [
            object("apps/v1", "Deployment", &name),
            object("policy/v1", "PodDisruptionBudget", &name),
        ];
        objects[0]["spec"] =
            json!({"replicas": replicas, "selector": selector, "template": template});
        objects[1]["spec"] =
            json!({"maxUnavailable": replicas / BUDGET_SHARE, "selector": selector});
        scope.create_namespace().await?;
        scope.apply(json!(objects)).await?;
        self.report_budget(deployment).await
    }

    async fn replace_evicted(&self, listed: tokio::sync::watch::Sender<bool>) -> Result<()> {
        let pods = Api::<PartialObjectMeta<Pod>>::all(self.scope.client());
        let events = watcher(pods, watcher::Config::default().labels(LABEL)).default_backoff();
        let evicted = events.filter_map(|event| {
            future::ready(match event {
                Ok(watcher::Event::Delete(pod)) => Some(self.note_eviction(&pod)),
                Ok(watcher::Event::InitDone) => listed.send(true).ok().and(None),
                _ => None,
            })
        });
        evicted.try_for_each_concurrent(None, |deployment| self.replace(deployment)).await
    }

    fn note_eviction(&self, pod: &PartialObjectMeta<Pod>) -> Result<usize> {
        let deployment = pod.labels().get(LABEL).context("a Pod has no Deployment")?.parse()?;
        let mut state = self.state.lock();
        *state.missing.entry(deployment).or_default() += 1;
        state.replaced += 1;
        Ok(deployment)
    }

    async fn replace(&self, deployment: usize) -> Result<()> {
        self.run(deployment, self.schedule()?).await?;
        let mut state = self.state.lock();
        *state.missing.entry(deployment).or_default() -= 1;
        state.changed.insert(deployment);
        Ok(())
    }

    /// The emptiest of the Nodes with the newest version.
    fn schedule(&self) -> Result<String> {
        let (nodes, mut state) = (self.nodes.state(), self.state.lock());
        let open = nodes.iter().filter_map(|node| {
            let version = &node.status.as_ref()?.node_info.as_ref()?.kubelet_version;
            let name = node.metadata.name.as_ref()?;
            let load = std::cmp::Reverse(state.load.get(name).copied());
            (node.spec.as_ref()?.unschedulable != Some(true)).then_some((version, load, name))
        });
        let (.., name) = open.max().context("no Node takes Pods")?;
        *state.load.entry(name.clone()).or_default() += 1;
        Ok(name.clone())
    }

    async fn run(&self, deployment: usize, node: String) -> Result<()> {
        self.create(namespace(deployment), pod(&name(deployment), labels(deployment), &node)).await
    }

    async fn create(&self, namespace: String, pod: Value) -> Result<()> {
        let api = Api::<Pod>::namespaced(self.scope.client(), &namespace);
        let pod = api.create(&PostParams::default(), &serde_json::from_value(pod)?).await?;
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let patch = Patch::Merge(json!({"status": status}));
        api.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    async fn keep_budgets(&self) -> Result<()> {
        loop {
            tokio::time::sleep(BUDGET_PAUSE).await;
            let changed = std::mem::take(&mut self.state.lock().changed);
            for deployment in changed {
                self.report_budget(deployment).await?;
            }
        }
    }

    async fn report_budget(&self, deployment: usize) -> Result<()> {
        let missing = self.state.lock().missing.get(&deployment).copied().unwrap_or(0);
        let replicas = self.replicas[deployment];
        let status = json!({
            "observedGeneration": 1,
            "expectedPods": replicas,
            "currentHealthy": replicas - missing,
            "desiredHealthy": replicas - replicas / BUDGET_SHARE,
            "disruptionsAllowed": (replicas / BUDGET_SHARE).saturating_sub(missing),
            "disruptedPods": null,
        });
        let scope = self.scope.within(&namespace(deployment));
        scope.patch_status("PodDisruptionBudget", &name(deployment), status).await
    }
}

fn namespace(deployment: usize) -> String {
    format!("apps-{}", deployment / DEPLOYMENTS_PER_NAMESPACE)
}

fn name(deployment: usize) -> String {
    format!("web-{deployment}")
}

fn labels(deployment: usize) -> Value {
    json!({LABEL: deployment.to_string()})
}

fn containers() -> Value {
    json!([{"name": "web", "image": "web"}])
}

fn pod(deployment: &str, mut labels: Value, node: &str) -> Value {
    const HASH: &str = "5d8f7c9b64";
    labels["pod-template-hash"] = HASH.into();
    let set = format!("{deployment}-{HASH}");
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": set, "controller": true});
    json!({
        "metadata": {"generateName": format!("{set}-"), "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": containers()},
    })
}
