//! The kubeconfig Secret of a cluster whose provider gives short-lived credentials for its API.

use std::time::{Duration, SystemTime};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::PostParams, core::PartialObjectMeta};
use poolwright_api::keys;
use poolwright_engine::{Error, KUBECONFIG_SUFFIX, Key, SecretData, meta};
use poolwright_proto::{Capability, CheckClusterRequest, ClusterAccess, time};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{CallKind, Pacer};
use crate::{NotReady, digest::digest, job::Job};

/// When the token is due to be replaced.
const RENEW_AT: &str = "poolwright.dev/renew-at";
/// The digest of what core wrote. A Secret that holds anything else is its user's.
const WRITTEN: &str = "poolwright.dev/kubeconfig-digest";
/// How much later than the control plane a pool renews the token.
const POOLS_DELAY: Duration = Duration::from_secs(60);
const SHORTEST_LIFE: Duration = Duration::from_secs(30);
/// The API server keeps an Event for an hour, so a failure that lasts is told again after this.
const WARN_AGAIN: Duration = Duration::from_secs(30 * 60);

/// What is remembered of the attempts at a token.
#[derive(Default)]
pub(crate) struct Attempts {
    pacer: Pacer,
    /// Why the last one failed, and when that was told.
    warned: Option<(String, Instant)>,
}

/// Who keeps the Secret fresh.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeper {
    /// It also makes the Secret, and owns it.
    ControlPlane,
    /// Nodes are still drained when the control plane's object has been deleted along with them.
    Pool,
}

/// Makes or renews the Secret if that is due. A failure is only a warning here, as those who need
/// the cluster's API report that they cannot reach it.
pub(crate) async fn keep(
    job: &mut Job<'_>,
    attempts: &mut Attempts,
    keeper: Keeper,
    request: &CheckClusterRequest,
) {
    let name = request.cluster.as_ref().map_or("", |cluster| &cluster.name);
    let cluster = Key::new(job.namespace(), name);
    if !job.provider.catalog.offers(Capability::ClusterAccess)
        || job.engine.settings.self_cluster.as_ref() == Some(&cluster)
    {
        return;
    }
    let Err(cause) = renew(job, &mut attempts.pacer, keeper, &cluster, request).await else {
        attempts.warned = None;
        return;
    };
    let note = format!("Secret {name}{KUBECONFIG_SUFFIX} gets no token: {}", cause.message);
    let is_told = |(told, at): &(String, Instant)| *told == note && at.elapsed() < WARN_AGAIN;
    if !attempts.warned.as_ref().is_some_and(is_told) {
        job.warn("NoClusterAccess", note.clone());
        attempts.warned = Some((note, Instant::now()));
    }
    job.report.wake_in(job.engine.settings.poll_interval);
}

async fn renew(
    job: &mut Job<'_>,
    pacer: &mut Pacer,
    keeper: Keeper,
    cluster: &Key,
    request: &CheckClusterRequest,
) -> Result<(), NotReady> {
    let key = Key::new(&cluster.namespace, format!("{}{KUBECONFIG_SUFFIX}", cluster.name));
    let cache = job.engine.secrets(&key.namespace).await?;
    let found = cache.get(job.pass, &key);
    let is_due = match &found {
        Some(found) => is_due(job, keeper, found).await?,
        None => keeper == Keeper::ControlPlane,
    };
    if !is_due {
        return Ok(());
    }
    let request = CheckClusterRequest { access_only: true, ..request.clone() };
    let Some(access) = pacer.read(job, CallKind::Access, request).await?.access else {
        return Ok(());
    };
    let now = SystemTime::from(job.now);
    let life = access.expire_time.and_then(|at| time::from_timestamp(&at).duration_since(now).ok());
    let is_whole = access.endpoint.starts_with("https://")
        && access.certificate_authority.contains("-----BEGIN CERTIFICATE-----");
    let Some(life) = life.filter(|life| is_whole && *life >= SHORTEST_LIFE) else {
        let fault =
            "its access to the cluster lacks an https endpoint, an authority or time".to_owned();
        return Err(job.provider.client.misbehaved(fault).into());
    };
    let value = kubeconfig(&cluster.name, &access).to_string().into_bytes();
    let renew_at = job.now.checked_add(life / 2).unwrap_or(job.now);
    let annotations = json!({RENEW_AT: renew_at.to_string(), WRITTEN: digest(&value)});
    job.report.wake_in(life / 2);
    let data = json!({"value": ByteString(value.clone())});
    if let Some(found) = found {
        let metadata =
            json!({"annotations": annotations, "resourceVersion": found.resource_version()});
        return match cache.patch(&found, json!({"metadata": metadata, "data": data})).await {
            // Another keeper was quicker, and its write wakes this one.
            Err(error) if error.status() == Some(409) => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        };
    }

    // One that does not work would stand in the way of the user's own, and end a connection that
    // has outlived its Secret.
    let tried = job.engine.try_kubeconfig(&SecretData([("value".to_owned(), value)].into())).await;
    tried.map_err(|cause| {
        let message = format!(
            "the provider's identity cannot list the cluster's Nodes ({cause}); let it in with the \
             rights of node-rules.yaml, or create the Secret yourself"
        );
        NotReady::failed(poolwright_engine::Reason::AccessDenied, message)
    })?;
    let secret = json!({
        "metadata": {
            "name": key.name,
            "labels": {keys::CLUSTER_NAME_LABEL: cluster.name},
            "annotations": annotations,
            "ownerReferences": [meta::owner_reference(&job.served.cache.resource(), &*job.object)],
        },
        "type": "cluster.x-k8s.io/secret",
        "data": data,
    });
    let secret: Secret = serde_json::from_value(secret).map_err(Error::from)?;
    let api = Api::namespaced(job.engine.client.clone(), &key.namespace);
    let created = api.create(&PostParams::default(), &secret).await;
    match (cache.refresh(&key).await?, created) {
        (None, Err(error)) => Err(Error::request("create", "Secret", key, error).into()),
        _ => Ok(()),
    }
}

/// Whether the Secret is core's, and its token is due to be replaced.
async fn is_due(
    job: &mut Job<'_>,
    keeper: Keeper,
    secret: &PartialObjectMeta<Secret>,
) -> Result<bool, Error> {
    let annotations = secret.annotations();
    let Some(written) = annotations.get(WRITTEN) else { return Ok(false) };
    let renew_at = annotations.get(RENEW_AT).and_then(|at| at.parse::<jiff::Timestamp>().ok());
    let delay = if keeper == Keeper::Pool { POOLS_DELAY } else { Duration::ZERO };
    let due = renew_at.and_then(|at| at.checked_add(delay).ok()).unwrap_or(job.now);
    if due > job.now {
        job.report.wake_in(job.now.duration_until(due).unsigned_abs());
        return Ok(false);
    }
    let data = job.engine.secret(job.pass, &Key::of(secret)).await?;
    Ok(data.is_some_and(|data| data.0.get("value").is_some_and(|value| digest(value) == *written)))
}

fn kubeconfig(name: &str, access: &ClusterAccess) -> Value {
    let authority = ByteString(access.certificate_authority.clone().into_bytes());
    let cluster = json!({"server": access.endpoint, "certificate-authority-data": authority});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": access.token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    })
}
