//! Watches that lag, stall and break.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use futures::{Stream, stream};
use tokio::time::timeout;

const TICK: Duration = Duration::from_millis(250);
/// How long a watch lasts in bad weather.
const SHORT_LIFE: Duration = Duration::from_secs(2);
const EXPIRED: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","#,
    r#""message":"too old resource version","reason":"Expired","code":410}}"#,
    "\n"
);

/// How a watch is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weather {
    /// Events come at once.
    #[default]
    Fair,
    /// Events come this many seconds late.
    Lagging(u64),
    /// No event comes, and nothing says so.
    Stalled,
    /// The connection keeps breaking.
    Breaking,
    /// Events are missed, and then the server says that a new list is needed.
    Expiring,
}

struct Relay {
    /// `None` once the server has ended the watch.
    events: Option<reqwest::Response>,
    queue: VecDeque<(Instant, Bytes)>,
    /// When the weather was last no reason to end it.
    well_at: Instant,
    is_between_events: bool,
}

pub(super) fn relay(
    events: reqwest::Response,
    weather: impl Fn() -> Weather + Send + Sync,
    count: impl Fn(&str) + Send + Sync,
) -> impl Stream<Item = io::Result<Bytes>> {
    let (events, queue) = (Some(events), VecDeque::new());
    let relay = Relay { events, queue, well_at: Instant::now(), is_between_events: true };
    stream::unfold((relay, weather, count), |(mut relay, weather, count)| async {
        Some((relay.next(&weather, &count).await?, (relay, weather, count)))
    })
}

impl Relay {
    async fn next(
        &mut self,
        weather: &impl Fn() -> Weather,
        count: &impl Fn(&str),
    ) -> Option<io::Result<Bytes>> {
        while self.events.is_some() || !self.queue.is_empty() {
            let weather = weather();
            if !matches!(weather, Weather::Breaking | Weather::Expiring) {
                self.well_at = Instant::now();
            } else if self.well_at.elapsed() > SHORT_LIFE {
                self.events = None;
                self.queue.clear();
                let expires = weather == Weather::Expiring && self.is_between_events;
                count(if expires { "expired" } else { "broken" });
                return Some(if expires {
                    Ok(EXPIRED.into())
                } else {
                    Err(io::Error::other("cut"))
                });
            }
            let lag = match weather {
                Weather::Fair | Weather::Breaking => Duration::ZERO,
                Weather::Lagging(seconds) => Duration::from_secs(seconds),
                Weather::Stalled | Weather::Expiring => Duration::MAX,
            };
            if let Some((_, bytes)) = self.queue.pop_front_if(|(at, _)| at.elapsed() >= lag) {
                self.is_between_events = bytes.ends_with(b"\n");
                return Some(Ok(bytes));
            }
            let Some(events) = &mut self.events else {
                tokio::time::sleep(TICK).await;
                continue;
            };
            match timeout(TICK, events.chunk()).await {
                Ok(Ok(Some(bytes))) => {
                    if !lag.is_zero() {
                        count("event held");
                    }
                    self.queue.push_back((Instant::now(), bytes));
                }
                Ok(Ok(None) | Err(_)) => self.events = None,
                Err(_) => {}
            }
        }
        None
    }
}
