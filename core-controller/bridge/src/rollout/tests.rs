//! The planner's decisions, case by case.

use jiff::SignedDuration;
use poolwright_proto::RolloutOrder;

use poolwright_engine::size::Amount;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const POLL: std::time::Duration = std::time::Duration::from_secs(30);

/// A pool from words such as `a:old,draining`. Earlier instances are older, and all are hours old
/// unless `young`.
fn pool(desired: usize, instances: &str) -> Snapshot {
    let instances: Vec<_> = instances.split_whitespace().enumerate().map(candidate).collect();
    Snapshot {
        goal: Goal::Size(desired),
        policy: Policy::default(),
        cloud_size: instances.iter().filter(|instance| instance.standing == Standing::Live).count(),
        instances,
        cloud_busy: false,
        judged: true,
        nodes_visible: true,
        refresh: CloudRefresh::Idle,
        refresh_abandoned: false,
        permit: Permit::default(),
        fell_back: false,
        backoff: Backoff::new(None, POLL, NOW),
        fallback_to_undo: None,
        now: NOW,
    }
}

fn candidate((place, word): (usize, &str)) -> Candidate {
    let (id, traits) = word.split_once(':').unwrap_or((word, ""));
    let has = |name: &str| traits.split(',').any(|given| given == name);
    let hours = if has("young") || has("booting") { 0 } else { 100 - place as i64 };
    Candidate {
        id: id.into(),
        zone: traits.split(',').find(|given| given.starts_with('z')).unwrap_or_default().to_owned(),
        created: NOW - SignedDuration::from_hours(hours),
        health: match () {
            () if has("booting") || has("unjoined") => Health::NotJoined,
            () if has("unready") => Health::Unready,
            () => Health::Available,
        },
        standing: match () {
            () if has("held") => Standing::Held { since: NOW },
            () if has("ending") => Standing::Ending,
            () => Standing::Live,
        },
        departure: match () {
            () if has("draining") => Departure::Draining,
            () if has("drained") => Departure::Drained,
            () => Departure::Staying,
        },
        outdated: has("old"),
        outage: match () {
            () if has("lost") => Some(Outage::Lost),
            () if has("misbooted") => Some(Outage::BootstrapFailed),
            () if has("stopped") => Some(Outage::Stopped { since: NOW }),
            () => None,
        },
        marked: has("marked"),
        nameless: has("nameless"),
        deletion_requested: has("deleted") || has("soon"),
        notice: [("doomed", Urgency::Now), ("soon", Urgency::Soon), ("distant", Urgency::InWindow)]
            .into_iter()
            .find_map(|(word, urgency)| has(word).then_some(urgency)),
        is_fallback: has("fallback"),
        hosts_poolwright: has("host"),
        turn: if has("vacating") {
            Turn::Begun
        } else if has("deferred") {
            Turn::Deferred
        } else {
            Turn::Ordinary
        },
    }
}

fn with(mut snapshot: Snapshot, edit: impl FnOnce(&mut Snapshot)) -> Snapshot {
    edit(&mut snapshot);
    snapshot
}

fn by_cloud(refresh: CloudRefresh, snapshot: Snapshot) -> Snapshot {
    with(snapshot, |s| (s.policy.driver, s.refresh) = (Driver::Cloud, refresh))
}

/// The plan's actions in words.
fn actions(snapshot: &Snapshot) -> String {
    let plan = plan(snapshot);
    let lists = [("drain", &plan.drain), ("remove", &plan.remove), ("replace", &plan.replace)];
    let lists = lists.into_iter().filter(|(_, ids)| !ids.is_empty());
    let mut words: Vec<_> = lists
        .map(|(verb, ids)| {
            format!("{verb} {}", ids.iter().map(InstanceId::as_str).collect::<String>())
        })
        .collect();
    words.extend(plan.size.map(|size| format!("size {size}")));
    words.extend(plan.refresh.map(|order| format!("{order:?}")));
    words.extend(plan.delete_pool.then(|| "delete".to_owned()));
    words.join(", ")
}

#[track_caller]
fn check<const N: usize>(cases: [(Snapshot, &str); N]) {
    for (case, (snapshot, expected)) in cases.iter().enumerate() {
        assert_eq!(actions(snapshot), *expected, "case {case}");
    }
}

