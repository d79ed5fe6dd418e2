//! The watch that fills a cache.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Resource,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use serde::{
    Deserialize, Deserializer,
    de::{Error as _, value::MapDeserializer},
};
use serde_json::value::{RawValue, to_raw_value};

use super::{
    Cached,
    store::{Store, trimmed},
};
use crate::{
    Error, Key, backoff,
    error::{describe, retry_after_of, status_of},
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// A watch that has not failed for this long starts again from the shortest pause.
const RECOVERY: Duration = Duration::from_secs(12);
/// A watch that resumes says nothing, so an attempt that has not failed in this time counts as good.
const TIME_TO_FAIL: Duration = Duration::from_secs(2);
/// Each watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const RENEWAL_SECONDS: u32 = 60;

/// How the watch is doing.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Progress {
    Starting,
    Failing(String),
    Synced,
    /// Synced, and the watch has failed again and again. It is next tried at this time.
    Stale(String, Instant),
}

/// Says whether a cache is still being kept up to date.
#[derive(Clone)]
pub(crate) struct WatchHealth {
    pub(super) kind: String,
    pub(super) progress: tokio::sync::watch::Receiver<Progress>,
}

impl WatchHealth {
    pub(crate) fn is_running(&self) -> bool {
        self.progress.has_changed().is_ok()
    }

    /// Fails while the watch keeps failing.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match &*self.progress.borrow() {
            Progress::Stale(cause, next_try) if Instant::now() < *next_try + TIME_TO_FAIL => {
                Err(Error::Watch { kind: self.kind.clone(), cause: cause.clone() })
            }
            _ => Ok(()),
        }
    }
}

pub(super) async fn run<K: Cached>(
    api: Api<Guarded<K>>,
    kind: String,
    store: Arc<Mutex<Store<K>>>,
    progress: tokio::sync::watch::Sender<Progress>,
) {
    let mut events = pin!(watcher(api, watcher::Config::default().timeout(RENEWAL_SECONDS)));
    let (mut failures, mut failed_at, mut synced) = (0, Instant::now(), false);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => store.lock().list_started(),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                failures = 0;
                match object.0 {
                    Ok(object) => store.lock().watch_applied(trimmed(object)),
                    Err((_, ref error)) => {
                        let key = Key::of(&object);
                        tracing::warn!(%kind, object = %key, %error, "ignoring a version that cannot be read");
                        store.lock().still_exists(key);
                    }
                }
            }
            Ok(Event::Delete(object)) => {
                let meta = object.meta();
                let version = meta.resource_version.as_deref().and_then(|text| text.parse().ok());
                let uid = meta.uid.as_deref().unwrap_or_default();
                store.lock().watch_deleted(Key::of(&object), uid, version.unwrap_or(0));
            }
            Ok(Event::InitDone) => {
                store.lock().list_done();
                synced = true;
                progress.send_replace(Progress::Synced);
            }
            Err(error) => {
                let (cause, status, asked) = match &error {
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error) => {
                        (describe(error), status_of(error), retry_after_of(error))
                    }
                    other => (other.to_string(), None, None),
                };
                if std::mem::replace(&mut failed_at, Instant::now()).elapsed() > RECOVERY {
                    failures = 0;
                }
                let pause = backoff::pause(FIRST_RETRY, LONGEST_RETRY, failures)
                    .max(asked.unwrap_or_default());
                if failures >= 6 {
                    tracing::warn!(%kind, %cause, "the watch keeps failing");
                }
                // A CRD that is moments old may answer with an error or two.
                if failures >= 3 {
                    progress.send_replace(match (synced, status) {
                        (false, _) => Progress::Failing(cause),
                        // Its CRD has been deleted, after all of its objects.
                        (true, Some(404)) => Progress::Synced,
                        (true, _) => Progress::Stale(cause, failed_at + pause),
                    });
                }
                tokio::time::sleep(pause).await;
                failures += 1;
            }
        }
    }
}

/// A kind, and the namespace to which requests about it are limited.
#[derive(Clone)]
pub(super) struct Scope<T> {
    kind: T,
    namespace: Option<String>,
}

impl<T: Clone> Scope<T> {
    pub(super) fn new(kind: &T, namespace: Option<&str>) -> Self {
        Self {
            kind: kind.clone(),
            namespace: namespace.filter(|name| !name.is_empty()).map(str::to_owned),
        }
    }
}

/// An object, or the metadata of one that is malformed, which must not end the watch of the rest.
///
/// Unlike kube's `DeserializeGuard`, it keeps a metadata-only watch metadata-only.
#[derive(Clone, Debug)]
pub(super) struct Guarded<K>(pub(super) Result<K, (Box<ObjectMeta>, String)>);

impl<'de, K: Cached> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // As text it may have any depth, while a parser gives up at 128 levels.
        let mut fields = Fields::deserialize(deserializer)?;
        // `managedFields` are half of an object, and as a tree they cost more than all the rest.
        let metadata = fields.get("metadata").map_or("{}", |metadata| metadata.get());
        let mut metadata: Fields<'_> = serde_json::from_str(metadata).map_err(D::Error::custom)?;
        metadata.remove("managedFields");
        let metadata = to_raw_value(&metadata).map_err(D::Error::custom)?;
        fields.remove("metadata");
        let fields = fields.iter().map(|(name, value)| (name.as_str(), *value));
        let fields = fields.chain([("metadata", &*metadata)]);
        let error = match K::deserialize(MapDeserializer::new(fields)) {
            Ok(object) => return Ok(Self(Ok(object))),
            Err(error) => serde_json::Error::to_string(&error),
        };
        let Identity { name, namespace, uid, resource_version } =
            serde_json::from_str(metadata.get()).map_err(D::Error::custom)?;
        let meta = ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() };
        Ok(Self(Err((Box::new(meta), error))))
    }
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Not all of the metadata, which may be what is malformed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl<K: Cached> Resource for Guarded<K> {
    type DynamicType = Scope<K::DynamicType>;
    type Scope = DynamicResourceScope;

    fn kind(scope: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(&scope.kind)
    }

    fn group(scope: &Self::DynamicType) -> Cow<'_, str> {
        K::group(&scope.kind)
    }

    fn version(scope: &Self::DynamicType) -> Cow<'_, str> {
        K::version(&scope.kind)
    }

    fn plural(scope: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(&scope.kind)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn url_path(scope: &Self::DynamicType, _: Option<&str>) -> String {
        K::url_path(&scope.kind, scope.namespace.as_deref())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|(meta, _)| &**meta, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|(meta, _)| &mut **meta, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use poolwright_api::Machine;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_malformed_or_very_deep_object_keeps_its_name() {
        let deep = (0..200).fold(json!({}), |inner, _| Value::from_iter([("f:a", inner)]));
        for fields in [json!({}), deep] {
            let metadata =
                json!({"name": "m", "namespace": "ns", "managedFields": [{"fieldsV1": fields}]});
            let json = json!({"metadata": metadata, "spec": {"clusterName": 7}});
            let guarded: Guarded<Machine> = serde_json::from_str(&json.to_string()).unwrap();
            assert!(guarded.0.is_err());
            assert_eq!(Key::of(&guarded), Key::new("ns", "m"));
        }
    }
}
