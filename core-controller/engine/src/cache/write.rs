//! Writes, whose answers go straight into the cache.

use std::sync::Arc;

use kube::{
    Api, ResourceExt,
    api::{
        DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Cache, Cached,
    difference::{Difference, difference},
    store::trimmed,
    watch::{Guarded, Scope},
};
use crate::{Error, Key, error::status_of, meta, pages};

pub(crate) const FIELD_MANAGER: &str = "poolwright";

impl<K: Cached + Serialize> Serialize for Guarded<K> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0
            .as_ref()
            .map_err(|(_, error)| serde::ser::Error::custom(error))?
            .serialize(serializer)
    }
}

impl<K: Cached> Cache<K> {
    /// Reads one object from the API server into the cache, as after a reply was lost.
    pub async fn refresh(&self, key: &Key) -> Result<Option<Arc<K>>, Error> {
        let held = self.peek(key);
        match self
            .api(key)
            .get_opt(&key.name)
            .await
            .map_err(|error| self.failed("read", key, error))?
        {
            Some(answer) => self.take(answer).map(Some),
            None => {
                if let Some(held) = held {
                    self.store.lock().answered_gone(&held);
                }
                Ok(None)
            }
        }
    }

    /// Reads the objects with a label from the API server into the cache, for a choice that must
    /// not miss an edit which the watch has yet to deliver.
    pub async fn refresh_labelled(
        &self,
        namespace: &str,
        label: &str,
        value: &str,
    ) -> Result<(), Error> {
        let key = Key::new(namespace, value);
        let params = ListParams::default().labels(&format!("{label}={value}"));
        let listed = self.api(&key).list(&params).await;
        for answer in listed.map_err(|error| self.failed("list", &key, error))? {
            if answer.0.is_ok() {
                self.take(answer)?;
            }
        }
        Ok(())
    }

    /// Reads every object of a kind that has no namespace from the API server into the cache.
    pub(crate) async fn refresh_all(&self) -> Result<(), Error> {
        let key = Key::global("");
        // One that cannot be read is left to the watch, which reports it.
        let listed = pages::visit(self.api(&key), ListParams::default(), |it| drop(self.take(it)));
        listed.await.map_err(|error| self.failed("list", &key, error))
    }