#[test]
fn scale_in_drains_first_and_ends_just_those() {
    check([
        (pool(3, "a b c"), ""),
        (pool(5, "a b c"), "size 5"),
        (pool(3, "a b c d e"), "drain ab"),
        (pool(3, "a:draining b:draining c d e"), ""),
        (pool(3, "a:drained b:draining c d e"), "remove a, size 4"),
        (pool(3, "a:drained,ending b:drained c d e"), "remove b, size 3"),
        (pool(1, "a b:booting,nameless"), "remove b, size 1"),
    ]);
}

#[test]
fn an_outdated_instance_that_never_joined_makes_room_for_the_successor_of_a_draining_one() {
    let by_cloud = |instances| by_cloud(CloudRefresh::Idle, pool(1, instances));
    let cloud_only = |instances| with(by_cloud(instances), |s| s.policy.is_cloud_only = true);
    check([
        (pool(1, "a:draining b:old,booting"), "drain b"),
        (pool(1, "a:draining b:old,unready"), ""),
        (pool(1, "a:draining b:booting"), ""),
        (by_cloud("a:draining b:old,booting"), "drain b"),
        (cloud_only("a:draining b:old,booting"), ""),
        (cloud_only("a:draining b:old,unjoined"), "drain b"),
    ]);
}

#[test]
fn scale_in_takes_marked_then_unhealthy_then_keeps_zones_level() {
    check([
        (pool(2, "a b:unready c:marked"), "drain c"),
        (pool(1, "a b:unready c:unjoined"), "drain cb"),
        (pool(3, "a:z1 b:z2 c:z2 d:z2 e:z3"), "drain bc"),
        (with(pool(2, "a b c"), |s| s.policy.order = RolloutOrder::Newest), "drain c"),
        (pool(3, "a b c:marked"), ""),
    ]);
}

#[test]
fn a_machine_deleted_by_hand_gets_its_successor_within_the_surge() {
    check([
        (pool(2, "a:draining b"), "size 3"),
        (pool(2, "a:drained b c:booting"), "remove a, size 2"),
        (pool(2, "a:draining b:draining"), "size 3"),
        (with(pool(2, "a:drained b"), |s| s.policy.surge = Amount::Count(0)), "remove a, size 2"),
    ]);
}

#[test]
fn machines_deleted_by_hand_drain_within_the_budget() {
    let outside = |s: &mut Snapshot| s.goal = Goal::SizedOutside;
    check([
        (pool(3, "a:deleted b:deleted c:deleted"), "size 4"),
        (pool(3, "a:deleted b:deleted c:deleted d:booting"), ""),
        (pool(3, "a:deleted b:deleted c:deleted d"), "drain a"),
        (pool(2, "a:old b:deleted c"), "drain b"),
        (pool(2, "a b:deleted,unready"), "drain b, size 3"),
        (pool(1, "a b:deleted"), "drain b"),
        (pool(3, "a:unready b:deleted,unready c"), "drain b, size 4"),
        (pool(3, "a:unready b:deleted c"), "size 4"),
        (pool(3, "a:unready b:deleted c d"), "drain b"),
        (pool(3, "a b:deleted c d:unready"), ""),
        (pool(3, "a:deleted,unready b:deleted,unready c:deleted,unready"), "drain a, size 4"),
        (pool(3, "b:deleted,unready c:deleted,unready d:booting"), "size 4"),
        (with(pool(2, "a:old b:old,deleted"), |s| s.policy.paused = true), "size 3"),
        (with(pool(2, "a:old b:old,deleted c"), |s| s.policy.paused = true), "drain b"),
        (with(pool(2, "a:deleted b:deleted"), outside), "drain a"),
        (with(pool(2, "b:deleted c:booting"), outside), ""),
        (with(pool(2, "a:deleted b:deleted"), |s| s.nodes_visible = false), "drain a, size 3"),
    ]);
}

