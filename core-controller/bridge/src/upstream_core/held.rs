//! Which of a deployment's held Machines go next, and what stands in their way.

use kube::ResourceExt;
use poolwright_api::keys;
use poolwright_engine::{
    gate::{self, Care, Gate, Health, Permit},
    removal::Vacancy,
    rollout::{Group, Member},
};

/// The held members that may go.
#[derive(Default)]
pub(super) struct Picks<'g> {
    /// These need no trial.
    pub(super) spare: Vec<&'g Member>,
    /// These go once the trial has cleared them.
    pub(super) working: Vec<(&'g Member, Care)>,
}

/// `held` is in the order of going.
pub(super) fn pick<'g>(
    group: &'g Group,
    held: &[&'g Member],
    permit: Permit,
    is_connected: bool,
) -> Picks<'g> {
    let count = |test: &dyn Fn(&Member) -> bool| group.members.iter().filter(|it| test(it)).count();
    let (old, new) = (count(&|it| !it.is_new), count(&|it| it.is_new));
    let mut surplus = gate::surplus(group.budget, old, new);
    // The surplus is first of all those that do not work, whether they have been deleted yet or not.
    let working_surplus = surplus
        .saturating_sub(count(&|it| !it.is_new && !works(it, is_connected)))
        .min(count(&|it| works(it, is_connected)).saturating_sub(group.budget.desired));
    let mut gate = Gate {
        budget: group.budget,
        is_proven: count(&|it| it.is_new && it.is_available) > 0,
        available: count(&|it| it.is_available),
        permit,
        surplus: working_surplus,
        ..Gate::default()
    };
    let mut picks = Picks::default();
    for &member in held {
        let may_hold_pods = member.is_available || !(is_connected || skips_its_drain(member));
        let works = works(member, is_connected);
        let is_surplus = if works { gate.surplus > 0 } else { surplus > 0 };
        if may_hold_pods && group.budget.desired > 0 && !is_surplus {
            let care = gate.take(Health::Available).filter(|_| !group.is_paused);
            picks.working.extend(care.map(|care| (member, care)));
        } else {
            surplus = surplus.saturating_sub(1);
            gate.surplus = gate.surplus.saturating_sub(usize::from(works));
            gate.available -= usize::from(member.is_available);
            picks.spare.push(member);
        }
    }
    picks
}

/// Whether the old sets are to give up places, so that the held members get successors. Upstream's
/// core would see to that, but scales nothing down while a Machine that it has deleted is there.
///
/// The new settings may be bad, and nodes that look dead only cut off, so a place is given up only
/// when all new members are available.
pub(super) fn wants_room(group: &Group) -> bool {
    let new = || group.members.iter().filter(|it| it.is_new);
    group.members.iter().any(|it| it.is_pickable)
        && new().all(|it| it.is_available)
        && new().count() < group.budget.desired
}

/// The old member that does not work and has to go, if there is no other way to make room.
pub(super) fn in_the_way(group: &Group) -> Option<&Member> {
    let members = || group.members.iter();
    let is_full = group.leaving == 0 && group.members.len() >= group.budget.ceiling();
    // One whose Node is ready counts as working once it is held, and then goes only as surplus.
    let are_enough = members().filter(|it| works(it, true)).count() >= group.budget.desired;
    let would_go = |member: &Member| {
        are_enough
            || is_set_aside(member)
            || member.node.as_ref().is_none_or(|it| it.ready_since().is_none())
    };
    members()
        .filter(|it| is_full && !it.is_new && !it.is_pickable && !works(it, true) && would_go(it))
        .min_by_key(|it| (it.node.is_some(), &it.id))
}

/// Whether it can take Pods. Without a connection, one that has joined is believed to.
fn works(member: &Member, is_connected: bool) -> bool {
    let Some(machine) = member.machine.as_deref() else { return member.is_available };
    if !is_connected {
        return machine.status.as_ref().is_some_and(|it| it.node_ref.is_some());
    }
    !is_set_aside(member)
        && (member.is_available || (!member.is_pickable && gate::still_serves(machine)))
}

fn is_set_aside(member: &Member) -> bool {
    member.node.as_deref().and_then(Vacancy::of).is_some_and(|it| it.moved.is_none())
}

