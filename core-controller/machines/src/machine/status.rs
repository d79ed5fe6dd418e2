//! A Machine's status, from what was observed.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use poolwright_api::{Machine, MachinePhase, NodeReference};
use poolwright_engine::{Error, Node, Reason, conditions::Finding, meta, removal::NodeLookup};

use super::Observed;
use crate::{
    owner,
    referenced::{
        Parts,
        contract::{self, Failure, Role},
    },
    replicas::{failure_message, has_joined},
    report::{self, Conditioned, Outcome},
    up_to_date::UpToDate,
};

const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

const V1BETA1_CONDITIONS: [(&str, &str); 6] = [
    ("Ready", "Ready"),
    ("BootstrapConfigReady", "BootstrapReady"),
    ("InfrastructureReady", "InfrastructureReady"),
    ("NodeHealthy", "NodeHealthy"),
    ("HealthCheckSucceeded", "HealthCheckSucceeded"),
    ("OwnerRemediated", "OwnerRemediated"),
];

/// Brings the status of a Machine that is not being deleted up to date.
pub(super) fn describe(
    machine: &mut Machine,
    seen: &Observed,
    error: Option<&Error>,
    now: Timestamp,
) {
    // A write that fails does not take a serving Node out of its pool's count.
    let outcome = Outcome::Acted(error.filter(|_| !machine.is("Ready")));
    let missing = owner::missing_cluster(&machine.spec.cluster_name, seen.cluster.as_ref());
    let mut parts = outcome.ready_parts(missing);
    parts.extend(describe_parts(machine, seen, now));
    parts.extend(machine.condition_with("HealthCheckSucceeded", "False").map(report::unready));
    parts.extend(report::closed_gate(machine, &machine.spec.readiness_gates));
    conclude(machine, &parts, outcome, now);
}

/// Records the state of the Machine's parts, and returns what counts towards Ready.
pub(super) fn describe_parts(
    machine: &mut Machine,
    seen: &Observed,
    now: Timestamp,
) -> [Finding; 3] {
    copy_facts(machine, seen);
    let failure = failure(machine, seen);
    let bootstrap = bootstrap_ready(machine, seen);
    let infrastructure = match &failure {
        Some(failure) if seen.is_instance_gone() => {
            Finding::new("InfrastructureReady", false, Reason::InstanceGone)
                .saying(&failure.message)
        }
        _ => seen.infrastructure.readiness("InfrastructureReady", Role::Infrastructure),
    };
    let node_ready = node_ready(machine, &seen.node);
    let pressure = seen.node.node().and_then(|node| pressure(node));
    let node_healthy = report::summary("NodeHealthy", [&node_ready].into_iter().chain(&pressure));

    let parts = [bootstrap, infrastructure, node_healthy];
    machine.record(parts.iter().cloned().chain([node_ready]), now);
    let parts = report::cause_first(parts);
    match seen.up_to_date.map(UpToDate::finding) {
        Some(finding) => machine.record([finding], now),
        None => machine.remove_condition("UpToDate"),
    }
    Failure::record(failure, &mut machine.status.get_or_insert_default().deprecated.v1beta1);
    parts
}

/// Records Ready and Deleting, and all that follows from them.
pub(super) fn conclude(machine: &mut Machine, parts: &[Finding], outcome: Outcome, now: Timestamp) {
    machine
        .record([report::summary("Ready", parts), outcome.deleting(), Finding::paused(false)], now);
    let available = match available_at(machine) {
        Some(at) if at <= now => Finding::new("Available", true, Reason::Available),
        Some(_) => Finding::new("Available", false, Reason::WaitingForMinReadySeconds),
        None => Finding::new("Available", false, Reason::NotReady),
    };
    machine.record([available], now);

    let phase = Some(phase(machine));
    let status = machine.status.get_or_insert_default();
    if status.phase != phase {
        (status.phase, status.last_updated) = (phase, Some(Time(now)));
    }
    machine.finish_status(&V1BETA1_CONDITIONS);
}

/// When a ready Machine counts as available.
pub(super) fn available_at(machine: &Machine) -> Option<Timestamp> {
    let ready = machine.condition_with("Ready", "True")?;
    Some(match machine.spec.min_ready_seconds {
        // Times are stored in whole seconds, rounded down.
        Some(seconds @ 1..) => {
            report::after(ready.last_transition_time.0, seconds.saturating_add(1))
        }
        _ => Timestamp::MIN,
    })
}

