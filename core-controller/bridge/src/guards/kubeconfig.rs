//! Keeps a Cluster's kubeconfig Secret until its last Node has been drained.
//!
//! Deleting a namespace or a whole manifest deletes the Secret along with the pools that need it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, core::PartialObjectMeta};
use poolwright_api::keys;
use poolwright_engine::{
    Cache, Engine, Error, Index, KUBECONFIG_SUFFIX, Key, Mode, Next, Pass, Reconciler,
};

use crate::{registry::Origin, role::Role};

const FINALIZER: &str = "poolwright.dev/drain";

pub(crate) async fn run(engine: Engine) -> Result<(), Error> {
    let secrets = engine.secrets(engine.settings.namespace.as_deref().unwrap_or_default()).await?;
    engine.control(secrets.clone(), Guard { engine: engine.clone(), secrets }).await;
    Ok(())
}

struct Guard {
    engine: Engine,
    secrets: Arc<Cache<PartialObjectMeta<Secret>>>,
}

impl Reconciler for Guard {
    type Object = PartialObjectMeta<Secret>;
    type Memory = ();

    /// Shards see all objects whatever their `--watch-filter`, so they all come to the same answer.
    fn wants(&self, _: &Engine, secret: &Self::Object) -> bool {
        secret.metadata.name.as_ref().is_some_and(|name| name.ends_with(KUBECONFIG_SUFFIX))
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        secret: Arc<Self::Object>,
        (): &mut (),
    ) -> Result<Next, Error> {
        let (name, namespace) = (secret.name_any(), secret.namespace().unwrap_or_default());
        let cluster = name.strip_suffix(KUBECONFIG_SUFFIX).unwrap_or_default();
        let is_needed = self.may_have_nodes(pass, &namespace, cluster).await?;
        self.secrets.set_finalizer(&secret, FINALIZER, is_needed).await?;
        Ok(Next::OnChange)
    }
}

impl Guard {
    async fn may_have_nodes(
        &self,
        pass: &Pass,
        namespace: &str,
        cluster: &str,
    ) -> Result<bool, Error> {
        let engine = &self.engine;
        let all = || Index::Cluster(Key::new(namespace, cluster));
        let labelled = || Index::label(namespace, keys::CLUSTER_NAME_LABEL, cluster);
        // Under upstream's core, many Clusters have no node of ours, and their Secrets are left alone.
        if engine.settings.mode == Mode::Standalone
            && (engine.pools.any(pass, all(), |_| true)
                || engine.sets.any(pass, all(), |_| true)
                || engine.machines.any(pass, labelled(), |_| true))
        {
            return Ok(true);
        }
        for crd in engine.crds.list(pass, Index::All) {
            let has_instances = Origin::of(&crd)
                .is_some_and(|origin| matches!(origin.role, Role::Pool | Role::Machine));
            if let Some(kind) = crd.resource().filter(|_| has_instances)
                && let Some(cache) =
                    engine.objects(pass, &kind.group, &kind.kind, namespace).await?
                && cache.any(pass, labelled(), |_| true)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