fn skips_its_drain(member: &Member) -> bool {
    let key = keys::EXCLUDE_NODE_DRAINING_ANNOTATION;
    member.machine.as_ref().is_some_and(|it| it.annotations().contains_key(key))
}

#[cfg(test)]
mod tests {
    use poolwright_engine::size::Budget;
    use serde_json::{from_value, json};

    use super::*;

    /// A letter for each member: `h`eld, `o`ld or `n`ew, or set aside and `a`live or `d`eleted.
    /// A capital one is available, `g` has a ready Node but fails a readiness gate, and the others
    /// have not joined.
    fn group(desired: usize, letters: &str) -> Group {
        let member = |(index, letter): (usize, char)| {
            let reference = json!({"apiGroup": "example.com", "kind": "K", "name": "m"});
            let spec = json!({"clusterName": "c", "bootstrap": {}, "infrastructureRef": reference});
            let status = json!({"nodeRef": letter.is_uppercase().then(|| json!({"name": "n"}))});
            let vacancy =
                r#"{"revision": "", "wasCordoned": false, "wasOutOfLoadBalancers": false}"#;
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let node = match letter {
                'A' | 'D' => {
                    json!({"metadata": {"annotations": {"poolwright.dev/vacancy": vacancy}}})
                }
                'g' => json!({"status": {"conditions": [ready]}}),
                _ => json!(null),
            };
            Member {
                node: from_value(node).unwrap(),
                id: format!("{letter}{index}"),
                machine: from_value(json!({"metadata": {}, "spec": spec, "status": status}))
                    .unwrap(),
                is_new: "nN".contains(letter),
                is_pickable: "hHD".contains(letter),
                is_available: letter.is_uppercase(),
                ..Member::default()
            }
        };
        Group {
            uid: String::new(),
            revision: None,
            members: letters.chars().enumerate().map(member).collect(),
            leaving: 0,
            budget: Budget { desired, surge: 1, unavailable: 0 },
            is_paused: false,
        }
    }

    #[test]
    fn a_working_machine_is_spare_only_if_enough_others_work() {
        for (desired, letters, is_connected, spare, working) in [
            (1, "HHO", true, "H0 H1", ""),
            (1, "HHOo", true, "H0 H1", ""),
            (1, "Ho", true, "", ""),
            (1, "Hh", true, "h1", ""),
            (3, "HHOo", true, "", ""),
            (2, "HOn", true, "", ""),
            (2, "HON", true, "", "H0"),
            (0, "Hh", true, "H0 h1", ""),
            (2, "hon", false, "", ""),
            (1, "Ho", false, "", ""),
            (1, "HO", false, "H0", ""),
            (2, "HOnn", true, "", ""),
            (3, "HOOA", true, "", "H0"),
            (3, "DHOO", true, "D0", ""),
        ] {
            let group = group(desired, letters);
            let held = Vec::from_iter(group.members.iter().filter(|it| it.is_pickable));
            let picks = pick(&group, &held, Permit::default(), is_connected);
            let found = (
                Vec::from_iter(picks.spare.iter().map(|it| &*it.id)).join(" "),
                Vec::from_iter(picks.working.iter().map(|(it, _)| &*it.id)).join(" "),
            );
            assert_eq!(found, (spare.into(), working.into()), "{letters} for {desired}");
        }
    }

    #[test]
    fn a_useless_machine_makes_way_only_when_nothing_else_can_move() {
        for (desired, letters, leaving, expected) in [
            (1, "Ho", 0, Some("o1")),
            (3, "HOoN", 0, Some("o2")),
            (2, "Hoo", 0, Some("o1")),
            (3, "HOOA", 0, Some("A3")),
            (1, "Hg", 0, Some("g1")),
            (2, "Hgg", 0, None),
            (1, "Ho", 1, None),
            (1, "Oo", 0, None),
            (2, "Ho", 0, None),
            (2, "HON", 0, None),
            (3, "HOon", 0, None),
            (1, "HoN", 0, None),
        ] {
            let group = Group { leaving, ..group(desired, letters) };
            let found = in_the_way(&group).filter(|_| wants_room(&group));
            assert_eq!(found.map(|it| &*it.id), expected, "{letters} for {desired}");
        }
    }
}
