//! The contents of a cache: watch events and our own writes, merged so that the newer wins.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use tokio::sync::mpsc;

use super::{Cached, Cascade, Index};
use crate::{
    Key, Pass,
    room::make_room,
    wake::{Readers, Unchanged},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) struct Store<K> {
    objects: HashMap<Key, Arc<K>>,
    indexes: HashMap<Index, BTreeSet<Arc<Key>>>,
    /// By key, then by the function through which they look at the object; zero for all of it.
    key_readers: HashMap<Key, HashMap<usize, Readers<K>>>,
    index_readers: HashMap<Index, Readers<K>>,
    subscribers: Vec<mpsc::UnboundedSender<Key>>,
    /// The newest resourceVersion that the watch has delivered.
    watched: u64,
    /// The UIDs of objects that we know to be gone, which a lagging watch must not bring back.
    gone: HashSet<String>,
    /// During a list: the keys that it has named, or that we have written, since it began.
    listed: Option<HashSet<Key>>,
    /// How each object that is being deleted was deleted, by UID.
    cascades: HashMap<String, Cascade>,
    /// The objects that stay here even if they go, because core is about to create them again.
    pub(super) retained: HashSet<Key>,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            indexes: HashMap::new(),
            key_readers: HashMap::new(),
            index_readers: HashMap::new(),
            subscribers: Vec::new(),
            watched: 0,
            gone: HashSet::new(),
            listed: None,
            cascades: HashMap::new(),
            retained: HashSet::new(),
        }
    }
}

fn version(object: &impl Cached) -> u64 {
    object.meta().resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn uid(object: &impl Cached) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

/// Drops the copy of the manifest, which is large and which no controller reads, and spare room.
pub(super) fn trimmed<K: Cached>(mut object: K) -> Arc<K> {
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove(LAST_APPLIED);
    }
    object.meta_mut().owner_references.iter_mut().for_each(Vec::shrink_to_fit);
    object.meta_mut().finalizers.iter_mut().for_each(Vec::shrink_to_fit);
    object.compact();
    Arc::new(object)
}

