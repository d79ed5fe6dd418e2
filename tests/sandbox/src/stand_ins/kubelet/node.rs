//! One instance's Node: registering it, reporting its health, and a cloud's own drain of it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DynamicObject, EvictParams, Patch, PatchParams, PostParams};
use poolwright_sim_kit::Host;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::{Ailment, Health, Kubelets, ailment, problem_detector};
use crate::KUBERNETES_VERSION;
use crate::stand_ins::{
    AGAIN, CLUSTER_LABEL, IMAGE_ANNOTATION, Join, NAMESPACE_LABEL, POOL_LABEL, TOKEN_ANNOTATION,
};

/// A Node registers unready. This and the next are a real node's times, on the clouds' faster clock.
const TIME_TO_READY: Duration = Duration::from_millis(200);
/// A Node stays Ready after its instance has ended, until its heartbeats are missed.
const TIME_TO_UNKNOWN: Duration = Duration::from_secs(1);
/// Real kubelets queue behind the API server's priorities. These are administrators, whom it never
/// refuses, so thousands that start together would leave no place for anybody else.
static TURNS: Semaphore = Semaphore::const_new(32);

async fn in_turn<T>(request: impl Future<Output = T>) -> T {
    let _turn = TURNS.acquire().await;
    request.await
}

/// Runs for as long as the instance does. Like a real kubelet, it does not register again once
/// its Node has been deleted, and it leaves its Node behind.
pub(super) async fn run(
    kubelets: Arc<Kubelets>,
    host: Host,
    join: Join,
    mut health: watch::Receiver<Health>,
) {
    let resource = ApiResource::erase::<Node>(&());
    let nodes = Api::<DynamicObject>::all_with(kubelets.client.clone(), &resource);
    let ailment = kubelets.state.lock().instances.get(&host.provider_id).and_then(|it| it.ailment);
    let mut node =
        DynamicObject::new(&host.hostname, &resource).data(registration(&host, &join, ailment));
    node.labels_mut().extend(labels(&host, &join));
    node.annotations_mut().insert(IMAGE_ANNOTATION.to_owned(), host.image.clone());
    node.annotations_mut().insert(TOKEN_ANNOTATION.to_owned(), join.token.clone());

    let Some(uid) = register(&nodes, &node, || health.has_changed().is_ok()).await else { return };
    sleep(TIME_TO_READY).await;
    if let Some(instance) = kubelets.state.lock().instances.get_mut(&host.provider_id) {
        instance.registered = true;
    }
    if let Some(ailment) = ailment {
        kubelets.spawn(|kubelets| ailment::run(kubelets, host.provider_id.clone(), ailment));
    }

    let report = async |conditions: Vec<Value>| {
        let status = json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}});
        let patch = Patch::Strategic(status);
        loop {
            match in_turn(nodes.patch_status(&host.hostname, &PatchParams::default(), &patch)).await
            {
                Ok(_) => break,
                Err(kube::Error::Api(status)) if status.code < 500 && status.code != 429 => break,
                Err(_) => sleep(AGAIN).await,
            }
        }
        let _ = kubelets.recheck_pods.unbounded_send(());
    };
    let mut runs = health.has_changed().is_ok();
    while runs {
        let now = *health.borrow_and_update();
        let event = kubelets.state.lock().events.get(&host.provider_id).copied();
        let detected = event.into_iter().flat_map(problem_detector::conditions).map(with_message);
        report(detected.chain([ready(now)]).collect()).await;
        runs = health.changed().await.is_ok();
    }
    sleep(TIME_TO_UNKNOWN).await;
    let is_taken_over = kubelets.state.lock().node(&host.hostname).is_some();
    if !is_taken_over {
        report(vec![ready(Health::Unreachable)]).await;
    }
}

/// Returns the Node's UID, unless the Node is invalid or the instance stops running first. Like a
/// real kubelet, it takes over a Node that has its name, and leaves that Node's spec as it is.
async fn register(
    nodes: &Api<DynamicObject>,
    node: &DynamicObject,
    runs: impl Fn() -> bool,
) -> Option<String> {
    while runs() {
        match in_turn(nodes.create(&PostParams::default(), node)).await {
            Ok(created) => return created.uid(),
            Err(kube::Error::Api(status)) if status.is_invalid() => {
                eprintln!("{} cannot register: {}", node.name_any(), status.message);
                return None;
            }
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                if let Ok(stored) = nodes.get(&node.name_any()).await {
                    return stored.uid();
                }
            }
            Err(_) => {}
        }
        sleep(AGAIN).await;
    }
    None
}