#[test]
fn failed_and_stopped_instances_are_drained_and_replaced() {
    let later = |minutes, snapshot| with(snapshot, |s| s.now += SignedDuration::from_mins(minutes));
    let one_lost = || pool(2, "a b:unready,lost");
    assert_eq!(plan(&one_lost()).reasons, [(RemovalReason::Repair, Care::None)]);
    check([
        (pool(3, "a:unready,lost b:unready,lost c:unjoined,lost"), "drain abc, size 4"),
        (pool(2, "a b:unready,lost,draining c:booting"), ""),
        (pool(2, "a b:unready,lost,drained c:booting"), "remove b, size 2"),
        (pool(2, "a b:booting,lost,nameless"), "remove b, size 2"),
        (pool(1, "a b:unready,lost"), "drain b"),
        (pool(2, "a:old b:old c:booting,lost"), "drain c"),
        (later(1, pool(2, "a b:unready,stopped")), ""),
        (later(2, pool(2, "a b:unready,stopped")), "drain b, size 3"),
        (later(20, pool(2, "a b:booting,misbooted")), ""),
        (later(21, pool(2, "a b:booting,misbooted")), "drain b, size 3"),
        (with(one_lost(), |s| s.policy.paused = true), "drain b, size 3"),
        (with(one_lost(), |s| s.permit.is_closed = true), "drain b, size 3"),
        (with(one_lost(), |s| s.goal = Goal::SizedOutside), "drain b"),
        (with(one_lost(), |s| s.nodes_visible = false), ""),
        (with(one_lost(), |s| s.judged = false), ""),
    ]);
}

#[test]
fn launches_that_keep_failing_are_tried_ever_more_slowly_until_an_hour_is_quiet() {
    let (mut snapshot, mut stored) = (pool(1, "a:unjoined,lost"), None);
    let waits = [1, 1, 1, 1, 1, 1, 1, 3600].map(|pause| {
        let launched = snapshot.now + SignedDuration::from_secs(pause);
        snapshot.instances[0].created = launched;
        (0..1000).find(|seconds| {
            snapshot.now = launched + SignedDuration::from_secs(*seconds);
            snapshot.backoff = Backoff::new(stored, POLL, snapshot.now);
            let plan = plan(&snapshot);
            stored = plan.repairs;
            !plan.drain.is_empty()
        })
    });
    assert_eq!(waits, [0, 30, 60, 120, 240, 480, 480, 0].map(Some));
}

#[test]
fn settings_that_never_launch_are_left_to_halt_their_rollout() {
    // Returns the age in minutes of the first instance that is left alone beyond its join timeout.
    let outlasts_timeout = |others: &str| {
        let (mut snapshot, mut stored) = (pool(2, &format!("x:unjoined,lost {others}")), None);
        let mut ages = (0..8).filter_map(|_| {
            let launched = snapshot.now + SignedDuration::from_secs(1);
            snapshot.instances[0].created = launched;
            (0..60).find(|minutes| {
                snapshot.now = launched + SignedDuration::from_mins(*minutes);
                snapshot.backoff = Backoff::new(stored, POLL, snapshot.now);
                let plan = plan(&snapshot);
                stored = plan.repairs;
                plan.drain.iter().any(|id| id.as_str() == "x")
            })
        });
        ages.find(|minutes| *minutes > 10)
    };
    assert_eq!(["a:old b:old", "a:old b", "a"].map(outlasts_timeout), [Some(21), None, None]);
}

#[test]
fn an_instance_that_never_finishes_ending_holds_nothing_up() {
    let blind = |snapshot| with(snapshot, |s| s.nodes_visible = false);
    check([
        (pool(2, "x:ending,drained,unready a b:deleted,unready"), "drain b, size 3"),
        (pool(2, "x:ending,draining,unready a b:deleted,unready"), "drain b, size 3"),
        (blind(pool(2, "x:ending,drained a b:deleted")), "drain b, size 3"),
        (pool(2, "x:ending,drained,unready a:old b:old c"), "drain a"),
        // Its successor is still waited for.
        (pool(3, "x:ending,drained,unready a b:deleted,unready"), "size 4"),
        (blind(pool(3, "x:ending,drained a b:deleted")), "size 3"),
    ]);
}

#[test]
fn the_nodes_that_host_poolwright_go_last() {
    check([(pool(1, "a:host b c"), "drain bc"), (pool(2, "a:old,host b:old c"), "drain b")]);
}

#[test]
fn a_rollout_surges_and_waits_for_the_new_node() {
    check([
        (pool(2, "a:old b:old"), "size 3"),
        (pool(2, "a:old b:old c:booting"), ""),
        (pool(2, "a:old b:old c"), "drain a"),
        (pool(2, "a:old,drained b:old c"), "remove a, size 3"),
        (pool(2, "b:old,drained c d"), "remove b, size 2"),
    ]);
}