impl<K: Cached> Store<K> {
    pub(super) fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.objects.get(key).cloned()
    }

    pub(super) fn count(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn read_one(&mut self, pass: &Pass, key: &Key, view: Option<(usize, Unchanged<K>)>) {
        make_room(&mut self.key_readers, |_, views| views.values().any(Readers::is_anyone_left));
        let (id, unchanged) = view.map_or((0, None), |(id, unchanged)| (id, Some(unchanged)));
        self.key_readers
            .entry(key.clone())
            .or_default()
            .entry(id)
            .or_default()
            .add(pass, unchanged);
    }

    pub(super) fn read_many(&mut self, pass: &Pass, index: Index) -> Vec<Arc<K>> {
        make_room(&mut self.index_readers, |_, readers| readers.is_anyone_left());
        let found = self
            .indexes
            .get(&index)
            .into_iter()
            .flatten()
            .filter_map(|key| self.get(key))
            .collect();
        self.index_readers.entry(index).or_default().add(pass, None);
        found
    }

    pub(super) fn read_any(
        &mut self,
        pass: &Pass,
        index: Index,
        test: impl Fn(&K) -> bool,
    ) -> bool {
        /// No function that looks at an object has this address.
        const EXISTENCE: usize = 1;
        let mut keys = self.indexes.get(&index).into_iter().flatten();
        let found = keys.find(|key| self.objects.get(&***key).is_some_and(|it| test(it))).cloned();
        match &found {
            Some(key) => self.read_one(pass, key, Some((EXISTENCE, Box::new(|it| it.is_some())))),
            None => drop(self.read_many(pass, index)),
        }
        found.is_some()
    }

    pub(super) fn cascade(&self, object: &K) -> Option<Cascade> {
        self.cascades.get(uid(object)).copied()
    }

    /// The first word on a deletion stands, but a later request to orphan is still honoured.
    pub(super) fn note_cascade(&mut self, object: &K, is_event: bool) {
        if let Some(shown) = Cascade::shown_by(object, is_event) {
            let noted = self.cascades.entry(uid(object).to_owned()).or_insert(shown);
            if shown == Cascade::Orphan {
                *noted = shown;
            }
        }
    }

    pub(super) fn subscribe(&mut self) -> mpsc::UnboundedReceiver<Key> {
        let (sender, receiver) = mpsc::unbounded_channel();
        if self.objects.keys().all(|key| sender.send(key.clone()).is_ok()) {
            self.subscribers.push(sender);
        }
        receiver
    }

    pub(super) fn list_started(&mut self) {
        self.listed = Some(HashSet::new());
        self.gone.clear();
        // A restored etcd counts from an earlier number.
        self.watched = 0;
    }

    /// Keeps what we have of an object whose latest version cannot be read.
    pub(super) fn still_exists(&mut self, key: Key) {
        if let Some(listed) = &mut self.listed {
            listed.insert(key);
        }
    }

    pub(super) fn list_done(&mut self) {
        let listed = self.listed.take().unwrap_or_default();
        let absent: Vec<Key> =
            self.objects.keys().filter(|key| !listed.contains(key)).cloned().collect();
        for key in absent {
            self.replace(key, None);
        }
        let present: HashSet<&str> = self.objects.values().map(|object| uid(&**object)).collect();
        self.cascades.retain(|uid, _| present.contains(uid.as_str()));
    }

    pub(super) fn watch_applied(&mut self, object: Arc<K>) {
        let key = Key::of(&*object);
        self.watched = self.watched.max(version(&*object));
        self.note_cascade(&object, self.listed.is_none());
        // A list is the truth about all that we have not written since it began.
        let listed_first = self.listed.as_mut().is_some_and(|listed| listed.insert(key.clone()));
        if !self.gone.contains(uid(&*object)) && (listed_first || self.is_newer(&key, &object)) {
            self.replace(key, Some(object));
        }
    }

    pub(super) fn watch_deleted(&mut self, key: Key, deleted_uid: &str, at_version: u64) {
        self.watched = self.watched.max(at_version);
        self.gone.remove(deleted_uid);
        self.cascades.remove(deleted_uid);
        if self.objects.get(&key).is_some_and(|held| uid(&**held) == deleted_uid) {
            self.replace(key, None);
        }
    }

    /// Takes the API server's answer to a request of ours, unless the watch is already past it.
    pub(super) fn answered(&mut self, object: Arc<K>) {
        let key = Key::of(&*object);
        let ahead = version(&*object) > self.watched || self.listed.is_some();
        if ahead && !self.gone.contains(uid(&*object)) && self.is_newer(&key, &object) {
            self.still_exists(key.clone());
            self.replace(key, Some(object));
        }
    }

    /// Takes the API server's word that an object is gone.
    pub(super) fn answered_gone(&mut self, object: &K) {
        let key = Key::of(object);
        if self.objects.get(&key).is_some_and(|held| uid(&**held) == uid(object)) {
            self.gone.insert(uid(object).to_owned());
            self.replace(key, None);
        }
    }

    pub(super) fn has_newer(&self, key: &Key, object: &K) -> bool {
        self.objects.get(key).is_some_and(|held| version(&**held) > version(object))
    }

    fn is_newer(&self, key: &Key, object: &K) -> bool {
        self.objects.get(key).is_none_or(|held| version(object) > version(&**held))
    }

    fn replace(&mut self, key: Key, new: Option<Arc<K>>) {
        let old = match &new {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None if self.retained.contains(&key) => return,
            None => self.objects.remove(&key),
        };
        if let (Some(old), Some(new)) = (&old, &new)
            && (version(&**old) == version(&**new) || !new.differs_from(old))
        {
            return;
        }
        let before = old.as_deref().map(Index::all_of).unwrap_or_default();
        let after = new.as_deref().map(Index::all_of).unwrap_or_default();
        self.reindex(&key, &before, &after);

        for index in before.iter().chain(&after) {
            if let Some(mut readers) = self.index_readers.remove(index) {
                readers.wake(None);
            }
        }
        for readers in self.key_readers.get_mut(&key).into_iter().flat_map(HashMap::values_mut) {
            readers.wake(new.as_deref());
        }
        if new.is_some() {
            self.subscribers.retain(|subscriber| subscriber.send(key.clone()).is_ok());
        }
    }

    fn reindex(&mut self, key: &Key, before: &[Index], after: &[Index]) {
        for index in before.iter().filter(|index| !after.contains(index)) {
            if self.indexes.get_mut(index).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.indexes.remove(index);
            }
        }
        let shared = Arc::new(key.clone());
        for index in after.iter().filter(|index| !before.contains(index)) {
            self.indexes.entry(index.clone()).or_default().insert(shared.clone());
        }
    }
}
