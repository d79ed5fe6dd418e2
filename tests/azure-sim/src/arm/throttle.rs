//! The token buckets of "Compute throttling limits" and of ARM itself.

use std::collections::HashMap;
use std::time::Duration;

use poolwright_sim_kit::Clock;

use super::{ArmError, Id, Result};

const MINUTE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

/// A bucket's size, and the tokens that it gains in each period.
type Limit = (u32, u32);

/// A class of requests that share their buckets.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    name: &'static str,
    per_resource: Option<Limit>,
    per_subscription: Limit,
}

const fn policy(
    name: &'static str,
    per_resource: Option<Limit>,
    per_subscription: Limit,
) -> Option<Policy> {
    Some(Policy { name, per_resource, per_subscription })
}

pub const UPDATE_SET: Option<Policy> = policy("UpdateVMScaleSet", Some((12, 4)), (1500, 500));
pub const DELETE_SET: Option<Policy> = policy("DeleteVMScaleSet", Some((12, 4)), (525, 175));
pub const GET_SET: Option<Policy> = policy("GetVMScaleSet", Some((36, 12)), (2400, 800));
pub const SCAN_SET: Option<Policy> = policy("HighCostGetVMScaleSet", Some((30, 10)), (1080, 360));
pub const LIST_SETS: Option<Policy> = policy("HighCostGetVMScaleSet", None, (1080, 360));
pub const GET_INSTANCE: Option<Policy> = policy("GetVMScaleSetVM", Some((36, 12)), (6000, 2000));
pub const UPDATE_INSTANCE: Option<Policy> =
    policy("UpdateVMScaleSetVM", Some((12, 4)), (1500, 500));
pub const DELETE_INSTANCE: Option<Policy> =
    policy("DeleteVMScaleSetVM", Some((12, 4)), (1500, 500));
pub const UPDATE_VM: Option<Policy> = policy("UpdateVM", Some((12, 4)), (1500, 500));
pub const DELETE_VM: Option<Policy> = policy("DeleteVM", Some((12, 4)), (1500, 500));
pub const GET_VM: Option<Policy> = policy("LowCostGet", Some((36, 12)), (24000, 8000));
pub const LIST_VMS: Option<Policy> = policy("HighCostGet", None, (900, 300));
pub const POLL: Option<Policy> = policy("GetOperation", Some((45, 15)), (15000, 5000));

#[derive(Debug)]
struct Bucket {
    tokens: u32,
    refilled: Duration,
}

#[derive(Debug)]
pub struct Throttle {
    clock: Clock,
    buckets: HashMap<String, Bucket>,
}

impl Throttle {
    pub fn new(clock: Clock) -> Self {
        Self { clock, buckets: HashMap::new() }
    }

    /// Charges one request, and returns the headers that say how many are left.
    pub fn admit(
        &mut self,
        client: &str,
        method: &str,
        id: &Id,
        policy: Option<Policy>,
    ) -> Result<Vec<(&'static str, String)>> {
        let subscription = id.subscription();
        let (class, limit, header) = match method {
            "GET" => ("reads", (250, 25), "x-ms-ratelimit-remaining-subscription-reads"),
            "DELETE" => ("deletes", (200, 10), "x-ms-ratelimit-remaining-subscription-deletes"),
            _ => ("writes", (200, 10), "x-ms-ratelimit-remaining-subscription-writes"),
        };
        let left = self.draw(format!("{class} {subscription} {client}"), limit, SECOND).map_err(
            |wait| {
                let message = format!(
                    "Number of {class} for subscription '{subscription}' exceeded the limit."
                );
                self.refusal("SubscriptionRequestsThrottled", message, wait)
            },
        )?;
        let of_arm = (header, left.to_string());

        let Some(Policy { name, per_resource, per_subscription }) = policy else {
            return Ok(vec![of_arm]);
        };
        // A list or an action is charged to the resource that it hangs from.
        let resource = id.up(id.key().matches('/').count() % 2);
        let buckets = [
            ("Resource", resource.key(), per_resource),
            ("SubscriptionMaximum", subscription, Some(per_subscription)),
        ];
        let mut remaining = Vec::new();
        for (level, owner, limit) in buckets {
            let Some(limit) = limit else { continue };
            let left = self.draw(format!("{name} {owner}"), limit, MINUTE).map_err(|wait| {
                let message =
                    format!("Too many requests have been received for the policy {name}{level}.");
                self.refusal("OperationNotAllowed", message, wait)
            })?;
            remaining.push(format!("Microsoft.Compute/{name}{level};{left}"));
        }
        Ok(vec![of_arm, ("x-ms-ratelimit-remaining-resource", remaining.join(","))])
    }

    /// What a caller is told when a fault throttles it.
    pub fn injected(&self) -> ArmError {
        let message = "Too many requests have been received for this subscription.";
        self.refusal("OperationNotAllowed", message.into(), MINUTE)
    }

    /// The tokens left, or the time until there is one.
    fn draw(
        &mut self,
        key: String,
        (size, gain): Limit,
        period: Duration,
    ) -> std::result::Result<u32, Duration> {
        let now = self.clock.elapsed();
        let bucket = self.buckets.entry(key).or_insert(Bucket { tokens: size, refilled: now });
        let periods = (now - bucket.refilled).div_duration_f64(period) as u32;
        bucket.refilled = now.min(bucket.refilled + period * periods);
        bucket.tokens = size.min(bucket.tokens.saturating_add(gain.saturating_mul(periods)));
        bucket.tokens =
            bucket.tokens.checked_sub(1).ok_or((bucket.refilled + period).saturating_sub(now))?;
        Ok(bucket.tokens)
    }

    fn refusal(&self, code: &str, message: String, wait: Duration) -> ArmError {
        let seconds = self.clock.real(wait).as_secs_f64().ceil() as u64;
        ArmError { retry_after: Some(seconds.max(1)), ..ArmError::new(429, code, message) }
    }
}