#[test]
fn a_bad_image_stops_and_a_correction_or_revert_supersedes_it() {
    let stuck = pool(2, "a:old b:old c:unjoined");
    assert_eq!(plan(&stuck).progress, Progress::Stalled(vec!["c".into()]));
    check([
        (stuck, ""),
        (pool(2, "a:old b:old c:old,unjoined"), "drain c"),
        (pool(2, "a b c:old,unjoined"), "drain c"),
    ]);
}

#[test]
fn no_budget_lets_unproven_settings_empty_a_pool() {
    let all = |s: &mut Snapshot| s.policy.unavailable = Amount::Percent(100);
    check([
        (with(pool(3, "a:old b:old c:old"), all), "drain ab, size 4"),
        (with(pool(1, "a:old"), all), "size 2"),
    ]);
}

#[test]
fn old_nodes_that_look_dead_go_no_faster_than_new_ones_come() {
    check([
        (pool(3, "a:old,unready b:old,unready c:old,unready"), "size 4"),
        (pool(3, "a:old,unready b:old,unready c:old,unready d"), "drain a"),
        (pool(3, "a:old,unjoined b:old,unjoined c:old,unjoined"), "size 4"),
        (pool(3, "a:old,unjoined b:old,unjoined c:old,unjoined d"), "drain abc"),
    ]);
}

#[test]
fn a_rollout_that_cannot_go_on_keeps_its_surge_and_still_grows() {
    let halts: [fn(&mut Snapshot); 3] =
        [|s| s.judged = false, |s| s.nodes_visible = false, |s| s.policy.paused = true];
    for halt in halts {
        check([
            (with(pool(2, "a:old b:old"), halt), ""),
            (with(pool(2, "a:old b:old c:booting"), halt), ""),
            (with(pool(2, "a:old b:old c"), halt), ""),
            (with(pool(4, "a:old b:old"), halt), "size 4"),
        ]);
    }
}

#[test]
fn a_scale_in_goes_on_in_a_halted_rollout_but_picks_no_node_unseen() {
    let blind = |desired, instances| with(pool(desired, instances), |s| s.nodes_visible = false);
    check([
        (with(pool(1, "a:old b:old"), |s| s.judged = false), "drain a"),
        (with(pool(1, "a:old b:old"), |s| s.policy.paused = true), "drain a"),
        (blind(1, "a:old b:old"), ""),
        (blind(1, "a b c:marked"), "drain c"),
        (blind(0, "a b"), "drain ab"),
        (by_cloud(CloudRefresh::Idle, blind(2, "a:old,held b:old c:old d:old")), ""),
    ]);
}

#[test]
fn instances_past_their_age_are_rolled() {
    let aged = |s: &mut Snapshot| s.policy.max_age = Some(SignedDuration::from_hours(50));
    check([
        (with(pool(2, "a b:young"), aged), "size 3"),
        (with(pool(2, "a b:young c:young"), aged), "drain a"),
    ]);
}

#[test]
fn a_pool_sized_outside_is_never_sent_a_size() {
    let outside = |s: &mut Snapshot| s.goal = Goal::SizedOutside;
    let may_lose_one =
        |s: &mut Snapshot| (s.goal, s.policy.unavailable) = (Goal::SizedOutside, Amount::Count(1));
    assert_eq!(plan(&with(pool(1, "a:old b:old"), outside)).progress, Progress::NoBudget);
    check([
        (with(pool(1, "a b c"), outside), ""),
        (with(pool(1, "a:old b:old"), outside), ""),
        (with(pool(1, "a:old b:old"), may_lose_one), "drain a"),
        (with(pool(1, "a:old,drained b:old"), may_lose_one), "replace a"),
        (with(pool(1, "a:held,drained b"), outside), "remove a"),
    ]);
}

#[test]
fn a_held_node_serves_until_its_successor_does() {
    let for_two_hours = |s: &mut Snapshot| s.now += SignedDuration::from_hours(2);
    assert_eq!(plan(&pool(2, "a:held b c:booting")).keep_held, ["a".into()]);
    check([
        (pool(2, "a:held b c:booting"), ""),
        (pool(2, "a:held b c"), "drain a"),
        (pool(2, "a:held,unready b c:booting"), "drain a"),
        (pool(2, "a:held,drained b c"), "remove a"),
        (pool(2, "a:ending b c:booting"), "drain a"),
        (with(pool(2, "a:held b c:booting"), for_two_hours), "drain a"),
    ]);
}