/// Whether a new Machine still lacks a ready Node or its provider's word, which can come in either order.
pub(super) fn is_starting(machine: &Machine, seen: &Observed) -> bool {
    let complete = seen.node.node().is_some_and(|node| node.ready_since().is_some())
        && seen.infrastructure.has_been_ready(Role::Infrastructure);
    !complete && !has_joined(machine)
}

fn copy_facts(machine: &mut Machine, seen: &Observed) {
    let status = machine.status.get_or_insert_default();
    if machine.spec.bootstrap.data_secret_name.is_some() {
        status.initialization.bootstrap_data_secret_created = Some(true);
    }
    if machine.spec.provider_id.is_some()
        && seen.infrastructure.has_been_ready(Role::Infrastructure)
    {
        status.initialization.infrastructure_provisioned = Some(true);
    }
    if let Some(object) = seen.infrastructure.active() {
        status.addresses = contract::addresses(object);
        let zone = contract::text(object, "/status/failureDomain")
            .or(contract::text(object, "/spec/failureDomain"));
        status.failure_domain = zone.map(str::to_owned);
    }
    if let Some(node) = seen.node.node() {
        status.node_ref = Some(NodeReference { name: node.name_any() });
        status.node_info.clone_from(&node.status.node_info);
    }
}

fn failure(machine: &Machine, seen: &Observed) -> Option<Failure> {
    let reference = &seen.infrastructure.reference;
    let provisioned = machine.status.as_ref()?.initialization.infrastructure_provisioned;
    if seen.is_instance_gone() {
        let message =
            format!("the instance of {reference} is gone; delete the Machine to replace it");
        Some(Failure { reason: "UpdateError".to_owned(), message })
    } else if provisioned == Some(true) && seen.infrastructure.is_gone() {
        Some(Failure::vanished(reference))
    } else {
        seen.failure()
    }
}

/// Once the data exists, what becomes of its config is no concern of the instance.
fn bootstrap_ready(machine: &Machine, seen: &Observed) -> Finding {
    match (&machine.spec.bootstrap.data_secret_name, &seen.bootstrap) {
        (None, Some(config)) => config.readiness("BootstrapConfigReady", Role::Bootstrap),
        _ => Finding::new("BootstrapConfigReady", true, Reason::Ready),
    }
}

fn node_ready(machine: &Machine, lookup: &NodeLookup) -> Finding {
    let joined = machine.status.as_ref().and_then(|status| status.node_ref.as_ref());
    let unready = |reason, message| Finding::new("NodeReady", false, reason).saying(message);
    let unknown = |reason, message| Finding::new("NodeReady", None, reason).saying(message);
    match (lookup, joined, &machine.spec.provider_id) {
        (NodeLookup::Found(node), ..) => {
            let (name, ready) = (node.name_any(), node.condition("Ready"));
            let cause = ready.map_or("its kubelet has not reported yet", |ready| &ready.message);
            match ready.map(|ready| ready.status.as_str()) {
                Some("True") => Finding::new("NodeReady", true, Reason::NodeReady),
                Some("Unknown") => {
                    unknown(Reason::NodeUnreachable, format!("Node {name} is unreachable: {cause}"))
                }
                _ => unready(Reason::NodeNotReady, format!("Node {name} is not ready: {cause}")),
            }
        }
        // The cause may change often, and each change would be a write to every Machine.
        (NodeLookup::Unreachable, ..) => {
            let cluster = &machine.spec.cluster_name;
            let message =
                format!("the Nodes of Cluster {cluster} cannot be seen; its conditions say why");
            unknown(Reason::ClusterUnreachable, message)
        }
        (NodeLookup::Claimed(rival), ..) => {
            let message = format!("the Node with this providerID belongs to {rival}");
            unready(Reason::NodeClaimed, message)
        }
        (NodeLookup::Absent, Some(node), _) => {
            unready(Reason::NodeDeleted, format!("Node {} was deleted", node.name))
        }
        (NodeLookup::Absent, None, Some(id)) => {
            let message = format!("waiting for a Node with providerID {id} to join");
            unready(Reason::WaitingForNode, message)
        }
        (NodeLookup::Absent, None, None) => {
            let infrastructure = &machine.spec.infrastructure_ref;
            let message = format!("waiting for {infrastructure} to set spec.providerID");
            unready(Reason::WaitingForProviderID, message)
        }
    }
}

