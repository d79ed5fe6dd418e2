//! Which instances start on the path out.

use std::{collections::HashMap, iter};

use poolwright_engine::gate::{self, Care, Gate, Permit};

use super::{
    Candidate, Departure, Driver, Goal, Health, Snapshot, Standing, held,
    order::{Class, RemovalOrder},
};
use crate::listing::InstanceId;

/// The care that the gate asks for, by victim.
type Judged = HashMap<InstanceId, Care>;

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub(super) judged: Judged,
    pub(super) victims: Vec<&'a Candidate>,
    /// The active instances that are not victims.
    pub(super) active_left: usize,
    /// How many there should be, given the room.
    pub(super) active_wanted: usize,
}

pub(super) fn choose(snapshot: &Snapshot) -> Choice<'_> {
    let staying =
        snapshot.instances.iter().filter(|instance| instance.departure == Departure::Staying);
    if snapshot.goal == Goal::Teardown {
        return Choice { victims: staying.collect(), ..Choice::default() };
    }

    let may_roll = snapshot.judged && snapshot.nodes_visible && !snapshot.policy.paused;
    // A Machine that somebody deleted is replaced even while the rollout stands still.
    let only_requested = !may_roll
        && snapshot.nodes_visible
        && snapshot.active().any(|instance| instance.deletion_requested);
    let mut order = RemovalOrder::new(snapshot, |instance| {
        if only_requested {
            instance.deletion_requested
        } else {
            snapshot.is_ours_to_replace(instance)
        }
    });
    let mut victims: Vec<_> = staying.filter(|it| snapshot.is_forced_out(it)).collect();
    take_deleted(snapshot, &mut order, &mut victims);
    if may_roll && !snapshot.refresh.is_active() {
        unblock_drain(snapshot, &mut order, &mut victims);
    }
    // After a halt nothing rolls, but successors come from the last good settings.
    let is_taken_back =
        snapshot.fell_back && snapshot.nodes_visible && snapshot.policy.driver == Driver::Cloud;
    if is_taken_back || (may_roll && snapshot.refresh.is_active()) {
        unblock_refresh(snapshot, &mut order, &mut victims);
    }

    let (desired, mut judged) = (snapshot.desired(), Judged::new());
    let replaceable = order.count(|class| !class.keeps);

    let active_wanted = if snapshot.refresh.is_active() {
        desired
    } else if replaceable > 0 && (may_roll || only_requested) {
        // The cloud's roll starts only at the pool's size, and an outdated instance that has not
        // joined is nobody's successor. So our own surge waits its turn.
        let clouds_turn = may_roll && snapshot.awaits_refresh();
        if clouds_turn {
            take_while(
                &mut order,
                &mut victims,
                |order| order.count(any) > desired,
                is_outdated_and_unjoined,
            );
        }
        // A failed instance that does not work gives its place in the surge to a successor.
        if snapshot.fell_back && order.count(any) >= snapshot.budget().ceiling() {
            victims.extend(order.take(|class| !class.up_to_date && class.health < Health::Warming));
        }
        roll(snapshot, &mut order, &mut victims, &mut judged);
        let wanted = desired + order.count(|class| !class.keeps);
        match (clouds_turn, snapshot.permit.is_closed) {
            (true, _) => order.count(any).clamp(desired, wanted),
            (_, true) => order.count(any).clamp(
                desired + order.count(|class| class.is_deletion_requested() && !class.keeps),
                wanted,
            ),
            _ => wanted,
        }
    } else {
        // A rollout that cannot go on keeps the surge that it has, and adds none.
        let surged = if replaceable > 0 {
            order.count(|class| class.keeps).min(replaceable).min(snapshot.max_surge())
        } else {
            0
        };
        if snapshot.goal != Goal::SizedOutside {
            let limit = desired + surged + clouds_own_surplus(snapshot);
            // While all Nodes look alike, our pick could be the only one that works.
            let allowed = if snapshot.nodes_visible || desired == 0 { any } else { is_chosen };
            take_while(&mut order, &mut victims, |order| order.count(any) > limit, allowed);
        }
        // A failed instance is kept for its owner to look at, and takes no good one's place.
        let least = if snapshot.fell_back { desired + surged } else { desired };
        order.count(any).clamp(least, desired + surged)
    };
    if victims.is_empty() && held::lacks_successor(snapshot) {
        victims.extend(order.take(|class| !class.up_to_date));
    }
    for (instance, care) in held::release(snapshot, order.count(is_available)) {
        judged.insert(instance.id.clone(), care);
        victims.push(instance);
    }
    Choice { judged, victims, active_left: order.count(any), active_wanted }
}