#[test]
fn the_clouds_own_extra_instance_is_not_fought() {
    check([
        (with(pool(2, "a b c:booting"), |s| s.cloud_size = 2), ""),
        (with(pool(2, "a b c"), |s| s.cloud_size = 2), "drain a, size 3"),
    ]);
}

#[test]
fn the_cloud_rolls_until_its_nodes_fail_to_join_or_the_spec_moves_on() {
    use CloudRefresh::*;
    check([
        (by_cloud(Idle, pool(2, "a:old b:old")), "Start"),
        (by_cloud(Idle, pool(2, "a b")), ""),
        (by_cloud(Idle, pool(1, "a:old b:old")), "drain a"),
        (by_cloud(Failed, pool(2, "a:old b:old")), "Retry"),
        (by_cloud(Running, pool(2, "a:old b:old c:booting")), ""),
        (by_cloud(Running, pool(2, "a:old,held b:old c:unjoined")), "Cancel"),
        (by_cloud(Running, pool(2, "a:old,held b c:old,unjoined")), "drain c"),
        (by_cloud(Cancelling, pool(2, "a:held b c:old,unjoined")), "drain c"),
        (by_cloud(Cancelling, pool(2, "a:held b c:old,unjoined,drained")), "replace c"),
        (by_cloud(Cancelling, pool(2, "a:held b:old,unjoined c:booting")), ""),
        (by_cloud(Superseded, pool(2, "a:old b:old")), "Cancel"),
        (by_cloud(Idle, with(pool(2, "a:old b:old"), |s| s.refresh_abandoned = true)), ""),
        (by_cloud(Idle, with(pool(2, "a:old b"), |s| s.refresh_abandoned = true)), "Start"),
        (by_cloud(Running, with(pool(2, "a:old b:old"), |s| s.policy.paused = true)), "Cancel"),
    ]);
}

#[test]
fn a_closed_window_launches_no_successor_and_holds_neither_scaling_nor_repair() {
    let closed = |snapshot| {
        with(snapshot, |it| it.permit = Permit { asks: true, is_closed: true, ..Permit::default() })
    };
    check([
        (closed(pool(2, "a:old b:old")), ""),
        (closed(pool(3, "a:old b:old")), "size 3"),
        (closed(pool(1, "a:old b:old")), "drain a"),
        (closed(pool(2, "a:old,deleted b:old")), "size 3"),
        (closed(by_cloud(CloudRefresh::Idle, pool(2, "a:old b:old"))), ""),
        (closed(by_cloud(CloudRefresh::Running, pool(2, "a:old b:old"))), "Cancel"),
    ]);
}

#[test]
fn neither_a_deferred_node_nor_a_stuck_drain_holds_up_the_rest() {
    check([
        (pool(2, "a:old,deferred b:old c"), "drain b"),
        (pool(3, "a:draining b:unready,deleted c:unready,deleted d"), "drain b"),
    ]);
}

#[test]
fn the_nodes_of_a_roll_that_was_taken_back_are_no_successors() {
    let taken_back = |instances| {
        let permit = Permit { is_judged: true, is_canary: true, holds: true, ..Permit::default() };
        with(by_cloud(CloudRefresh::Idle, pool(3, instances)), |it| it.permit = permit)
    };
    check([
        (taken_back("a:held b:held c d:old e:old,vacating"), "drain e, size 4"),
        (taken_back("a:held b:held c d:old,unjoined e:old,unjoined"), "drain d, size 4"),
        (taken_back("a:held b:held c d:old e:old,draining f:booting"), ""),
        (taken_back("a:held b:held c d:old e:old,drained"), "remove e, size 3"),
        (taken_back("a:held b:held c d:old f:booting"), ""),
        (taken_back("a:held b:held c d:old f:young"), "drain d, size 4"),
        (taken_back("a:held b:held c f:young g:young"), "drain a"),
        (taken_back("a:held,draining b:held c f:young g:young"), ""),
    ]);
}

