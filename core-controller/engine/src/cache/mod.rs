//! A watched, indexed copy of the objects of one kind.

mod cascade;
mod difference;
mod index;
mod store;
mod watch;
mod write;

use std::{fmt::Debug, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Api, Client, Resource, api::ApiResource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

pub use self::{cascade::Cascade, index::Index};
use self::{store::Store, watch::Progress};
pub(crate) use self::{watch::WatchHealth, write::FIELD_MANAGER};
use crate::{Error, Key, Pass, semaphores::KeyedSemaphores};

/// How long a pass waits for a new watch before it reports it as failing.
const FIRST_LIST: Duration = Duration::from_secs(30);

/// A type that a [`Cache`] can hold.
pub trait Cached:
    Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    /// The value under which [`Index::Id`] finds it.
    fn lookup_id(&self) -> Option<String> {
        None
    }

    /// The name under which [`Index::Cluster`] finds it.
    fn cluster_name(&self) -> Option<&str> {
        None
    }

    /// Whether readers of `old` need to see this version.
    fn differs_from(&self, _old: &Self) -> bool {
        true
    }

    /// Gives back the room that reading it has left over. Worth it for kinds that come by thousands.
    fn compact(&mut self) {}

    /// Drops what an edit has left in it that the API server would not store.
    fn tidy(&mut self) {}
}

/// The objects of one kind. Reads never reach the API server, and wake the pass on change.
pub struct Cache<K: Cached> {
    client: Client,
    kind: K::DynamicType,
    store: Arc<Mutex<Store<K>>>,
    progress: tokio::sync::watch::Receiver<Progress>,
    watch: tokio::task::AbortHandle,
    patching: KeyedSemaphores<1>,
}

impl<K: Cached> Drop for Cache<K> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl<K: Cached> Cache<K> {
    /// Starts to watch one namespace, or all. The watch ends when the cache is dropped.
    pub fn start(client: Client, kind: K::DynamicType, namespace: Option<&str>) -> Arc<Self> {
        let store = Arc::<Mutex<Store<K>>>::default();
        let (report, progress) = tokio::sync::watch::channel(Progress::Starting);
        let api = Api::all_with(client.clone(), &watch::Scope::new(&kind, namespace));
        let watch =
            tokio::spawn(watch::run(api, K::kind(&kind).into_owned(), store.clone(), report));
        let (watch, patching) = (watch.abort_handle(), KeyedSemaphores::default());
        Arc::new(Self { client, kind, store, progress, watch, patching })
    }

    /// Waits until the first list is in.
    pub async fn synced(&self) -> Result<(), Error> {
        let mut progress = self.progress.clone();
        let settled = progress.wait_for(|progress| *progress != Progress::Starting);
        let cause = match tokio::time::timeout(FIRST_LIST, settled).await {
            Ok(Ok(progress)) => match &*progress {
                Progress::Failing(cause) => cause.clone(),
                _ => return Ok(()),
            },
            _ => "the API server has not answered".to_owned(),
        };
        Err(Error::Watch { kind: self.kind(), cause })
    }

    pub(crate) fn health(&self) -> WatchHealth {
        WatchHealth { kind: self.kind(), progress: self.progress.clone() }
    }

    /// The name of the kind.
    pub fn kind(&self) -> String {
        K::kind(&self.kind).into_owned()
    }

    /// The kind's group, version and names.
    pub fn resource(&self) -> ApiResource {
        ApiResource::erase::<K>(&self.kind)
    }

    /// How an Event names one of its objects.
    pub(crate) fn reference(&self, object: &K) -> ObjectReference {
        // The recorder would start a new series for each version.
        ObjectReference { resource_version: None, ..object.object_ref(&self.kind) }
    }

    /// One object. The pass is woken when it appears, changes or goes.
    pub fn get(&self, pass: &Pass, key: &Key) -> Option<Arc<K>> {
        let mut store = self.store.lock();
        store.read_one(pass, key, None);
        store.get(key)
    }

    /// A part of one object. The pass is woken only when that part changes, which matters where
    /// thousands of Machines read one busy Cluster or MachinePool.
    pub fn view<T>(&self, pass: &Pass, key: &Key, part: fn(&K) -> T) -> Option<T>
    where
        T: Clone + PartialEq + Send + 'static,
    {
        let mut store = self.store.lock();
        let value = store.get(key).as_deref().map(part);
        let seen = value.clone();
        store.read_one(
            pass,
            key,
            Some((part as usize, Box::new(move |new| new.map(part) == seen))),
        );
        value
    }

    /// The objects under an index, by name. The pass is woken when any of them changes, joins or
    /// leaves.
    pub fn list(&self, pass: &Pass, index: Index) -> Vec<Arc<K>> {
        let found = self.store.lock().read_many(pass, index);
        pass.note_list(found.len());
        found
    }

    /// Whether an object under an index passes a test of what never changes in it. The pass is not
    /// woken while the one that was found exists.
    pub fn any(&self, pass: &Pass, index: Index, test: impl Fn(&K) -> bool) -> bool {
        self.store.lock().read_any(pass, index, test)
    }

    /// How an object was deleted; `None` until the watch has delivered that.
    pub(crate) fn cascade(&self, object: &K) -> Option<Cascade> {
        self.store.lock().cascade(object)
    }

    /// Keeps an object in the cache until the guard is dropped, even if it goes meanwhile.
    pub(crate) fn retain(&self, key: &Key) -> impl Drop + use<'_, K> {
        struct Retained<'a, K: Cached>(&'a Cache<K>, Key);
        impl<K: Cached> Drop for Retained<'_, K> {
            fn drop(&mut self) {
                self.0.store.lock().retained.remove(&self.1);
            }
        }
        self.store.lock().retained.insert(key.clone());
        Retained(self, key.clone())
    }

    /// How many objects it holds, with no wake-up.
    pub(crate) fn count(&self) -> usize {
        self.store.lock().count()
    }

    /// One object, with no wake-up.
    pub fn peek(&self, key: &Key) -> Option<Arc<K>> {
        self.store.lock().get(key)
    }

    /// The keys of all objects, and from then on of each one that is stored.
    pub(crate) fn keys(&self) -> mpsc::UnboundedReceiver<Key> {
        self.store.lock().subscribe()
    }
}
