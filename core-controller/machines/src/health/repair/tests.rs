//! Repair's decisions, case by case.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use poolwright_api::keys;
use poolwright_engine::removal::NodeLookup;
use serde_json::json;

use super::{
    diagnosis::Instance,
    out_of_service,
    plan::{FailingSince, Observed, Plan, Settings, Subject, plan},
};
use crate::{
    health::backoff::History,
    samples::{self, at, condition, patched},
};

/// When the failures of all cases are first seen.
const START: i64 = 100_000;

/// A Machine from a word such as `a:silent,stopped`. A word with no traits is a healthy one.
fn subject(group: usize, word: &str) -> Subject {
    let (name, traits) = word.split_once(':').unwrap_or((word, ""));
    let has = |name: &str| traits.split(',').any(|given| given == name);
    let pick = |words: &[(&str, &'static str)], otherwise| {
        words.iter().find(|(word, _)| has(word)).map_or(otherwise, |(_, value)| *value)
    };
    let born = at(if has("young") { START } else { 0 });
    let machine = samples::machine(json!({
        "metadata": {
            "name": name,
            "creationTimestamp": born,
            "deletionTimestamp": has("deleting").then_some(born),
            "ownerReferences": [samples::set_as_owner()],
            "annotations": {
                keys::SKIP_REMEDIATION_ANNOTATION: has("exempt").then_some(""),
                keys::PAUSED_ANNOTATION: has("paused").then_some(""),
            },
        },
        "status": {"nodeRef": (!has("unjoined")).then(|| json!({"name": name}))},
    }));
    let ready = pick(&[("silent", "Unknown"), ("unready", "False")], "True");
    let node = json!({
        "metadata": {"name": name, "creationTimestamp": born},
        "status": {"conditions": [condition("Ready", ready, START)]},
    });
    let state = pick(&[("stopped", "Stopped"), ("failed", "Failed"), ("gone", "Gone")], "Running");
    let infrastructure = json!({
        "spec": {"deletionPolicy": has("retained").then_some("Retain")},
        "status": {
            "instanceState": state,
            "interruptible": has("spot"),
            "notice": has("impaired").then(|| json!({"kind": "Impaired", "message": "m"})),
            "poweredOffSince": has("off").then(|| at(START - if has("stale") { 301 } else { 40 })),
        },
    });
    Subject {
        machine: Arc::new(machine),
        node: match has("unjoined") || has("nodeless") {
            true => NodeLookup::Absent,
            false => NodeLookup::Found(patched(node, json!({}))),
        },
        instance: Instance::of(&samples::object(infrastructure)),
        group: (!has("foreign")).then_some(group),
        is_checked: has("checked"),
    }
}

/// A Cluster that repair has seen before. A bar parts its sets, and a number is so many healthy nodes.
fn cluster(groups: &str) -> Observed {
    let members = |(group, words): (usize, &str)| {
        let each = |word: &str| match word.parse() {
            Ok(count) => {
                (0..count).map(|at: usize| subject(group, &format!("{group}-{at}"))).collect()
            }
            Err(_) => vec![subject(group, word)],
        };
        Vec::from_iter(words.split_whitespace().flat_map(each))
    };
    let settings =
        |_| Settings { is_enabled: true, timeout: Duration::from_mins(10), is_pool: false };
    Observed {
        subjects: groups.split('|').enumerate().flat_map(members).collect(),
        groups: groups.split('|').map(settings).collect(),
        unreachable: None,
        spared: Some([].into()),
        first_seen: at(START),
        history: History::default(),
        time_to_restart: Duration::from_mins(2),
    }
}

fn with(mut seen: Observed, edit: impl FnOnce(&mut Observed)) -> Observed {
    edit(&mut seen);
    seen
}

/// Runs a pass and stores all that it writes.
fn pass(seen: &mut Observed, memory: &mut FailingSince, second: i64) -> Plan {
    let plan = plan(seen, memory, at(START + second));
    memory.clone_from(&plan.failing_since);
    (seen.spared, seen.history) = (plan.spared.clone(), plan.history.clone());
    for Subject { machine, .. } in &mut seen.subjects {
        if let Some(change) = plan.changes.iter().find(|it| Arc::ptr_eq(&it.machine, machine)) {
            change.apply(Arc::make_mut(machine), at(START + second));
        }
    }
    plan
}

/// Runs the passes that each asks for from `second` on, and gives what they mark and the last holds.
fn story(seen: &mut Observed, memory: &mut FailingSince, mut second: i64) -> String {
    let mut words = Vec::new();
    loop {
        let plan = pass(seen, memory, second);
        words.extend(plan.changes.iter().map(|change| {
            let reason = change.verdict.as_ref().map_or("unmarked", |it| &it.reason);
            format!("{} {reason} at {second}", change.machine.name_any())
        }));
        let Some(next) = plan.look_again else {
            words.extend(plan.held.into_iter().flatten().map(|it| it.reason));
            return words.join(", ");
        };
        second = next.as_second() - START;
    }
}

#[track_caller]
fn check<const N: usize>(cases: [(Observed, &str); N]) {
    for (case, (mut seen, expected)) in cases.into_iter().enumerate() {
        assert_eq!(story(&mut seen, &mut FailingSince::new(), 0), expected, "case {case}");
    }
}

#[test]
fn a_node_that_stays_dead_or_whose_instance_is_stopped_or_impaired_is_replaced() {
    check([
        (cluster("3"), ""),
        (cluster("3 a:silent"), "a NodeDead at 600"),
        (cluster("a:unready"), "a NodeDead at 600"),
        (cluster("3 a:nodeless"), "a NodeDead at 600"),
        (cluster("3 a:unready,young"), "a NodeDead at 900"),
        (cluster("3 a:silent,stopped"), "a InstanceStopped at 120"),
        (cluster("3 a:silent,failed"), "a InstanceFailed at 120"),
        (cluster("3 a:silent,gone"), "a InstanceGone at 120"),
        (cluster("3 a:unjoined,gone"), "a InstanceGone at 120"),
        (cluster("3 a:impaired"), "a InstanceImpaired at 120"),
        (cluster("3 a:silent,impaired"), "a InstanceImpaired at 120"),
        (cluster("3 a:stopped b:failed c:gone"), ""),
        (cluster("3 a:unjoined b:unjoined,failed"), ""),
    ]);
}

#[test]
fn a_check_an_annotation_or_a_policy_keeps_repair_away() {
    let is_pool = |seen: &mut Observed| seen.groups[0].is_pool = true;
    check([
        (cluster("3 a:silent,stopped,checked"), ""),
        (cluster("3 a:silent,exempt"), ""),
        (cluster("3 a:silent,paused"), ""),
        (cluster("3 a:silent,retained"), ""),
        (cluster("3 a:silent,foreign"), ""),
        (cluster("3 a:silent,deleting"), ""),
        (with(cluster("3"), |it| it.groups[0].is_enabled = false), ""),
        (with(cluster("3 a:silent"), |it| it.groups[0].is_enabled = false), "RepairDisabled"),
        (with(cluster("3 a:silent,gone b:silent,stopped,spot"), is_pool), ""),
        (with(cluster("3 a:silent,stopped"), is_pool), "a InstanceStopped at 120"),
    ]);
}

#[test]
fn repair_stops_when_over_a_fifth_of_a_group_or_of_the_cluster_is_failing() {
    let stopped = "TooManyUnhealthy";
    check([
        (cluster("2 a:silent b:silent"), stopped),
        (cluster("3 a:silent b:silent,stopped"), stopped),
        (cluster("3 a:impaired b:impaired"), stopped),
        (cluster("4 a:silent b:silent"), "a NodeDead at 600, b NodeDead at 600"),
        (cluster("1 a:silent b:silent | 50 c:silent"), "c NodeDead at 600, TooManyUnhealthy"),
        (cluster("a:silent | b:silent | 1 | 1"), "TooManyUnhealthy, TooManyUnhealthy"),
        (cluster("2 a:silent | b:silent,checked"), stopped),
        (cluster("2 a:silent | b:silent,foreign"), stopped),
        (cluster("2 a:silent b:silent,exempt c:silent,deleting d:unjoined"), "a NodeDead at 600"),
        (cluster("2 a:unready,young b:unready,young"), stopped),
        (
            cluster("2 a:silent,stopped b:unready,young"),
            "a InstanceStopped at 120, a unmarked at 300, TooManyUnhealthy",
        ),
        (
            cluster("a:silent,gone b:silent,stopped,spot"),
            "a InstanceGone at 120, b InstanceStopped at 120",
        ),
    ]);
}

#[test]
fn every_timeout_starts_again_after_a_partition_or_an_outage() {
    let memory = &mut FailingSince::new();
    pass(&mut cluster("3 a:silent"), memory, 0);
    assert_eq!(story(&mut cluster("2 a:silent b:silent"), memory, 500), "TooManyUnhealthy");
    pass(&mut cluster("3 a:silent"), memory, 1000);

    let mut blind = with(cluster("3 a:silent"), |it| it.unreachable = Some("no answer".into()));
    assert_eq!(story(&mut blind, memory, 1500), "ClusterUnreachable");
    assert_eq!(story(&mut cluster("3 a:silent"), memory, 2000), "a NodeDead at 2600");
}

#[test]
fn a_mark_outlasts_a_restart_and_is_taken_back_when_the_node_recovers() {
    let mut seen = cluster("3 a:silent");
    assert_eq!(story(&mut seen, &mut FailingSince::new(), 0), "a NodeDead at 600");
    assert_eq!(story(&mut seen, &mut FailingSince::new(), 9000), "");
    assert!(crate::replicas::needs_remediation(&seen.subjects[3].machine));
    seen.subjects[3].node = subject(0, "a").node;
    assert_eq!(story(&mut seen, &mut FailingSince::new(), 9001), "a unmarked at 9001");
    assert!(seen.subjects[3].machine.status.as_ref().unwrap().conditions.is_empty());
}

#[test]
fn what_had_failed_before_an_upgrade_is_left_alone_until_it_has_recovered() {
    let memory = &mut FailingSince::new();
    let mut seen = with(cluster("2 a:silent,stopped,off b:silent c"), |it| it.spared = None);
    seen.unreachable = Some("no answer".into());
    assert_eq!(pass(&mut seen, memory, 0).spared, None);
    seen.unreachable = None;
    assert!(pass(&mut seen, memory, 0).taints.is_empty());
    assert_eq!(story(&mut seen, memory, 0), "FailedBeforeRepair");

    seen.subjects[3] = subject(0, "b");
    pass(&mut seen, memory, 10);
    seen.subjects[3] = subject(0, "b:silent");
    assert_eq!(story(&mut seen, memory, 20), "b NodeDead at 620, FailedBeforeRepair");
}

#[test]
fn only_a_node_that_is_older_than_repairs_first_look_at_the_cluster_is_spared() {
    let mut seen = with(cluster("a:silent b:silent,young c:nodeless"), |it| it.spared = None);
    let spared = pass(&mut seen, &mut FailingSince::new(), 30).spared;
    assert_eq!(spared, Some(["a".into(), "c".into()].into()));
}

#[test]
fn a_replacement_that_fails_too_waits_unless_the_cloud_took_it() {
    let mut history = History::default();
    history.add(&subject(0, "earlier").machine, at(START - 1));
    let after_a_repair = |groups| with(cluster(groups), |it| it.history = history.clone());
    check([
        (after_a_repair("3 a:silent,young"), "a NodeDead at 660"),
        (after_a_repair("3 a:unjoined,gone,young"), "a InstanceGone at 180"),
        (after_a_repair("3 a:silent,gone,young"), "a InstanceGone at 120"),
        (after_a_repair("3 a:silent b:unjoined,young"), "TooManyUnhealthy"),
    ]);
}

#[test]
fn a_node_is_out_of_service_only_while_the_cloud_confirms_that_it_is_off() {
    let change = |seen: &Observed| {
        plan(seen, &FailingSince::new(), at(START)).taints.pop().map(|(_, is_tainted)| is_tainted)
    };
    let (add, remove) = (Some(true), Some(false));
    for (traits, if_untainted, if_tainted) in [
        ("silent", None, remove),
        ("silent,stopped", None, remove),
        ("silent,impaired", None, remove),
        ("silent,gone", None, None),
        ("stopped,off", None, remove),
        ("unready,stopped,off", None, remove),
        ("silent,stopped,off", add, None),
        ("silent,stopped,off,checked", add, None),
        ("silent,stopped,off,deleting", add, None),
        ("silent,stopped,off,stale", None, None),
        ("silent,stopped,off,exempt", None, None),
        ("exempt", None, remove),
    ] {
        let mut seen = cluster(&format!("b:silent c:silent a:{traits}"));
        assert_eq!(change(&seen), if_untainted, "{traits}");
        let NodeLookup::Found(node) = &mut seen.subjects[2].node else { panic!("no Node") };
        out_of_service::apply(Arc::make_mut(node), true);
        assert_eq!(change(&seen), if_tainted, "{traits}, tainted");

        // Without our annotation, the taint is somebody else's.
        let NodeLookup::Found(node) = &mut seen.subjects[2].node else { panic!("no Node") };
        Arc::make_mut(node).annotations_mut().clear();
        assert_eq!(change(&seen), None, "{traits}, tainted by hand");
    }
    let off = cluster("a:silent,stopped,off");
    assert_eq!(change(&with(off, |it| it.groups[0].is_enabled = false)), None);
}
