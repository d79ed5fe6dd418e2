//! Resource Manager's own limits, which count all of an identity's requests in a subscription.

use std::time::Duration;

use parking_lot::Mutex;
use poolwright_provider_kit::{Pacer, Result};
use reqwest::{Method, header::HeaderMap};

/// With fewer requests left than this, they are sent no faster than Azure gives new ones.
const RESERVE: u32 = 60;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Budgets {
    reads: Budget,
    writes: Budget,
    deletes: Budget,
}

pub struct Budget {
    header: &'static str,
    /// What Azure last said, less what has been sent since.
    left: Mutex<Option<u32>>,
    refill: Pacer,
}

impl Budgets {
    pub fn new() -> Self {
        let budget = |header, per_second| Budget {
            header,
            left: Mutex::default(),
            refill: Pacer::new(per_second, 1),
        };
        Self {
            reads: budget("x-ms-ratelimit-remaining-subscription-reads", 25.0),
            writes: budget("x-ms-ratelimit-remaining-subscription-writes", 10.0),
            deletes: budget("x-ms-ratelimit-remaining-subscription-deletes", 10.0),
        }
    }

    pub fn of(&self, method: &Method) -> &Budget {
        match *method {
            Method::GET => &self.reads,
            Method::DELETE => &self.deletes,
            _ => &self.writes,
        }
    }
}

impl Budget {
    pub async fn spend(&self) -> Result<()> {
        let is_low = self.left.lock().as_mut().is_some_and(|left| {
            *left = left.saturating_sub(1);
            *left < RESERVE
        });
        if is_low { self.refill.acquire(LONGEST_WAIT).await } else { Ok(()) }
    }

    pub fn note(&self, headers: &HeaderMap) {
        if let Some(left) = headers.get(self.header).and_then(|it| it.to_str().ok()?.parse().ok()) {
            *self.left.lock() = Some(left);
        }
    }
}
