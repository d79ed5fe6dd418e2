//! What a drain does about each Pod.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PodCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use poolwright_api::{DrainBehavior, DrainConfig, keys};

use super::pod::Pod;
use crate::Node;

pub(in crate::removal) const CORDONED_AT_ANNOTATION: &str = "poolwright.dev/cordoned-at";
pub(super) const DO_NOT_DISRUPT_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// How long after its eviction a Pod is waited for on a Node that does not answer.
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    Leave,
    Evict,
    AwaitEnd,
    AwaitCompletion,
}

/// What to do about a Pod. `rule` is what the first MachineDrainRule that matches it says.
pub(super) fn treatment(
    pod: &Pod,
    node: &Node,
    rule: Option<DrainConfig>,
    now: Timestamp,
) -> Treatment {
    let behavior = asked(pod).or(rule.map(|rule| rule.behavior)).unwrap_or_default();
    // A Pod that was scheduled here in spite of the cordon would be followed by another.
    let cordon = cordoned_at(node).filter(|_| tolerates_cordon(pod));
    if is_finished(pod)
        || behavior == DrainBehavior::Skip
        || pod.annotations().contains_key(MIRROR_ANNOTATION)
        || cordon.zip(pod.creation_timestamp()).is_some_and(|(at, made)| made.0 >= at)
    {
        return Treatment::Leave;
    }
    match &pod.metadata.deletion_timestamp {
        Some(grace_ends) if is_given_up(pod, node, grace_ends.0, now) => Treatment::Leave,
        Some(_) => Treatment::AwaitEnd,
        None if behavior == DrainBehavior::WaitCompleted => Treatment::AwaitCompletion,
        // Creation times have whole seconds, so its successor must not be of the cordon's second.
        None if cordon.is_some_and(|at| at.as_second() == now.as_second()) => Treatment::AwaitEnd,
        None => Treatment::Evict,
    }
}

/// Pods of a lower order must be gone before this one is evicted.
pub(super) fn order(pod: &Pod, rule: Option<DrainConfig>) -> i32 {
    let class = pod.spec.as_ref().and_then(|spec| spec.priority_class_name.as_deref());
    match rule {
        _ if asked(pod).is_some() => 0,
        Some(rule) => rule.order.unwrap_or(0),
        // The others may need them, as they need DNS, in order to shut down.
        None if matches!(class, Some("system-cluster-critical" | "system-node-critical")) => {
            i32::MAX
        }
        None => 0,
    }
}

/// What the Pod's label says, in any of the spellings that upstream takes.
fn asked(pod: &Pod) -> Option<DrainBehavior> {
    match pod.labels().get(keys::POD_DRAIN_LABEL)?.to_lowercase() {
        value if value == "skip" => Some(DrainBehavior::Skip),
        value if value.replacen('-', "", 1) == "waitcompleted" => {
            Some(DrainBehavior::WaitCompleted)
        }
        _ => None,
    }
}

/// Only a kubelet removes a Pod that was evicted, and this one may never be heard again.
fn is_given_up(pod: &Pod, node: &Node, grace_ends: Timestamp, now: Timestamp) -> bool {
    let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
    match node.condition("Ready").map(|ready| ready.status.as_str()) {
        Some("True") => false,
        Some("Unknown") => {
            grace_ends.checked_sub(grace).is_ok_and(|at| at + SILENCE <= now) || grace_ends <= now
        }
        _ => grace_ends <= now,
    }
}

fn tolerates_cordon(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    let is_unset_or = |given: &Option<String>, value| {
        given.as_deref().is_none_or(|it| it.is_empty() || it == value)
    };
    tolerations
        .any(|it| is_unset_or(&it.key, CORDON_TAINT) && is_unset_or(&it.effect, "NoSchedule"))
}

pub(super) fn cordoned_at(node: &Node) -> Option<Timestamp> {
    node.annotations().get(CORDONED_AT_ANNOTATION)?.parse().ok()
}

/// Whether it has Karpenter's or the autoscaler's annotation. The first may give a time from its start.
pub(super) fn asks_to_stay(pod: &Pod, now: Timestamp) -> bool {
    let said = |key| pod.annotations().get(key).map(String::as_str);
    let lasts = |text: &str| {
        let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
        let age = started.map_or(SignedDuration::ZERO, |at| now.duration_since(at.0));
        text == "true" || text.parse().is_ok_and(|span: SignedDuration| age < span)
    };
    said(DO_NOT_DISRUPT_ANNOTATION).is_some_and(lasts)
        || said(SAFE_TO_EVICT_ANNOTATION) == Some("false")
}

pub(super) fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

/// Its DaemonSet, which would put it straight back.
pub(super) fn daemon_set(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|it| it.controller == Some(true) && it.kind == "DaemonSet")
}