/// The cloud does nothing while it holds a node, so once all else has settled the next move is ours.
#[test]
fn a_held_node_and_the_clouds_roll_never_wait_for_each_other() {
    use CloudRefresh::*;
    const KINDS: [&str; 5] = ["", "old", "old,unjoined", "held", "old,held"];
    for code in 0..KINDS.len().pow(4) {
        let kind = |place: u32| KINDS[code / KINDS.len().pow(place) % KINDS.len()];
        let others = (0..4).map(|place| format!(" {place}:{}", kind(place)));
        let instances = format!("a:old,held{}", String::from_iter(others));
        for desired in 1..=pool(0, &instances).cloud_size {
            for refresh in [Idle, Running, Superseded, Cancelling, Failed] {
                let snapshot = with(pool(desired, &instances), |s| s.cloud_size = desired);
                let next = actions(&by_cloud(refresh, snapshot));
                assert_ne!(next, "", "{refresh:?} towards {desired} with {instances}");
            }
        }
    }
}

/// A disruption budget may hold that drain until one more node works.
#[test]
fn a_held_node_that_drains_gets_a_successor_in_place_of_an_instance_that_never_joined() {
    use CloudRefresh::*;
    let running = |instances| by_cloud(Running, pool(2, instances));
    let cloud_only = |instances| with(running(instances), |s| s.policy.is_cloud_only = true);
    check([
        (running("a:old,held,draining b c:old,unjoined"), "drain c"),
        (running("a:old,held,draining b c:old,unjoined,draining"), ""),
        (running("a:old,held,draining b c:old,unjoined,drained"), "replace c"),
        (running("a:old,held,draining b:old,unjoined c:booting"), ""),
        (running("a:old,held,draining b c:old"), ""),
        (running("a:old,held,draining,unready b c:old,unjoined"), ""),
        (running("a:old,held,draining b:draining c:old,unjoined"), "drain c"),
        (cloud_only("a:old,held b c:old,booting"), ""),
        (cloud_only("a:old,held,draining b c:old,booting"), ""),
        (cloud_only("a:old,held,draining b c:old,unjoined"), "drain c"),
    ]);
    for refresh in [Idle, Running, Superseded, Cancelling, Failed] {
        for held in ["a:held,draining", "a:old,held,draining"] {
            let instances = format!("{held} b:old c:old,unjoined d:old,unjoined e");
            let snapshot = with(pool(3, &instances), |s| s.cloud_size = 3);
            assert_ne!(actions(&by_cloud(refresh, snapshot)), "", "{refresh:?} with {instances}");
        }
    }
}

#[test]
fn after_a_halt_a_held_node_gets_a_successor_in_place_of_an_instance_that_never_joined() {
    use CloudRefresh::*;
    let halted = |refresh, instances| {
        let snapshot = by_cloud(refresh, pool(2, instances));
        with(snapshot, |s| (s.policy.paused, s.fell_back) = (true, true))
    };
    check([
        (halted(Cancelling, "a:held b c:old,unjoined"), "drain c"),
        (halted(Cancelling, "a:held,draining b c:old,unjoined"), "drain c"),
        (halted(Cancelling, "a:held b c:old,unjoined,drained"), "replace c"),
        (halted(Cancelling, "a:held b:old,unjoined c:booting"), ""),
        (halted(Cancelling, "a b c:old,unjoined"), ""),
        (halted(Idle, "a:held b c:old,unjoined"), "drain c, size 3"),
        (halted(Idle, "a:held,draining b c:old,unjoined"), "drain c, size 3"),
        (halted(Idle, "a:held,draining b c:old,unjoined,drained"), "remove c, size 2"),
        (with(halted(Idle, "a:held,draining b c:old,unjoined"), |s| s.nodes_visible = false), ""),
    ]);
}

#[test]
fn a_deleted_machine_and_the_clouds_roll_do_not_wait_for_each_other() {
    let idle = |instances| by_cloud(CloudRefresh::Idle, pool(2, instances));
    check([
        (idle("a:deleted b c:old,unjoined"), "drain c"),
        (idle("a:deleted b c:old,unjoined,drained"), "remove c, size 3"),
        (idle("a:old,deleted b:old c:old,unjoined,drained"), "remove c, size 2"),
        (idle("a:old,deleted b:old"), "Start"),
        (idle("a:deleted b:old c:booting"), ""),
        (idle("a:deleted b"), "size 3"),
    ]);
}

