//! When a Pod can wait no longer, because the cloud is about to take its Node.

use jiff::Timestamp;

use super::pod::Pod;

use crate::notice::OVERDUE;

/// The time that a kubelet needs to report that a Pod has ended.
const MARGIN: i64 = 5;
const DEFAULT_GRACE: i64 = 30;

/// The seconds of grace with which to end a Pod now, whatever holds it. `None` while there is time.
pub(super) fn last_grace(pod: &Pod, deadline: Timestamp, now: Timestamp) -> Option<i64> {
    let seconds_to = |time: Timestamp| time.duration_since(now).as_secs();
    let left = seconds_to(deadline) - MARGIN;
    if left < -OVERDUE.as_secs().cast_signed() {
        return None;
    }
    if let Some(ends) = &pod.metadata.deletion_timestamp {
        // The API server counts a shorter grace from the first request, too.
        let excess = seconds_to(ends.0) - left;
        let grace = pod.metadata.deletion_grace_period_seconds?;
        return (left > 0 && excess > 1 && grace > 1).then(|| grace.saturating_sub(excess).max(1));
    }
    let spec = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let grace = spec.unwrap_or(DEFAULT_GRACE);
    let next_look = super::LONGEST_PAUSE.as_secs().cast_signed();
    match left {
        _ if grace.saturating_add(next_look) < left => None,
        // A grace of zero would free a StatefulSet's name while its Pod still runs.
        1.. => Some(grace.min(left).max(1)),
        // The cloud may be late, and cuts the grace short by itself when it comes.
        _ => Some(grace.max(1)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_held_for_as_long_as_its_grace_still_fits() {
        let at = |second| Timestamp::from_second(second).unwrap();
        // The deadline is second 120.
        for (grace, evicted_at, now, expected) in [
            (30, None, 0, None),
            (30, None, 74, None),
            (30, None, 75, Some(30)),
            (30, None, 100, Some(15)),
            (30, None, 130, Some(30)),
            (30, None, 1100, None),
            (0, None, 110, Some(1)),
            (600, None, 0, Some(115)),
            (i64::MAX, None, 0, Some(115)),
            (30, Some(0), 10, None),
            (600, Some(-100), 10, Some(215)),
            (215, Some(-100), 20, None),
            (600, Some(0), 130, None),
        ] {
            let metadata = evicted_at.map_or(json!({}), |since: i64| {
                json!({"deletionTimestamp": at(since + grace), "deletionGracePeriodSeconds": grace})
            });
            let spec = json!({"containers": [], "terminationGracePeriodSeconds": grace});
            let pod = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            assert_eq!(
                last_grace(&pod, at(120), at(now)),
                expected,
                "{grace} {evicted_at:?} {now}"
            );
        }
    }
}
