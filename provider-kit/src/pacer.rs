//! Keeps calls within a cloud's rate limit.

use std::time::Duration;

use parking_lot::Mutex;
use poolwright_proto::Reason;
use tokio::time::{Instant, sleep_until};

use crate::{Error, Result, deadline};

/// The longest that a cloud's word, or a rate near zero, can stop calls for.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// The callers that are turned away are told to return over at most this time.
const LONGEST_SPREAD: Duration = Duration::from_secs(60);

/// A token bucket. Share one between all the calls that the cloud counts together.
#[derive(Debug)]
pub struct Pacer {
    interval: Duration,
    /// How long an empty bucket takes to hold all tokens but one.
    slack: Duration,
    /// Held by the caller who gets the next token.
    front: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    full_at: Instant,
    held_until: Instant,
    waiting: u32,
    /// When the next caller that is turned away should return.
    next_return: Instant,
}

/// A place in the queue, which is given up when it is dropped.
struct Waiting<'a>(&'a Pacer);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}

impl Pacer {
    /// A full bucket of `burst` tokens that gains `per_second`.
    pub fn new(per_second: f64, burst: u32) -> Self {
        let interval = Duration::try_from_secs_f64(per_second.recip())
            .unwrap_or(LONGEST_PAUSE)
            .min(LONGEST_PAUSE);
        let now = Instant::now();
        let state = State { full_at: now, held_until: now, waiting: 0, next_return: now };
        let slack = interval * burst.saturating_sub(1);
        Self { interval, slack, front: Default::default(), state: Mutex::new(state) }
    }

    /// Waits for a token, first come first served. A caller that stops waiting uses none.
    ///
    /// If that would take longer than `max_wait`, or than half of the time until the call's
    /// `not_after`, it fails at once as `THROTTLED`, with the delay after which to try again.
    pub async fn acquire(&self, max_wait: Duration) -> Result<()> {
        let (began, max_wait) = (Instant::now(), deadline::cap(max_wait));
        let _waiting = {
            let mut state = self.state.lock();
            self.admit(&mut state, max_wait)?;
            state.waiting += 1;
            Waiting(self)
        };
        let _front = self.front.lock().await;
        loop {
            let turn = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                let wait = self.wait(&state, now, 0);
                if wait.is_zero() {
                    state.full_at = state.full_at.max(now) + self.interval;
                    return Ok(());
                }
                // A hold may have begun during the wait.
                if state.held_until.saturating_duration_since(now)
                    > max_wait.saturating_sub(began.elapsed())
                {
                    return Err(self.refusal(&mut state, now, wait));
                }
                now + wait
            };
            sleep_until(turn).await;
        }
    }

    /// Fails as [`acquire`](Self::acquire) would now, but takes no token. Ask this before costly
    /// preparations for a call.
    pub fn check(&self, max_wait: Duration) -> Result<()> {
        self.admit(&mut self.state.lock(), deadline::cap(max_wait))
    }

    /// Lets no call through for `delay`, as when the cloud answers with Retry-After.
    pub fn hold(&self, delay: Duration) {
        let mut state = self.state.lock();
        state.held_until = state.held_until.max(Instant::now() + delay.min(LONGEST_PAUSE));
    }

    fn admit(&self, state: &mut State, max_wait: Duration) -> Result<()> {
        let now = Instant::now();
        let wait = self.wait(state, now, state.waiting);
        if wait > max_wait { Err(self.refusal(state, now, wait)) } else { Ok(()) }
    }

    /// How long a caller waits who has `ahead` others before it.
    fn wait(&self, state: &State, now: Instant, ahead: u32) -> Duration {
        let refill = state.full_at.saturating_duration_since(now) + self.interval * ahead;
        refill.saturating_sub(self.slack).max(state.held_until.saturating_duration_since(now))
    }

    /// Each caller is given a later time than the last, so that a crowd returns at the bucket's rate.
    fn refusal(&self, state: &mut State, now: Instant, wait: Duration) -> Error {
        let spread = state.next_return.saturating_duration_since(now + wait);
        let delay = if spread < LONGEST_SPREAD { wait + spread } else { wait };
        state.next_return = now + delay + self.interval;
        Error::because(Reason::Throttled, "waiting for the cloud's rate limit").retry_after(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENT: Duration = Duration::from_secs(600);

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_is_spaced() {
        let (pacer, began) = (Pacer::new(2.0, 3), Instant::now());
        for expected in [0, 0, 0, 500, 1000] {
            pacer.acquire(PATIENT).await.unwrap();
            assert_eq!(began.elapsed().as_millis(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_spread_the_callers_over_a_minute_and_take_no_token() {
        let (pacer, began) = (Pacer::new(1.0, 1), Instant::now());
        pacer.acquire(Duration::ZERO).await.unwrap();
        for seconds in (1..=60).chain(1..=2) {
            let error = pacer.acquire(Duration::ZERO).await.unwrap_err();
            assert_eq!(
                (error.reason, error.retry_after),
                (Reason::Throttled, Some(Duration::from_secs(seconds)))
            );
        }
        assert!(pacer.check(Duration::ZERO).is_err() && pacer.check(PATIENT).is_ok());
        pacer.acquire(PATIENT).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_who_give_up_use_no_token() {
        let (pacer, began) = (Pacer::new(1.0, 1), Instant::now());
        let hasty = || tokio::time::timeout(Duration::from_millis(500), pacer.acquire(PATIENT));
        futures::future::join_all((0..10).map(|_| hasty())).await;
        pacer.acquire(Duration::from_secs(1)).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_that_would_outlast_the_call_is_refused_at_once() {
        let pacer = Pacer::new(0.01, 1);
        pacer.acquire(PATIENT).await.unwrap();
        let not_after = std::time::SystemTime::now() + Duration::from_secs(60);
        let error = deadline::until(not_after, pacer.acquire(PATIENT)).await.unwrap_err();
        assert_eq!(error.reason, Reason::Throttled);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_stops_those_who_wait_already() {
        let (pacer, began) = (Pacer::new(1.0, 1), Instant::now());
        pacer.acquire(PATIENT).await.unwrap();
        let (waited, ()) = tokio::join!(biased; pacer.acquire(PATIENT), async { pacer.hold(Duration::from_secs(30)) });
        assert_eq!((waited, began.elapsed().as_secs()), (Ok(()), 30));
    }
}
