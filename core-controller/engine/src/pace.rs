//! How long an object rests between two passes.
//!
//! A pass over a pool costs in proportion to its size, and so does the write of its status. While
//! all its Machines change, a fixed gap would make the total grow with the square of that size.
//! Pools that change at once share one such allowance, since they share one API server.

use std::{sync::Arc, time::Duration};

/// The gap under a steady flow of changes, for each object in the longest list that a pass reads.
const GAP_PER_OBJECT: Duration = Duration::from_micros(400);
/// Sharing makes no gap longer than this, since a cloud's notice waits for a pass too.
const LONGEST_SHARED_GAP: Duration = Duration::from_secs(2);
/// One edit sets off a few passes in a row, and those are not held back.
const QUICK_PASSES: u8 = 8;

/// Counts the objects of one controller that are being slowed. Each holds a clone.
#[derive(Clone, Default)]
pub(crate) struct Crowd(Arc<()>);

pub(crate) struct Pace {
    /// The controller's own gap, which holds whatever the size.
    least: Duration,
    /// The passes since the last lull.
    in_a_row: u8,
    place: Option<Crowd>,
}

impl Pace {
    pub(crate) fn new(least: Duration) -> Self {
        Self { least, in_a_row: 0, place: None }
    }

    /// The least time from the start of a pass to that of the next, for which it was woken `idle`
    /// after its end.
    pub(crate) fn gap(&mut self, crowd: &Crowd, longest_list: usize, idle: Duration) -> Duration {
        let times = |gap: Duration, n: usize| gap.saturating_mul(n.try_into().unwrap_or(u32::MAX));
        let alone = times(GAP_PER_OBJECT, longest_list);
        self.in_a_row = if idle < alone { self.in_a_row.saturating_add(1) } else { 0 };
        if self.in_a_row <= QUICK_PASSES {
            return self.least;
        }
        self.place = Some(crowd.clone());
        let shared = times(alone, Arc::strong_count(&crowd.0) - 1).min(LONGEST_SHARED_GAP);
        shared.max(alone).max(self.least)
    }

    /// An object that sleeps slows no other.
    pub(crate) fn pass_ended(&mut self) {
        self.place = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: Duration = Duration::from_millis(100);

    fn gap(pace: &mut Pace, crowd: &Crowd, size: usize, idle: u64) -> u128 {
        pace.pass_ended();
        pace.gap(crowd, size, Duration::from_millis(idle)).as_millis()
    }

    #[test]
    fn a_group_that_keeps_changing_is_slowed_by_its_size_and_only_until_a_lull() {
        for (size, slowed) in [(0, 100), (50, 100), (1000, 400), (10_000, 4000)] {
            let (mut pace, crowd) = (Pace::new(LEAST), Crowd::default());
            let mut gap = |idle| gap(&mut pace, &crowd, size, idle);
            let gaps: Vec<_> = (0..300).map(|_| gap(0)).collect();
            assert_eq!((gaps[0], gaps[7], gaps[8], gaps[299]), (100, 100, slowed, slowed));
            assert_eq!([gap(4000), gap(0)], [100, 100]);
        }
    }

    #[test]
    fn groups_that_change_at_once_share_the_allowance_until_the_others_sleep() {
        for (others, size, shared, alone) in [
            (3, 1000, 1600, 400),
            (4, 100, 200, 100),
            (99, 1000, 2000, 400),
            (4, 20_000, 8000, 8000),
        ] {
            let (mut pace, crowd) = (Pace::new(LEAST), Crowd::default());
            let busy = |pace: &mut Pace, size| (0..9).map(|_| gap(pace, &crowd, size, 0)).max();
            let mut others = Vec::from_iter((0..others).map(|_| Pace::new(LEAST)));
            others.iter_mut().for_each(|other| _ = busy(other, 10_000));
            assert_eq!(busy(&mut pace, size), Some(shared));
            others.iter_mut().for_each(Pace::pass_ended);
            assert_eq!(busy(&mut pace, size), Some(alone));
        }
    }
}