fn any(_: Class) -> bool {
    true
}

fn is_available(class: Class) -> bool {
    class.health == Health::Available
}

fn is_chosen(class: Class) -> bool {
    class.is_deletion_requested() || class.is_marked()
}

fn is_outdated_and_unjoined(class: Class) -> bool {
    class.health == Health::NotJoined && !class.up_to_date
}

fn take_while<'a>(
    order: &mut RemovalOrder<'a>,
    victims: &mut Vec<&'a Candidate>,
    too_many: impl Fn(&RemovalOrder<'a>) -> bool,
    allowed: fn(Class) -> bool,
) {
    while too_many(order)
        && let Some(victim) = order.take(allowed)
    {
        victims.push(victim);
    }
}

/// Of the deleted Machines, those that need no successor first. [`roll`] sees to the others.
fn take_deleted<'a>(
    snapshot: &Snapshot,
    order: &mut RemovalOrder<'a>,
    victims: &mut Vec<&'a Candidate>,
) {
    let desired = snapshot.desired();
    // The cloud may never finish ending an instance, so only its successor is waited for.
    let (ending, leaving): (Vec<_>, Vec<_>) = (snapshot.instances.iter())
        .filter(|instance| instance.departure != Departure::Staying)
        .partition(|instance| instance.standing == Standing::Ending);
    let none_leaving = leaving.is_empty() && (ending.is_empty() || order.count(any) >= desired);
    if snapshot.nodes_visible {
        victims.extend(iter::from_fn(|| {
            order.take(|class| class.is_deletion_requested() && class.health == Health::NotJoined)
        }));
        // Nodes that look dead may only be cut off, so each waits for the successor of the last.
        let awaits_successor =
            snapshot.unproven().any(|instance| instance.health != Health::Unready);
        // A working node whose drain is stuck must not keep them from their repair.
        let is_one_leaving = leaving.iter().any(|it| it.health < Health::Warming);
        if !is_one_leaving && !awaits_successor && order.count(any) >= desired {
            victims
                .extend(order.take(|class| class.is_deletion_requested() && !is_available(class)));
        }
    }
    // Where the budget allows no move at all, they go one at a time.
    let cannot_surge = snapshot.max_surge() == 0 || snapshot.refresh.is_active();
    let is_next = match snapshot.nodes_visible {
        true => cannot_surge && order.count(is_available) >= desired,
        false => none_leaving,
    };
    if is_next {
        victims.extend(order.take(Class::is_deletion_requested));
    }
}

fn roll<'a>(
    snapshot: &Snapshot,
    order: &mut RemovalOrder<'a>,
    victims: &mut Vec<&'a Candidate>,
    judged: &mut Judged,
) {
    let desired = snapshot.desired();
    let sized_by_us = snapshot.goal != Goal::SizedOutside;
    let mut gate = snapshot.gate(0, 0);
    if sized_by_us {
        take_while(
            order,
            victims,
            |order| order.count(|class| class.keeps) > desired,
            |class| class.keeps,
        );
    }
    let long_sick = long_sick(snapshot);
    loop {
        gate.available = order.count(is_available);
        gate.old_unavailable = order.count(|class| !class.keeps && !is_available(class));
        // A deleted Machine waits for its own successor, and not for others to recover.
        let has_successor = gate.available > gate.floor().saturating_sub(long_sick).max(1);
        let over_size = sized_by_us && order.count(any) > desired;
        let old = order
            .count(|class| !class.up_to_date || !(class.keeps || class.is_deletion_requested()));
        let surplus = gate::surplus(gate.budget, old, order.count(any) - old);
        let care = |class: Class| match class {
            _ if class.keeps && !(class.is_marked() && over_size) => None,
            _ if class.is_deletion_requested() && is_available(class) && has_successor => {
                Some(Care::None)
            }
            _ if class.is_deletion_requested() || (class.is_marked() && over_size) => {
                gate.admits(class.health)
            }
            // A try at the preferred kind may fail, so no working node goes before it has succeeded.
            _ if class.up_to_date
                && snapshot.fallback_to_undo.is_some()
                && gate.available <= desired =>
            {
                None
            }
            // It goes for its age, which puts no settings on trial.
            _ if class.up_to_date => {
                let permit = Permit { asks: snapshot.permit.asks, ..Permit::default() };
                Gate { permit, surplus, ..gate }.admits(class.health)
            }
            _ => Gate { permit: snapshot.permit, surplus, ..gate }.admits(class.health),
        };
        let Some(class) = order.first(|class| care(class).is_some()) else { break };
        let victim = order.take(|other| other == class);
        judged.extend(victim.map(|victim| victim.id.clone()).zip(care(class)));
        victims.extend(victim);
    }
    if sized_by_us {
        let limit = desired + snapshot.max_surge() + clouds_own_surplus(snapshot);
        take_while(order, victims, |order| order.count(any) > limit, |class| !is_available(class));
    }
}