/// Bare Pods and Jobs are nobody's service. The ReplicaSets of one Deployment count together, since
/// it may be in a rollout of its own.
pub(super) fn workload_of(pod: &Pod) -> Option<String> {
    let owner =
        pod.owner_references().iter().find(|it| it.controller == Some(true) && it.kind != "Job")?;
    let hash = pod.labels().iter().find(|(key, _)| key.ends_with("pod-template-hash"));
    let deployment = hash.and_then(|(_, hash)| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |name| ("Deployment", name));
    Some(format!("{kind} {}/{name}", pod.namespace()?))
}

pub(super) fn condition<'a>(pod: &'a Pod, type_: &str, status: &str) -> Option<&'a PodCondition> {
    let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
    conditions.find(|it| it.type_ == type_ && it.status == status)
}

pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::{Treatment::*, *};

    fn at(time: &str) -> String {
        format!("2030-01-01T{time}Z")
    }

    fn now() -> Timestamp {
        at("01:00:00").parse().unwrap()
    }

    fn treat(pod: &Value, rule: Option<DrainBehavior>, node_ready: &str) -> Treatment {
        let node = json!({
            "metadata": {"annotations": {CORDONED_AT_ANNOTATION: at("00:30:00")}},
            "status": {"conditions": [{"type": "Ready", "status": node_ready}]},
        });
        let rule = rule.map(|behavior| DrainConfig { behavior, order: None });
        treatment(&from_value(pod.clone()).unwrap(), &from_value(node).unwrap(), rule, now())
    }

    #[test]
    fn only_pods_that_can_move_are_evicted() {
        let labelled = |value| json!({"metadata": {"labels": {keys::POD_DRAIN_LABEL: value}}});
        let tolerating = |made, toleration| json!({"metadata": {"creationTimestamp": at(made)}, "spec": {"containers": [], "tolerations": [toleration]}});
        for (pod, rule, expected) in [
            (json!({}), None, Evict),
            (json!({"status": {"phase": "Pending"}}), None, Evict),
            (json!({"status": {"phase": "Succeeded"}}), Some(DrainBehavior::WaitCompleted), Leave),
            (json!({"metadata": {"annotations": {MIRROR_ANNOTATION: "x"}}}), None, Leave),
            (json!({}), Some(DrainBehavior::Skip), Leave),
            (json!({}), Some(DrainBehavior::WaitCompleted), AwaitCompletion),
            (labelled("skip"), Some(DrainBehavior::Drain), Leave),
            (labelled("SKIP"), None, Leave),
            (labelled("wait-completed"), None, AwaitCompletion),
            (labelled("WaitCompleted"), Some(DrainBehavior::Skip), AwaitCompletion),
            (labelled("wait--completed"), None, Evict),
            (tolerating("00:29:59", json!({"operator": "Exists"})), None, Evict),
            (tolerating("00:30:01", json!({"operator": "Exists"})), None, Leave),
            (
                tolerating("00:30:01", json!({"key": CORDON_TAINT, "effect": "NoSchedule"})),
                None,
                Leave,
            ),
            (
                tolerating("00:30:01", json!({"operator": "Exists", "effect": "NoExecute"})),
                None,
                Evict,
            ),
            (tolerating("00:30:01", json!({"key": "gpu"})), None, Evict),
        ] {
            assert_eq!(treat(&pod, rule, "True"), expected, "{pod} {rule:?}");
        }
    }

    #[test]
    fn a_pod_on_a_sick_node_is_given_up_only_some_time_after_its_eviction() {
        let ending = |time, grace| json!({"metadata": {"deletionTimestamp": at(time), "deletionGracePeriodSeconds": grace}});
        for (pod, node_ready, expected) in [
            (json!({}), "Unknown", Evict),
            (ending("01:59:40", 3600), "Unknown", AwaitEnd),
            (ending("01:59:30", 3600), "Unknown", Leave),
            (ending("01:59:30", 3600), "False", AwaitEnd),
            (ending("00:59:59", 5), "Unknown", Leave),
            (ending("00:59:59", 5), "False", Leave),
            (ending("00:59:59", 5), "True", AwaitEnd),
        ] {
            assert_eq!(treat(&pod, None, node_ready), expected, "{pod} {node_ready}");
        }
    }

    #[test]
    fn a_pod_asks_to_stay_in_the_words_of_karpenter_or_the_autoscaler() {
        for (key, value, expected) in [
            (DO_NOT_DISRUPT_ANNOTATION, "true", true),
            (DO_NOT_DISRUPT_ANNOTATION, "31m", true),
            (DO_NOT_DISRUPT_ANNOTATION, "30m", false),
            (DO_NOT_DISRUPT_ANNOTATION, "false", false),
            (SAFE_TO_EVICT_ANNOTATION, "false", true),
            (SAFE_TO_EVICT_ANNOTATION, "true", false),
        ] {
            let pod = json!({"metadata": {"annotations": {key: value}}, "status": {"startTime": at("00:30:00")}});
            assert_eq!(asks_to_stay(&from_value(pod).unwrap(), now()), expected, "{key}={value}");
        }
    }
}
