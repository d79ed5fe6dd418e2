//! Staying within Azure's rate limits, by what Azure says of them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::header::HeaderMap;

/// The fewest reads that Azure said were left, in any answer to one call.
#[derive(Clone, Default)]
pub struct Headroom(Arc<Mutex<Option<u32>>>);

impl Headroom {
    pub fn note(&self, headers: &HeaderMap) {
        let values = headers.get_all("x-ms-ratelimit-remaining-resource").iter();
        let policies = values.filter_map(|value| value.to_str().ok()).flat_map(|v| v.split(','));
        let counts = policies.filter_map(|policy| policy.rsplit(';').next()?.trim().parse().ok());
        let mut fewest = self.0.lock();
        *fewest = counts.chain(*fewest).min();
    }

    pub fn left(&self) -> Option<u32> {
        *self.0.lock()
    }
}

/// How soon to look again at something that is changing, when a look costs `pages` reads.
///
/// A scale set may be listed 30 times in a burst, and ten times a minute from then on. Polling
/// spends the top of the burst and then slows below the refill, which leaves reads for writes.
pub fn poll_after(reads_left: Option<u32>, pages: u32) -> Duration {
    let seconds = match reads_left.map(|left| left.saturating_sub(pages)) {
        None | Some(24..) => 1,
        Some(18..) => 3 * pages,
        Some(_) => 10 * pages,
    };
    Duration::from_secs(seconds.into())
}

/// How long a scale set of so many `pages` must not be listed, so that a write can still read it.
///
/// From four pages on, even a caller's polls at rest outrun the refill, which comes once a minute.
/// Azure would then throttle, and so hold back every pool of the subscription.
pub fn rest_after(reads_left: Option<u32>, pages: u32) -> Duration {
    let lacking = reads_left.filter(|_| pages >= 4).map(|left| (2 * pages).saturating_sub(left));
    Duration::from_secs(60) * lacking.unwrap_or(0).div_ceil(10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_policy_counts() {
        let headroom = Headroom::default();
        for value in ["Compute/GetSubscription;2399,Compute/GetResource;35", "Compute/List;90"] {
            let name = "x-ms-ratelimit-remaining-resource".parse().unwrap();
            headroom.note(&HeaderMap::from_iter([(name, value.parse().unwrap())]));
        }
        assert_eq!(headroom.left(), Some(35));
    }

    #[test]
    fn only_a_large_scale_set_that_is_short_of_reads_rests() {
        for (left, pages, minutes) in
            [(Some(0), 3, 0), (None, 10, 0), (Some(20), 10, 0), (Some(7), 4, 1), (Some(0), 10, 2)]
        {
            assert_eq!(rest_after(left, pages).as_secs(), 60 * minutes, "{left:?} {pages}");
        }
    }

    #[test]
    fn polling_for_an_hour_always_leaves_reads_for_a_write() {
        for pages in 1..=10 {
            let (mut left, mut seconds) = (30.0_f64, 0);
            while seconds < 3600 {
                left -= f64::from(pages);
                assert!(left >= f64::from(pages), "{pages} pages leave {left} after {seconds} s");
                let wait = poll_after(Some(left as u32), pages).as_secs();
                left = (left + wait as f64 / 6.0).min(30.0);
                seconds += wait;
            }
        }
    }
}