/// Cordons the Node and evicts its Pods until the instance ends.
pub(super) async fn drain(kubelets: Arc<Kubelets>, node: String) {
    let nodes = Api::<Node>::all(kubelets.client.clone());
    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    let mut cordoned = false;
    while kubelets.state.lock().node(&node).is_some() {
        cordoned = cordoned || nodes.patch(&node, &PatchParams::default(), &cordon).await.is_ok();
        let held = kubelets.evictable(&kubelets.state.lock(), &node);
        for pod in held.iter().filter(|pod| cordoned && pod.metadata.deletion_timestamp.is_none()) {
            let pods = Api::<Pod>::namespaced(
                kubelets.client.clone(),
                &pod.namespace().unwrap_or_default(),
            );
            // A budget refuses some; they are tried again.
            let _ = pods.evict(&pod.name_any(), &EvictParams::default()).await;
        }
        sleep(AGAIN).await;
    }
}

fn labels(host: &Host, join: &Join) -> Vec<(String, String)> {
    let own = [
        ("kubernetes.io/hostname", host.hostname.as_str()),
        ("kubernetes.io/os", "linux"),
        ("node.kubernetes.io/instance-type", &host.instance_type),
        ("topology.kubernetes.io/zone", &host.zone),
        (NAMESPACE_LABEL, &join.namespace),
        (CLUSTER_LABEL, &join.cluster),
        (POOL_LABEL, &host.pool),
    ];
    let own = own.into_iter().filter(|(_, value)| !value.is_empty());
    own.map(|(key, value)| (key.to_owned(), label_value(value)))
        .chain(host.labels.clone())
        .chain(join.labels.clone())
        .collect()
}

fn label_value(text: &str) -> String {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let value: String = text.chars().filter(allowed).take(63).collect();
    value.trim_matches(['-', '_', '.']).to_owned()
}

fn registration(host: &Host, join: &Join, ailment: Option<Ailment>) -> Value {
    let taint = json!({"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"});
    let taints = Vec::from_iter(join.taints.iter().chain(join.uninitialized.then_some(&taint)));
    let memory = if host.instance_type.ends_with(".micro") { "1Gi" } else { "8Gi" };
    let resources = json!({"cpu": "2", "memory": memory, "pods": "110"});
    let addresses = [("InternalIP", &host.private_ip), ("Hostname", &host.hostname)];
    let addresses = addresses.iter().filter(|(_, address)| !address.is_empty());
    let mut conditions = vec![ready(Health::NotReady)];
    for pressure in ["MemoryPressure", "DiskPressure", "PIDPressure"] {
        conditions.push(condition(pressure, "False", &format!("KubeletHasNo{pressure}")));
    }
    if ailment == Some(Ailment::ReadonlyFilesystem) {
        conditions.push(condition("ReadonlyFilesystem", "True", "FilesystemIsReadOnly"));
    }
    json!({
        "spec": {"providerID": host.provider_id, "taints": taints},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": Vec::from_iter(addresses.map(|(type_, address)| json!({"type": type_, "address": address}))),
            "conditions": conditions,
            "nodeInfo": {
                "kubeletVersion": host.kubelet_version.as_deref().unwrap_or(KUBERNETES_VERSION),
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        },
    })
}

fn ready(health: Health) -> Value {
    match health {
        Health::Ready => condition("Ready", "True", "KubeletReady"),
        Health::NotReady => condition("Ready", "False", "KubeletNotReady"),
        Health::Unreachable => condition("Ready", "Unknown", "NodeStatusUnknown"),
    }
}

fn with_message([type_, status, reason, message]: [String; 4]) -> Value {
    let mut condition = condition(&type_, &status, &reason);
    condition["message"] = message.into();
    condition
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({"type": type_, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::{Method, Request, Response};
    use kube::client::Body;

    use super::*;

    /// Three tries against a server that has the Node, and fails the first with `code`.
    async fn registers(code: u16) -> Option<String> {
        let tries = Arc::new(AtomicUsize::new(0));
        let counter = tries.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let refusal = |code| {
                let reason = if code == 409 { "AlreadyExists" } else { "Timeout" };
                (code, json!({"status": "Failure", "code": code, "reason": reason}))
            };
            let (code, body) = match *request.method() {
                Method::POST if counter.fetch_add(1, Ordering::Relaxed) == 0 => refusal(code),
                Method::POST => refusal(409),
                _ => (200, json!({"metadata": {"uid": "stored"}, "spec": {"providerID": "old"}})),
            };
            let answer =
                Response::builder().status(code).body(Body::from(body.to_string().into_bytes()));
            async { Ok::<_, Infallible>(answer.unwrap()) }
        });
        let resource = ApiResource::erase::<Node>(&());
        let nodes = Api::all_with(kube::Client::new(server, "default"), &resource);
        let node = DynamicObject::new("a", &resource).data(json!({"spec": {"providerID": "ours"}}));
        register(&nodes, &node, || tries.load(Ordering::Relaxed) < 3).await
    }

    #[tokio::test]
    async fn a_kubelet_takes_the_node_that_has_its_name() {
        assert_eq!(registers(504).await.as_deref(), Some("stored"), "after a lost answer");
        assert_eq!(registers(409).await.as_deref(), Some("stored"), "from an earlier instance");
    }
}
