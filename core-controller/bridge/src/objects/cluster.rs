//! Cluster-level objects, which are ready once their provider finds the cluster usable.

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::FailureDomain;
use poolwright_engine::{Engine, Pass, Reason, meta};
use poolwright_proto::{self as proto, Capability, CheckClusterRequest, CheckClusterResponse};
use serde_json::{Value, json};

use crate::{
    NotReady,
    digest::digest,
    job::Job,
    not_ready::PassError,
    objects::controller::{KindController, Owned},
    request,
    role::Role,
    session::{
        CallKind, Pacer,
        cluster_access::{self, Keeper},
    },
    status::OfCluster,
};

pub(crate) struct Clusters;

#[derive(Default)]
pub(crate) struct Checks {
    pacer: Pacer,
    cluster_access: cluster_access::Attempts,
    passed: Option<(String, CheckClusterResponse)>,
}

impl KindController for Clusters {
    type Owner = ();
    type Memory = Checks;

    fn owner(_: &Engine, _: &Pass, object: &DynamicObject) -> Option<Owned<()>> {
        Some(Owned { by: (), cluster: meta::owner(object, "Cluster")?.name.clone(), paused: false })
    }

    async fn reconcile(
        job: &mut Job<'_>,
        owner: Option<()>,
        checks: &mut Checks,
    ) -> Result<(), PassError> {
        if job.is_deleting() {
            return Ok(());
        }
        owner.ok_or_else(|| {
            NotReady::waiting(Reason::WaitingForOwner, "no Cluster refers to it yet")
        })?;
        let checked = match job.provider.catalog.offers(Capability::CheckCluster) {
            true => check(job, checks).await?,
            false => CheckClusterResponse::default(),
        };
        let is_unset =
            job.config()["controlPlaneEndpoint"]["host"].as_str().is_none_or(str::is_empty);
        if let Some(endpoint) = endpoint(&checked.control_plane_endpoint).filter(|_| is_unset) {
            job.edit(|object| object.data["spec"]["controlPlaneEndpoint"] = endpoint).await?;
        }

        let mut zones = checked.failure_domains;
        zones.sort();
        zones.dedup();
        zones.retain(|zone| !zone.is_empty());
        let domain = |name| FailureDomain { name, ..Default::default() };
        let domains: Vec<_> = zones.into_iter().take(100).map(domain).collect();
        let report = &mut job.report;
        report.status.set_provisioned();
        report.status.cluster = OfCluster {
            failure_domains: Some(domains).filter(|domains| !domains.is_empty()),
            join: checked.join,
            external_managed_control_plane: (job.served.origin.role == Role::ControlPlane)
                .then_some(true),
        };
        report.ignored_fields(&checked.ignored_fields);
        report.complete = true;
        Ok(())
    }
}

/// Asks once for each version of the cluster's objects.
async fn check(job: &mut Job<'_>, checks: &mut Checks) -> Result<CheckClusterResponse, NotReady> {
    let (cluster, catalog) = (job.cluster()?, &job.provider.catalog);
    let objects = cluster.objects(job, catalog).await?;
    let identity = request::identity_of(catalog, objects.iter().map(|object| &**object));
    let request = CheckClusterRequest {
        cluster: Some(proto::Cluster {
            installation: job.served.bridge.settings.installation.clone(),
            namespace: job.object.namespace().unwrap_or_default(),
            name: cluster.key.name.clone(),
            objects: objects.iter().map(|object| request::plain_object(object)).collect(),
            ..Default::default()
        }),
        credentials: Some(job.access(identity.as_ref()).await?.credentials),
        access_only: false,
    };
    if job.served.origin.role == Role::ControlPlane {
        cluster_access::keep(job, &mut checks.cluster_access, Keeper::ControlPlane, &request).await;
    }
    let asked = digest(&request);
    if let Some((_, answer)) = checks.passed.as_ref().filter(|(passed, _)| *passed == asked) {
        return Ok(answer.clone());
    }
    let answer = checks.pacer.read(job, CallKind::Resolve, request).await?;
    job.pass_on(&answer.warnings);
    checks.passed = Some((asked, answer.clone()));
    Ok(answer)
}

fn endpoint(url: &str) -> Option<Value> {
    let uri: tonic::transport::Uri = url.parse().ok()?;
    Some(json!({"host": uri.host()?, "port": uri.port_u16().unwrap_or(443)}))
}
