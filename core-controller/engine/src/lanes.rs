//! A bound on how much happens at once, kept apart for each key.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::Key;

/// A semaphore of `WIDTH` permits for each key, which lasts while somebody holds on to it.
#[derive(Default)]
pub(crate) struct Lanes<const WIDTH: usize>(Mutex<HashMap<Key, Weak<Semaphore>>>);

impl<const WIDTH: usize> Lanes<WIDTH> {
    pub(crate) fn of(&self, key: Key) -> Arc<Semaphore> {
        let mut lanes = self.0.lock();
        if lanes.len() == lanes.capacity() {
            lanes.retain(|_, lane| lane.strong_count() > 0);
        }
        lanes.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Semaphore::new(WIDTH));
            lanes.insert(key, Arc::downgrade(&lane));
            lane
        })
    }
}
