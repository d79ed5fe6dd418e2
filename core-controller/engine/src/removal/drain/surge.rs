//! Starts the successor of a Deployment's only Pod before that Pod is evicted.
//!
//! The Pod loses the label that ties it to its ReplicaSet, which then makes another. Services and
//! disruption budgets go on counting it. No object that is kept in Git changes, and all that a later
//! pass needs to know is on the Pod.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PersistentVolumeClaim};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    pod::Pod,
    pods::{condition, node_of, workload_of},
};
use crate::{Error, Key, Workload, size::Amount};

const HASH_LABEL: &str = "pod-template-hash";
const ANNOTATION: &str = "poolwright.dev/detached";
/// Proxies and load balancers learn of a ready Pod within this.
const PROPAGATION: Duration = Duration::from_secs(3);
/// How long a Deployment is taken to still have several replicas, so that it is not read for each Pod.
const KEPT: Duration = Duration::from_secs(2);

/// What a detached Pod was.
#[derive(Serialize, Deserialize)]
struct Detached {
    workload: String,
    hash: String,
    since: Timestamp,
}

impl Detached {
    fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.annotations().get(ANNOTATION)?).ok()
    }
}

/// Whether a Pod has to wait for its successor, which this starts. `patience` is for how long.
pub(super) async fn awaits_successor(
    workload: &Workload,
    pod: &Pod,
    patience: Duration,
    now: Timestamp,
) -> Result<bool, Error> {
    let failed = |verb| move |error| Error::request(verb, "Pod", Key::of(pod), error);
    if condition(pod, "Ready", "True").is_none() {
        return Ok(false);
    }
    if let Some(detached) = Detached::of(pod) {
        let serves = |other: &Pod| {
            let ready =
                condition(other, "Ready", "True").and_then(|it| it.last_transition_time.as_ref());
            other.metadata.deletion_timestamp.is_none()
                && node_of(other) != node_of(pod)
                && workload_of(other).as_ref() == Some(&detached.workload)
                && ready.is_some_and(|since| since.0 + PROPAGATION <= now)
        };
        let (params, mut is_served) = (ListParams::default().labels(HASH_LABEL), false);
        let listed =
            crate::pages::visit(api(workload, pod), params, |other| is_served |= serves(&other));
        listed.await.map_err(failed("find the successor of"))?;
        return Ok(now < detached.since + patience && !is_served);
    }
    let (Some(name), Some(hash)) = (workload_of(pod), pod.labels().get(HASH_LABEL)) else {
        return Ok(false);
    };
    if !can_run_twice(workload, pod, &name).await.map_err(failed("read the Deployment of"))? {
        return Ok(false);
    }
    let detached = json!(Detached { workload: name, hash: hash.clone(), since: now }).to_string();
    mark(workload, pod, Value::Null, detached.into()).await.map(|()| true)
}

/// Gives a Pod that is to stay after all back to its ReplicaSet, which then drops the spare one.
pub(super) async fn take_back(workload: &Workload, pod: &Pod) -> Result<(), Error> {
    match Detached::of(pod) {
        Some(detached) => mark(workload, pod, detached.hash.into(), Value::Null).await,
        None => Ok(()),
    }
}

async fn can_run_twice(workload: &Workload, pod: &Pod, name: &str) -> kube::Result<bool> {
    let (client, namespace) = (&workload.client, &pod.namespace().unwrap_or_default());
    let Some((_, own_name)) = name.strip_prefix("Deployment ").and_then(|it| it.split_once('/'))
    else {
        return Ok(false);
    };
    if workload.replicated.lock().get(name).is_some_and(|seen| seen.elapsed() < KEPT) {
        return Ok(false);
    }
    let deployment =
        Api::<Deployment>::namespaced(client.clone(), namespace).get_opt(own_name).await?;
    let spec = deployment.and_then(|it| it.spec).unwrap_or_default();
    if spec.replicas > Some(1) {
        let mut replicated = workload.replicated.lock();
        replicated.retain(|_, seen| seen.elapsed() < KEPT);
        replicated.insert(name.to_owned(), Instant::now());
    }
    // The strategy Recreate has no surge.
    let surge = spec.strategy.and_then(|it| it.rolling_update?.max_surge);
    if spec.replicas != Some(1) || surge.is_none_or(|surge| Amount::from(&surge).is_zero()) {
        return Ok(false);
    }
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    for claim in volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
        let found = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace)
            .get_opt(&claim.claim_name)
            .await?;
        let modes = found.and_then(|it| it.spec?.access_modes).unwrap_or_default();
        let is_read_only = claim.read_only == Some(true) || modes.len() == 1;
        if !modes
            .iter()
            .any(|mode| mode == "ReadWriteMany" || (mode == "ReadOnlyMany" && is_read_only))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn mark(workload: &Workload, pod: &Pod, hash: Value, detached: Value) -> Result<(), Error> {
    let metadata = json!({"uid": pod.uid(), "labels": {HASH_LABEL: hash}, "annotations": {ANNOTATION: detached}});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let patched =
        api(workload, pod).patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await;
    patched.map(drop).map_err(|error| Error::request("patch", "Pod", Key::of(pod), error))
}

fn api(workload: &Workload, pod: &Pod) -> Api<Pod> {
    Api::namespaced(workload.client.clone(), &pod.namespace().unwrap_or_default())
}
