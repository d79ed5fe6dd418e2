//! Letting a deleted object go while all that it owned stays, in Kubernetes and in the cloud.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::ApiResource, core::PartialObjectMeta};
use poolwright_api::GROUP;
use serde_json::json;

use crate::{Cache, Cached, Cascade, Engine, Error, Index, Key, Next, Pass, meta};

impl Engine {
    /// Whether the CRD of a kind is being deleted. The API server is asked, because the watch of
    /// the objects may be ahead of the watch of CRDs.
    pub async fn is_uninstalling(&self, kind: &ApiResource) -> Result<bool, Error> {
        if kind.group.is_empty() {
            return Ok(false);
        }
        let key = Key::global(format!("{}.{}", kind.plural, kind.group));
        let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.client.clone());
        let shared = self.uninstalling.lock().entry(key.clone()).or_default().clone();
        let read = async {
            let crd = crds.get_opt(&key.name).await;
            let crd = crd.map_err(|error| Error::request("read", "CRD", key.clone(), error))?;
            Ok(crd.is_none_or(|crd| meta::is_deleting(&crd)))
        };
        shared.get(read).await
    }

    /// Carries out a deletion with `--cascade=orphan`.
    pub async fn orphan<K: Cached>(&self, cache: &Cache<K>, object: &K) -> Result<Next, Error> {
        self.abandon(cache, object, "it was deleted with --cascade=orphan").await?;
        Ok(Next::OnChange)
    }

    /// What the object owned is adopted when it is applied again.
    pub(super) async fn abandon<K: Cached>(
        &self,
        cache: &Cache<K>,
        object: &K,
        why: &str,
    ) -> Result<(), Error> {
        if !object.finalizers().iter().any(|finalizer| meta::is_our_finalizer(finalizer)) {
            return Ok(());
        }
        // A second request adds the finalizer `orphan` again. A garbage collector that misses its
        // removal in between sees no change, and never lets the object go.
        let left = match cache.cascade(object) {
            Some(Cascade::Orphan) => Some(Arc::new(object.clone())),
            _ => cache.orphan_dependents(object).await?,
        };
        if let Some(object) = left {
            self.release(cache, &object).await?;
            let note = format!("{why}, so its instances are left running");
            tracing::warn!(kind = %cache.kind(), object = %Key::of(&*object), "{note}");
            self.warn(cache, &object, "Orphaned", note);
        }
        Ok(())
    }

    /// Removes our finalizers, after the references to the object. The garbage collector orphans
    /// only the dependents that it has seen, and would delete the others later.
    pub(super) async fn release<K: Cached>(
        &self,
        cache: &Cache<K>,
        owner: &K,
    ) -> Result<(), Error> {
        let uid = owner.uid().unwrap_or_default();
        disown(&self.deployments, &uid).await?;
        disown(&self.pools, &uid).await?;
        disown(&self.sets, &uid).await?;
        disown(&self.machines, &uid).await?;
        let (pass, namespace) = (Pass::default(), owner.namespace().unwrap_or_default());
        for crd in self.crds.list(&pass, Index::All) {
            let kind = crd.resource().filter(|kind| kind.group != GROUP && crd.is_namespaced());
            // Core adopts bootstrap configs and infrastructure objects of others' kinds too.
            if let Some(kind) = kind.filter(|kind| crd.is_ours() || self.kinds.is_watched(kind))
                && !meta::is_deleting(&*crd)
                && let Some(cache) =
                    self.objects(&pass, &kind.group, &kind.kind, &namespace).await?
            {
                disown(&cache, &uid).await?;
            }
        }
        let others: Vec<_> =
            owner.finalizers().iter().filter(|it| !meta::is_our_finalizer(it)).collect();
        cache.patch(owner, json!({"metadata": {"finalizers": others}})).await.map(drop)
    }
}

async fn disown<K: Cached>(cache: &Cache<K>, uid: &str) -> Result<(), Error> {
    for dependent in cache.list(&Pass::default(), Index::Owner(uid.to_owned())) {
        let others: Vec<_> =
            dependent.owner_references().iter().filter(|held| held.uid != uid).collect();
        cache.patch(&dependent, json!({"metadata": {"ownerReferences": others}})).await?;
    }
    Ok(())
}
