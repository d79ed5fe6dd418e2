//! Remembers each scale set's last write, how long its counts have disagreed, and when it may be
//! listed. Losing this in a restart costs only a longer wait, or the detail of an error.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::found::ScaleSet;
use crate::arm::Operation;

/// VMs that have not shown in a list for this long are not there.
const LONGEST_LAG: Duration = Duration::from_secs(60);
/// A termination notice delays a deletion by up to 15 minutes.
const LONGEST_DELETION: Duration = Duration::from_secs(1800);
const MOST_REMEMBERED: usize = 10_000;

pub struct Memory<K>(Mutex<HashMap<K, Recalled>>);

#[derive(Default)]
struct Recalled {
    operation: Option<Operation>,
    /// The scale set's ETag at the last read, which tells of writes through another replica.
    etag: String,
    /// The counts that disagreed, and since when.
    mismatch: Option<((i32, i32), Instant)>,
    /// Since when each VM has been seen to be deleting.
    deleting: HashMap<String, Instant>,
    /// Before this, a list would take the reads that a write needs.
    rests_until: Option<Instant>,
}

impl<K: Hash + Eq> Memory<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn note_write(&self, key: K, operation: Option<Operation>) {
        self.with(key, |recalled| (recalled.operation, recalled.mismatch) = (operation, None));
    }

    pub fn last_operation(&self, key: K) -> Option<Operation> {
        self.with(key, |recalled| recalled.operation.clone())
    }

    pub fn rest_until(&self, key: K, end: Instant) {
        self.with(key, |recalled| recalled.rests_until = Some(end));
    }

    /// How much longer the scale set should not be listed.
    pub fn rest_left(&self, key: K, now: Instant) -> Option<Duration> {
        let end = self.with(key, |recalled| recalled.rests_until);
        end.filter(|end| *end > now).map(|end| end - now)
    }

    /// Notes a read of a scale set, and fills in what only time can tell: whether it has
    /// [`stalled`](ScaleSet::stalled), and how many VMs are [`stuck`](ScaleSet::stuck).
    pub fn note_read(&self, key: K, set: &mut ScaleSet, now: Instant) {
        let counts @ (capacity, live) = (set.capacity(), set.live_count());
        self.with(key, |recalled| {
            let began = |id: &String| (id.clone(), *recalled.deleting.get(id).unwrap_or(&now));
            recalled.deleting =
                set.vms.iter().filter(|vm| !vm.is_live()).map(|vm| began(&vm.id)).collect();
            let is_busy = match recalled.deleting.values().max() {
                Some(latest) => now.duration_since(*latest) < LONGEST_DELETION,
                None => set.provisioning().is_moving(),
            };
            let since = recalled
                .mismatch
                .filter(|(seen, _)| *seen == counts && recalled.etag == set.etag())
                .map_or(now, |(_, since)| since);
            set.etag().clone_into(&mut recalled.etag);
            recalled.mismatch = (capacity != live && !is_busy).then_some((counts, since));
            if recalled.mismatch.is_some() && now.duration_since(since) >= LONGEST_LAG {
                set.stuck = (capacity - live).clamp(0, recalled.deleting.len() as i32);
                set.stalled = set.capacity() != live;
            }
        });
    }

    fn with<T>(&self, key: K, act: impl FnOnce(&mut Recalled) -> T) -> T {
        let mut all = self.0.lock();
        if all.len() >= MOST_REMEMBERED {
            all.clear();
        }
        act(all.entry(key).or_default())
    }
}
