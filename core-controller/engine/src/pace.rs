//! How long an object rests between two passes.
//!
//! A pass over a pool costs in proportion to its size, and so does the write of its status. While
//! all its Machines change, a fixed gap would make the total grow with the square of that size.

use std::time::Duration;

/// The gap under a steady flow of changes, for each object in the longest list that a pass reads.
const GAP_PER_OBJECT: Duration = Duration::from_micros(400);
/// One edit sets off a few passes in a row, and those are not held back.
const QUICK_PASSES: u8 = 8;

#[derive(Default)]
pub(crate) struct Pace {
    /// The passes since the last lull.
    in_a_row: u8,
}

impl Pace {
    /// The least time from the start of a pass to that of the next, for which it was woken `idle`
    /// after its end.
    pub(crate) fn gap(&mut self, least: Duration, longest_list: usize, idle: Duration) -> Duration {
        let busy = GAP_PER_OBJECT.saturating_mul(longest_list.try_into().unwrap_or(u32::MAX));
        self.in_a_row = if idle < busy { self.in_a_row.saturating_add(1) } else { 0 };
        if self.in_a_row > QUICK_PASSES { busy.max(least) } else { least }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_group_that_keeps_changing_is_slowed_and_only_until_a_lull() {
        for (size, slowed) in [(0, 100), (50, 100), (1000, 400), (10_000, 4000)] {
            let mut pace = Pace::default();
            let mut gap = |idle| {
                pace.gap(Duration::from_millis(100), size, Duration::from_millis(idle)).as_millis()
            };
            let gaps: Vec<_> = (0..300).map(|_| gap(0)).collect();
            assert_eq!((gaps[0], gaps[7], gaps[8], gaps[299]), (100, 100, slowed, slowed));
            assert_eq!([gap(4000), gap(0)], [100, 100]);
        }
    }
}
