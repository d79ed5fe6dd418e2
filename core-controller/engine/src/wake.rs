//! Waking a pass when something that it read has changed.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::room::make_room;

/// The reader in a reconcile pass. Whatever is read with it wakes the same object again on change.
#[derive(Clone, Debug, Default)]
pub struct Pass(Arc<Reader>);

#[derive(Debug, Default)]
struct Reader {
    woken: Notify,
    longest_list: AtomicUsize,
    urgent: OnceLock<Pass>,
}

impl Pass {
    /// Resolves once something that was read has changed, even if that happened before the call.
    pub async fn changed(&self) {
        self.0.woken.notified().await;
    }

    /// The reader for what somebody is waiting on, such as an edit of the size. When something that
    /// was read with it changes, the next pass does not wait out [`crate::Reconciler::GAP`].
    pub fn urgent(&self) -> &Self {
        self.0.urgent.get_or_init(Self::default)
    }

    pub(crate) fn note_list(&self, length: usize) {
        self.0.longest_list.fetch_max(length, Ordering::Relaxed);
    }

    /// The length of the longest list that was read since this was last asked.
    pub(crate) fn take_longest_list(&self) -> usize {
        self.0.longest_list.swap(0, Ordering::Relaxed)
    }
}

/// Says whether a reader would still see the same, given the new value.
pub(crate) type Unchanged<T> = Box<dyn Fn(Option<&T>) -> bool + Send>;

/// The passes that have read one thing. Each is woken once, and signs up again when it next reads.
pub(crate) struct Readers<T> {
    passes: HashMap<usize, Weak<Reader>>,
    /// One test serves all: any pass that saw something else has been woken since.
    unchanged: Option<Unchanged<T>>,
}

impl<T> Default for Readers<T> {
    fn default() -> Self {
        Self { passes: HashMap::new(), unchanged: None }
    }
}

impl<T> Readers<T> {
    pub(crate) fn add(&mut self, pass: &Pass, unchanged: Option<Unchanged<T>>) {
        make_room(&mut self.passes, |_, pass| pass.strong_count() > 0);
        // The `Weak` keeps the allocation, so no other pass can come to have this address.
        self.passes.insert(Arc::as_ptr(&pass.0) as usize, Arc::downgrade(&pass.0));
        self.unchanged = unchanged;
    }

    pub(crate) fn wake(&mut self, value: Option<&T>) {
        if !self.unchanged.as_ref().is_some_and(|unchanged| unchanged(value)) {
            let passes = self.passes.drain().filter_map(|(_, pass)| pass.upgrade());
            passes.for_each(|pass| pass.woken.notify_one());
        }
    }

    pub(crate) fn is_anyone_left(&self) -> bool {
        self.passes.values().any(|pass| pass.strong_count() > 0)
    }
}

/// A value that wakes the passes that read it when it changes.
pub struct Tracked<T>(Mutex<(T, Readers<T>)>);

impl<T: Default> Default for Tracked<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + PartialEq> Tracked<T> {
    /// The value now.
    pub fn get(&self, pass: &Pass) -> T {
        let (value, readers) = &mut *self.0.lock();
        readers.add(pass, None);
        value.clone()
    }

    /// Replaces the value.
    pub fn set(&self, new: T) {
        let (value, readers) = &mut *self.0.lock();
        if *value != new {
            *value = new;
            readers.wake(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_real_change_wakes_and_only_those_who_read() {
        let (tracked, reader, bystander) =
            (Tracked::<u8>::default(), Pass::default(), Pass::default());
        tracked.get(&reader);
        tracked.set(0);
        assert!(reader.changed().now_or_never().is_none());
        tracked.set(1);
        assert!(reader.changed().now_or_never().is_some());
        assert!(bystander.changed().now_or_never().is_none());
    }
}
