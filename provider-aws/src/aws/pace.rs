//! Keeps calls under the limits that AWS sets for each account, region and action.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use poolwright_proto::Error;
use poolwright_provider_kit::Pacer;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The share of DescribeInstances that single machines may use to find their instances.
pub(crate) const MACHINE_READS: &str = "machine reads";

/// The pacers of one account in one region.
pub(crate) struct Pacers {
    factor: u32,
    by_action: Mutex<HashMap<&'static str, Arc<Pacer>>>,
}

impl Pacers {
    pub fn new(factor: u32) -> Self {
        Self { factor, by_action: Mutex::default() }
    }

    pub async fn acquire(&self, action: &'static str) -> Result<(), Error> {
        self.of(action).acquire(LONGEST_WAIT).await
    }

    /// Fails if so many calls of `action` are waiting that another would be turned away.
    pub fn check(&self, action: &'static str) -> Result<(), Error> {
        self.of(action).check(LONGEST_WAIT)
    }

    fn of(&self, action: &'static str) -> Arc<Pacer> {
        let new = || {
            let (per_second, burst) = limit(action);
            Arc::new(Pacer::new(f64::from(per_second * self.factor), burst * self.factor))
        };
        self.by_action.lock().entry(action).or_insert_with(new).clone()
    }
}

/// Calls a second, and the burst. These are EC2's defaults; the other services publish none.
fn limit(action: &str) -> (u32, u32) {
    match action {
        "ec2:RunInstances" => (2, 5),
        MACHINE_READS => (4, 20),
        "ec2:TerminateInstances" | "ec2:CreateLaunchTemplateVersion" => (5, 100),
        _ if action.starts_with("ec2:") && !action.contains(":Describe") => (5, 50),
        _ => (20, 100),
    }
}