#[test]
fn a_held_node_that_is_ready_waits_for_a_successor_though_it_is_not_yet_available() {
    let warming = |instances| {
        let snapshot = by_cloud(CloudRefresh::Running, pool(2, instances));
        with(snapshot, |s| s.instances[0].health = Health::Warming)
    };
    check([
        (warming("a:old,held b:old c:booting"), ""),
        (warming("a:old,held b:old c"), "drain a"),
    ]);
}

#[test]
fn a_pool_is_deleted_only_when_all_is_drained() {
    let teardown = |s: &mut Snapshot| s.goal = Goal::Teardown;
    check([
        (with(pool(3, "a b c:held"), teardown), "drain abc"),
        (with(pool(3, "a:drained b:draining"), teardown), "remove a, size 0"),
        (with(pool(3, "a:drained b:held,draining"), teardown), "remove a, size 0"),
        (with(pool(3, "a:drained b:held,drained"), teardown), "delete"),
        (with(pool(3, ""), teardown), "delete"),
    ]);
}

#[test]
fn a_near_deadline_drains_at_once_and_a_distant_one_waits_for_a_successor_and_a_window() {
    let closed = |pool| with(pool, |s| s.permit.is_closed = true);
    let paused = |pool| with(pool, |s| s.policy.paused = true);
    check([
        (pool(3, "a:doomed b:doomed c"), "drain ab, size 5"),
        (closed(paused(pool(3, "a:doomed b:doomed c"))), "drain ab, size 5"),
        (pool(3, "a:doomed,draining b:doomed,draining c d:booting e:booting"), ""),
        (pool(3, "a:doomed,drained b:doomed,draining c d:booting e:booting"), "remove a, size 4"),
        (pool(2, "a:doomed,held b c:booting"), "drain a"),
        (pool(2, "a:doomed,old b:old c:booting"), "drain a, size 4"),
        (with(pool(2, "a:doomed b"), |s| s.goal = Goal::SizedOutside), "drain a"),
        (with(pool(0, "a:doomed b"), |s| s.goal = Goal::Teardown), "drain ab"),
        (closed(paused(pool(2, "a b:soon"))), "size 3"),
        (closed(pool(2, "a b:soon c")), "drain b"),
        (closed(pool(2, "a b:distant")), ""),
        (pool(2, "a b:distant"), "size 3"),
        (pool(2, "a b:distant c:booting"), ""),
        (pool(2, "a b:distant c"), "drain b"),
    ]);
    assert_eq!(plan(&pool(2, "a b:soon c")).reasons[0].0, RemovalReason::CloudNotice);
}

#[test]
fn fallback_instances_go_one_by_one_and_each_failed_try_doubles_the_pause() {
    let tried = |instances, stored, is_short, minutes| {
        let mut snapshot = pool(2, instances);
        snapshot.now += SignedDuration::from_mins(minutes);
        let stored = snapshot.try_preferred(stored, is_short, POLL);
        (actions(&snapshot), stored)
    };
    let both = "a:fallback,young b:fallback,young";
    let (early, first) = tried(both, None, false, 29);
    assert_eq!(early, "");
    assert_eq!(tried(both, first, false, 30), ("size 3".to_owned(), first));
    let with_successor = "a:fallback,young b:fallback,young c:young";
    assert_eq!(tried(with_successor, first, false, 31), ("drain a".to_owned(), first));
    assert_eq!(tried("c d", first, false, 99), (String::new(), None));

    // The cloud is still short, so the pool gives up the successor that it had asked for.
    let in_vain = format!("{both} c:fallback,booting");
    let (given_up, second) = tried(&in_vain, first, true, 31);
    assert_eq!(given_up, "drain c");
    assert_eq!(tried(both, second, false, 90).0, "");
    assert_eq!(tried(both, second, false, 91).0, "size 3");

    let mut roomy = pool(2, both);
    roomy.policy.unavailable = Amount::Count(1);
    roomy.now += SignedDuration::from_mins(30);
    roomy.try_preferred(first, false, POLL);
    assert_eq!(actions(&roomy), "size 3");

    // A cloud that falls back by itself reports no shortage.
    let stored = pool(1, "a:fallback").try_preferred(None, false, POLL);
    assert_eq!(tried("a:fallback b c:fallback,booting", stored, false, 1).0, "drain c");
}