/// How many nodes that stay are unready although a later instance has come up well.
fn long_sick(snapshot: &Snapshot) -> usize {
    let available = snapshot
        .active()
        .filter(|instance| instance.health == Health::Available && !instance.deletion_requested);
    let newest_good = available.map(|instance| instance.created).max();
    let sick = snapshot.unproven().filter(|instance| instance.health == Health::Unready);
    sick.filter(|instance| Some(instance.created) < newest_good).count()
}

/// A refresh can neither go on nor end while a node is held, and that node or its drain waits for a
/// successor. If an outdated instance that never joined is in its place, nobody but us will replace that.
fn unblock_refresh<'a>(
    snapshot: &Snapshot,
    order: &mut RemovalOrder<'a>,
    victims: &mut Vec<&'a Candidate>,
) {
    if may_be_booting(snapshot) {
        return;
    }
    // Once the refresh is over, `held::lacks_successor` sees to those that do not drain yet.
    let is_waiting = |it: &&Candidate| {
        has_pods_to_move(it) || (it.departure == Departure::Staying && snapshot.refresh.is_active())
    };
    let waiting = snapshot.instances.iter().filter(|it| it.is_held()).filter(is_waiting);
    // The cloud launches nothing in the place of a node until its drain has ended.
    let live = snapshot.instances.iter().filter(|it| it.standing == Standing::Live);
    let occupied = order.count(any) + live.filter(|it| has_pods_to_move(it)).count();
    let successors = snapshot.unproven().count() + snapshot.desired().saturating_sub(occupied);
    victims.extend(waiting.skip(successors).map_while(|_| order.take(is_outdated_and_unjoined)));
}

/// A drain may be waiting for a successor while the draining node fills the surge. If an outdated
/// instance that never joined has the successor's place, it gives that place up.
fn unblock_drain<'a>(
    snapshot: &Snapshot,
    order: &mut RemovalOrder<'a>,
    victims: &mut Vec<&'a Candidate>,
) {
    let live = || snapshot.instances.iter().filter(|it| it.standing == Standing::Live);
    let leaving: Vec<_> = live().filter(|it| it.departure != Departure::Staying).collect();
    let is_stuck = !leaving.is_empty()
        && leaving.iter().all(|it| has_pods_to_move(it))
        && live().count() >= snapshot.budget().ceiling()
        && snapshot.unproven().next().is_none()
        && !may_be_booting(snapshot);
    if is_stuck && victims.is_empty() {
        victims.extend(order.take(is_outdated_and_unjoined));
    }
}

fn has_pods_to_move(instance: &Candidate) -> bool {
    instance.departure == Departure::Draining && instance.health >= Health::Warming
}

/// Where only the cloud can roll, the next instance is outdated too, and must be given time to join.
fn may_be_booting(snapshot: &Snapshot) -> bool {
    let is_young =
        |it: &Candidate| snapshot.now.duration_since(it.created) < snapshot.policy.join_timeout;
    snapshot.policy.is_cloud_only
        && snapshot.active().any(|it| it.health == Health::NotJoined && is_young(it))
}

/// Instances that the cloud has lately launched beyond its own size, as when it rebalances zones.
/// It will announce whom they replace.
fn clouds_own_surplus(snapshot: &Snapshot) -> usize {
    let live = || snapshot.instances.iter().filter(|instance| instance.standing == Standing::Live);
    let is_recent = |instance: &&Candidate| {
        snapshot.now.duration_since(instance.created) < snapshot.policy.join_timeout
    };
    live().count().saturating_sub(snapshot.cloud_size).min(live().filter(is_recent).count())
}