    /// Deletes this very object, and not a later one of its name. One that is gone, or already
    /// being deleted, costs no request.
    pub async fn delete(&self, object: &K) -> Result<(), Error> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        self.send_delete(object, PropagationPolicy::Background).await.map(drop)
    }

    /// Has the garbage collector spare what a deleted object owns. Returns the object, if it is left.
    pub(crate) async fn orphan_dependents(&self, object: &K) -> Result<Option<Arc<K>>, Error> {
        self.send_delete(object, PropagationPolicy::Orphan).await
    }

    async fn send_delete(
        &self,
        object: &K,
        policy: PropagationPolicy,
    ) -> Result<Option<Arc<K>>, Error> {
        let key = Key::of(object);
        let params = DeleteParams {
            preconditions: Some(Preconditions {
                uid: object.meta().uid.clone(),
                resource_version: None,
            }),
            propagation_policy: Some(policy),
            ..Default::default()
        };
        match self.api(&key).delete(&key.name, &params).await.map(|answer| answer.left()) {
            // A Status passes for an object of a kind whose fields are all optional.
            Ok(Some(Guarded(Ok(left)))) if left.meta().deletion_timestamp.is_some() => {
                self.store.lock().note_cascade(&left, true);
                return self.take(Guarded(Ok(left))).map(Some);
            }
            Err(error) if !matches!(status_of(&error), Some(404 | 409)) => {
                return Err(self.failed("delete", &key, error));
            }
            _ => self.store.lock().answered_gone(object),
        }
        Ok(None)
    }

    /// Sends a JSON merge patch, which holds only if `object` is still the latest version.
    pub async fn patch(&self, object: &K, patch: Value) -> Result<Arc<K>, Error> {
        self.send_patch(object, Difference::of_patch(&patch)?, false).await
    }

    /// Adds or removes a finalizer, on a kind that need not be writable as a whole.
    pub async fn set_finalizer(
        &self,
        object: &K,
        finalizer: &str,
        held: bool,
    ) -> Result<(), Error> {
        let mut edited = object.clone();
        match held {
            true => meta::add_finalizer(&mut edited, finalizer),
            false => meta::remove_finalizer(&mut edited, finalizer),
        }
        if edited.finalizers() != object.finalizers() {
            self.patch(object, json!({"metadata": {"finalizers": edited.finalizers()}})).await?;
        }
        Ok(())
    }

    async fn send_patch(
        &self,
        object: &K,
        mut patch: Difference,
        status: bool,
    ) -> Result<Arc<K>, Error> {
        let key = Key::of(object);
        // Several controllers write to one object. The later of two would only be refused.
        let semaphore = self.patching.of(key.clone());
        let _turn = semaphore.acquire().await;
        if self.store.lock().has_newer(&key, object) {
            return Err(Error::Stale { kind: self.kind(), key });
        }
        patch.require_version(object.meta().resource_version.as_deref())?;
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..Default::default() };
        let (api, patch) = (self.api(&key), Patch::Merge(patch));
        let answer = match status {
            true => api.patch_status(&key.name, &params, &patch).await,
            false => api.patch(&key.name, &params, &patch).await,
        };
        match answer {
            Ok(answer) => self.take(answer),
            Err(error) if matches!(status_of(&error), Some(404 | 409)) => {
                self.refresh(&key).await?;
                Err(Error::Stale { kind: self.kind(), key })
            }
            Err(error) => {
                Err(self.failed(if status { "write the status of" } else { "update" }, &key, error))
            }
        }
    }

    fn take(&self, answer: Guarded<K>) -> Result<Arc<K>, Error> {
        let object = trimmed(
            answer
                .0
                .map_err(|(_, error)| <serde_json::Error as serde::de::Error>::custom(error))?,
        );
        let meta = object.meta();
        let finalized =
            meta.deletion_timestamp.is_some() && meta.finalizers.as_ref().is_none_or(Vec::is_empty);
        match finalized {
            true => self.store.lock().answered_gone(&object),
            false => self.store.lock().answered(object.clone()),
        }
        Ok(object)
    }

    fn api(&self, key: &Key) -> Api<Guarded<K>> {
        Api::all_with(self.client.clone(), &Scope::new(&self.kind, Some(&key.namespace)))
    }

    fn failed(&self, verb: &'static str, key: &Key, error: kube::Error) -> Error {
        Error::request(verb, self.kind(), key.clone(), error)
    }
}

impl<K: Cached + Serialize + PartialEq> Cache<K> {
    /// Creates a named object. If that fails in a way that leaves it open whether the object
    /// exists, the API server is asked, so that a lost reply cannot lead to a second one.
    pub async fn create(&self, object: K) -> Result<Arc<K>, Error> {
        let key = Key::of(&object);
        let params =
            PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..Default::default() };
        match self.api(&key).create(&params, &Guarded(Ok(object))).await {
            Ok(answer) => self.take(answer),
            Err(error) => match status_of(&error) {
                None | Some(409 | 500..) if self.refresh(&key).await?.is_some() => {
                    Err(Error::Stale { kind: self.kind(), key })
                }
                _ => Err(self.failed("create", &key, error)),
            },
        }
    }

    /// Edits an object, but for a status that is a subresource. No change costs no request.
    pub async fn update(
        &self,
        object: &Arc<K>,
        edit: impl FnOnce(&mut K),
    ) -> Result<Arc<K>, Error> {
        match difference(&**object, edit)? {
            Some(patch) => self.send_patch(object, patch, false).await,
            None => Ok(object.clone()),
        }
    }

    /// Edits an object's status subresource. No change costs no request.
    pub async fn update_status(
        &self,
        object: &Arc<K>,
        edit: impl FnOnce(&mut K),
    ) -> Result<Arc<K>, Error> {
        match difference(&**object, edit)?.and_then(Difference::of_status) {
            Some(patch) => self.send_patch(object, patch, true).await,
            None => Ok(object.clone()),
        }
    }
}