fn pressure(node: &Node) -> Option<Finding> {
    let holds = |type_: &&str| node.condition(type_).is_some_and(|held| held.status == "True");
    let type_ = PRESSURES.into_iter().find(holds)?;
    let message = format!("Node {} reports {type_}", node.name_any());
    Some(Finding::new("NodeHealthy", false, Reason::NodeUnderPressure).saying(message))
}

fn phase(machine: &Machine) -> MachinePhase {
    let Some(status) = &machine.status else { return MachinePhase::Pending };
    if meta::is_deleting(machine) {
        MachinePhase::Deleting
    } else if failure_message(machine).is_some() {
        MachinePhase::Failed
    } else if status.initialization.infrastructure_provisioned == Some(true) {
        if status.node_ref.is_some() { MachinePhase::Running } else { MachinePhase::Provisioned }
    } else if status.initialization.bootstrap_data_secret_created == Some(true) {
        MachinePhase::Provisioning
    } else {
        MachinePhase::Pending
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        referenced::Referenced,
        samples::{self, at},
    };

    fn seen(infrastructure: Referenced, node: NodeLookup) -> Observed {
        Observed {
            cluster: Some(Default::default()),
            bootstrap: None,
            infrastructure,
            node,
            up_to_date: None,
        }
    }

    fn ready() -> Referenced {
        samples::found(json!({"status": {"ready": true}}))
    }

    #[test]
    fn phase_and_reason_follow_a_machines_life() {
        use MachinePhase::*;
        let node = |status| NodeLookup::Found(samples::node(status, 0));
        let gone = samples::found(json!({"status": {"ready": true, "instanceState": "Gone"}}));
        let mut machine = samples::machine(json!({"spec": {"providerID": "id"}}));
        for (infrastructure, node, phase, reason) in [
            (samples::missing(), NodeLookup::Absent, Provisioning, "DoesNotExist"),
            (samples::found(json!({})), NodeLookup::Absent, Provisioning, "WaitingForProvider"),
            (ready(), NodeLookup::Claimed("Machine a/b".into()), Provisioned, "NodeClaimed"),
            (ready(), NodeLookup::Absent, Provisioned, "WaitingForNode"),
            (ready(), node("False"), Running, "NodeNotReady"),
            (ready(), node("True"), Running, "Ready"),
            (ready(), NodeLookup::Unreachable, Running, "ClusterUnreachable"),
            (ready(), NodeLookup::Absent, Running, "NodeDeleted"),
            (gone, node("Unknown"), Failed, "InstanceGone"),
            (samples::missing(), node("True"), Failed, "DoesNotExist"),
        ] {
            let seen = seen(infrastructure, node);
            describe(&mut machine, &seen, None, at(1));
            assert_eq!(machine.status.as_ref().unwrap().phase, Some(phase), "{reason}");
            assert_eq!(machine.condition("Ready").unwrap().reason, reason);

            let before = machine.clone();
            describe(&mut machine, &seen, None, at(2));
            assert_eq!(machine, before, "a second pass changes nothing");
        }
    }

    #[test]
    fn a_machine_is_starting_until_it_has_both_its_node_and_a_ready_instance() {
        let node = || NodeLookup::Found(samples::node("True", 0));
        let new = samples::machine(json!({}));
        assert!(is_starting(&new, &seen(ready(), NodeLookup::Absent)));
        assert!(is_starting(&new, &seen(samples::found(json!({})), node())));
        assert!(!is_starting(&new, &seen(ready(), node())));

        let joined = samples::machine(json!({"status": {"nodeRef": {"name": "a"}}}));
        assert!(!is_starting(&joined, &seen(samples::missing(), NodeLookup::Absent)));
    }

    #[test]
    fn availability_waits_for_gates_and_then_for_min_ready_seconds() {
        let spec = json!({"providerID": "id", "minReadySeconds": 10, "readinessGates": [{"conditionType": "Warm"}]});
        let mut machine = samples::machine(json!({"spec": spec}));
        let seen = seen(ready(), NodeLookup::Found(samples::node("True", 0)));
        describe(&mut machine, &seen, None, at(50));
        assert_eq!(machine.condition("Ready").unwrap().reason, "WaitingForGate");
        machine.record([Finding::relayed("Warm", true, "Warm")], at(100));
        for (now, available) in [(100, false), (109, false), (111, true)] {
            describe(&mut machine, &seen, None, at(now));
            assert_eq!((machine.is("Ready"), machine.is("Available")), (true, available));
        }
    }
}
