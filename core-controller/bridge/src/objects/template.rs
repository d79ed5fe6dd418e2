//! Machine templates: what their nodes offer, and the Secrets that their bootstrap data needs.

use std::sync::Arc;

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::MachineSet;
use poolwright_engine::contract::refers_to;
use poolwright_engine::{Engine, Index, Key, Pass, Reason};

use crate::{
    NotReady,
    job::Job,
    not_ready::PassError,
    objects::controller::{KindController, Owned},
    request,
    session::{Inputs, Resolver, describe_node},
};

pub(crate) struct Templates;

impl KindController for Templates {
    /// The Kubernetes version, which picks the image.
    type Owner = String;
    type Memory = Resolver;

    fn owner(engine: &Engine, pass: &Pass, object: &DynamicObject) -> Option<Owned<String>> {
        let refers_here =
            |set: &Arc<MachineSet>| refers_to(&set.spec.template.spec.infrastructure_ref, object);
        let sets = engine.sets.list(pass, Index::Id(Key::of(object).to_string()));
        let set =
            sets.into_iter().filter(refers_here).max_by_key(|set| set.creation_timestamp())?;
        let by = request::kubernetes_version(&set.spec.template.spec);
        Some(Owned { by, cluster: set.spec.cluster_name.clone(), paused: false })
    }

    async fn reconcile(
        job: &mut Job<'_>,
        version: Option<String>,
        resolver: &mut Resolver,
    ) -> Result<(), PassError> {
        if job.is_deleting() {
            return Ok(());
        }
        let version = version.ok_or_else(|| {
            NotReady::waiting(Reason::WaitingForOwner, "no MachineSet refers to it")
        })?;
        let mut inputs = Inputs::gather(job, &job.config()["template"]["spec"]).await?;
        inputs.spec.kubernetes_version = version;
        let credentials = job.access(inputs.identity.as_ref()).await?.credentials;
        let mut pool = inputs.new_record(job).pool(&job.object);
        pool.kind = job.served.origin.kind.clone();

        let resolved = resolver.resolve(job, pool, credentials, inputs.spec).await?;
        describe_node(&mut job.report.status, resolved.node.as_ref());
        job.report.ignored_fields(&resolved.ignored_fields);
        job.report.complete = true;
        Ok(())
    }
}
