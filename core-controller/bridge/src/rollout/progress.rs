//! What a pool is waiting for.

use super::{Candidate, CloudRefresh, Departure, Driver, Goal, Plan, Snapshot, Standing};
use crate::listing::InstanceId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Nothing is to be replaced, and nothing is leaving.
    #[default]
    Settled,
    /// Instances are outdated, and the config says that nobody replaces them.
    LeftOutdated,
    Paused,
    /// The cloud has not confirmed the spec as it stands.
    SpecNotApplied,
    NodesUnseen,
    /// These new instances have had long enough to become ready.
    Stalled(Vec<InstanceId>),
    RefreshFailed,
    Draining(Vec<InstanceId>),
    Joining(Vec<InstanceId>),
    CloudRolling,
    /// The pool cannot surge, and may not lose a node.
    NoBudget,
    /// The cloud has yet to launch or end what it was asked to.
    WaitingForCloud,
    /// Too few nodes are available for another to go.
    WaitingForBudget,
}

pub(super) fn describe(snapshot: &Snapshot, plan: &Plan) -> Progress {
    let ids = |instances: &mut dyn Iterator<Item = &Candidate>| {
        instances.map(|instance| instance.id.clone()).collect::<Vec<_>>()
    };
    let present =
        || snapshot.instances.iter().filter(|instance| instance.standing != Standing::Ending);
    let mut draining =
        ids(&mut present().filter(|instance| instance.departure == Departure::Draining));
    draining.extend(plan.drain.iter().cloned());
    draining.sort();

    let driver = snapshot.policy.driver;
    let to_replace = snapshot.active().any(|instance| {
        snapshot.is_ours_to_replace(instance) || (instance.outdated && driver == Driver::Cloud)
    });
    let rolling = snapshot.goal != Goal::Teardown
        && (to_replace || snapshot.refresh.is_active() || !plan.keep_held.is_empty());
    let leaving = present().any(|instance| instance.departure == Departure::Drained);
    let overdue = ids(&mut snapshot.overdue());
    let joining = ids(&mut snapshot.unproven());
    let live = present().filter(|instance| instance.standing == Standing::Live).count();
    let desired = snapshot.desired();

    match () {
        () if rolling && snapshot.policy.paused && draining.is_empty() => Progress::Paused,
        () if rolling && !snapshot.judged => Progress::SpecNotApplied,
        () if rolling && !snapshot.nodes_visible => Progress::NodesUnseen,
        () if rolling
            && (plan.refresh_abandoned || (!overdue.is_empty() && draining.is_empty())) =>
        {
            Progress::Stalled(overdue)
        }
        () if !draining.is_empty() => Progress::Draining(draining),
        () if leaving => Progress::WaitingForCloud,
        () if !rolling && snapshot.active().any(|instance| instance.outdated) => {
            Progress::LeftOutdated
        }
        () if !rolling => Progress::Settled,
        () if snapshot.refresh == CloudRefresh::Failed && to_replace => Progress::RefreshFailed,
        () if !joining.is_empty() => Progress::Joining(joining),
        () if driver == Driver::Cloud && (to_replace || snapshot.refresh.is_active()) => {
            Progress::CloudRolling
        }
        () if to_replace && snapshot.max_surge() + snapshot.budget().unavailable == 0 => {
            Progress::NoBudget
        }
        () if live < desired + if to_replace { snapshot.max_surge() } else { 0 } => {
            Progress::WaitingForCloud
        }
        () => Progress::WaitingForBudget,
    }
}
