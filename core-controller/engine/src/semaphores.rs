//! A bound on how much happens at once, kept apart for each key.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Key, room::make_room};

/// A semaphore of `WIDTH` permits for each key, which lasts while somebody holds on to it.
#[derive(Default)]
pub(crate) struct KeyedSemaphores<const WIDTH: usize>(Mutex<HashMap<Key, Weak<Semaphore>>>);

impl<const WIDTH: usize> KeyedSemaphores<WIDTH> {
    pub(crate) fn of(&self, key: Key) -> Arc<Semaphore> {
        let mut semaphores = self.0.lock();
        make_room(&mut semaphores, |_, semaphore| semaphore.strong_count() > 0);
        semaphores.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(WIDTH));
            semaphores.insert(key, Arc::downgrade(&semaphore));
            semaphore
        })
    }
}
