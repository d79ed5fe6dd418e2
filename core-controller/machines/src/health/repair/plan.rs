//! Which Machines of a Cluster are repaired, and why the others wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{Machine, keys};
use poolwright_engine::{Node, Reason, conditions::Finding, meta, removal::NodeLookup};

use super::{
    diagnosis::{self, Diagnosis, Failure, Instance},
    out_of_service,
};
use crate::{
    health::{
        SUCCEEDED,
        backoff::{self, History},
        plan::Change,
    },
    replicas,
    report::Conditioned,
};

/// The condition of a group that has failing Machines and does not replace them.
pub(super) const HELD: &str = "RepairHeld";
/// Repair stops when more than one in so many nodes are failing, rounded up.
const ONE_IN: usize = 5;

/// Since when each Machine has been seen to fail with nothing to stop its repair. So every timeout
/// starts again after a partition or an outage of the control plane, and after a restart.
pub(super) type FailingSince = BTreeMap<String, Timestamp>;

pub(super) struct Observed {
    /// All of the Cluster's Machines.
    pub subjects: Vec<Subject>,
    pub groups: Vec<Settings>,
    /// Why the Nodes cannot be seen.
    pub unreachable: Option<String>,
    /// The Machines that failed before repair first saw the Cluster. `None` until it has.
    pub spared: Option<BTreeSet<String>>,
    /// When this process first saw the Cluster unpaused. Its Nodes may have been seen only later.
    pub first_seen: Timestamp,
    pub history: History,
    pub time_to_restart: Duration,
}

pub(super) struct Subject {
    pub machine: Arc<Machine>,
    pub node: NodeLookup,
    pub instance: Instance,
    /// Its place in [`Observed::groups`]. A Machine of no group only counts towards the limit.
    pub group: Option<usize>,
    /// A MachineHealthCheck covers it.
    pub is_checked: bool,
}

/// How one pool, deployment or set is repaired.
pub(super) struct Settings {
    pub is_enabled: bool,
    /// How long a Node may be unready.
    pub timeout: Duration,
    /// A pool replaces the instances that its cloud takes, whatever repair does.
    pub is_pool: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub changes: Vec<Change>,
    /// The Nodes that get or lose the out-of-service taint.
    pub taints: Vec<(Arc<Node>, bool)>,
    /// The RepairHeld condition of each group.
    pub held: Vec<Option<Finding>>,
    pub spared: Option<BTreeSet<String>>,
    pub history: History,
    pub failing_since: FailingSince,
    pub look_again: Option<Timestamp>,
}

/// Why a failing Machine is not replaced. A group reports the first of these that it has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Unreachable(String),
    Disabled,
    TooMany(Count, &'static str),
    BackingOff(Timestamp),
    Spared,
}

/// The nodes of a group or cluster that have joined, and those of them that are failing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Count {
    total: usize,
    failing: usize,
}

impl Count {
    fn limit(self) -> usize {
        self.total.div_ceil(ONE_IN)
    }
}

impl Subject {
    fn is_exempt(&self) -> bool {
        self.instance.is_exempt
            || meta::is_paused(&*self.machine)
            || self.machine.annotations().contains_key(keys::SKIP_REMEDIATION_ANNOTATION)
    }

    fn is_staying(&self) -> bool {
        !meta::is_deleting(&*self.machine)
    }

    fn has_verdict(&self) -> bool {
        self.machine.condition(SUCCEEDED).is_some_and(diagnosis::is_verdict)
    }
}

pub(super) fn plan(seen: &Observed, failing_since: &FailingSince, now: Timestamp) -> Plan {
    let diagnose = |it: &Subject| diagnosis::diagnose(&it.machine, &it.node, &it.instance, now);
    let diagnosed: Vec<_> = seen.subjects.iter().map(|it| (it, diagnose(it))).collect();
    let spared = spared(seen, &diagnosed);
    let is_spared = |it: &Subject| spared.iter().any(|all| all.contains(&it.machine.name_any()));
    let counted = diagnosed.iter().filter(|(it, _)| !is_spared(it));
    let crowded = too_many(seen, counted, now);

    let mut plan = Plan { history: seen.history.clone(), ..Plan::default() };
    let (mut holds, mut ailing) = (vec![Vec::new(); seen.groups.len()], BTreeSet::new());
    for (subject, diagnosis) in &diagnosed {
        let Some(group) = subject.group.filter(|_| !meta::is_paused(&*subject.machine)) else {
            continue;
        };
        let (machine, settings) = (&subject.machine, &seen.groups[group]);
        if let Some(node) = subject.node.node() {
            let may_add = settings.is_enabled && !subject.is_exempt() && !is_spared(subject);
            let change = out_of_service::change(node, &subject.instance, may_add);
            plan.taints.extend(change.map(|is_tainted| (node.clone(), is_tainted)));
            plan.wake_at(diagnosis::started_by(node), now);
        }
        if !subject.is_staying() {
            continue;
        }
        if *diagnosis != Diagnosis::Healthy {
            ailing.extend(backoff::owner_of(machine));
        }

        let outcome = match (diagnosis, &seen.unreachable) {
            _ if subject.is_checked || subject.is_exempt() => Ok(None),
            (_, Some(cause)) if settings.is_enabled && replicas::has_joined(machine) => {
                Err(Hold::Unreachable(cause.clone()))
            }
            (Diagnosis::Healthy | Diagnosis::Unknown, _) => Ok(None),
            (Diagnosis::Failing(failure), _) => match crowded[group].clone() {
                _ if failure.is_lost && settings.is_pool => Ok(None),
                _ if !settings.is_enabled => Err(Hold::Disabled),
                _ if is_spared(subject) => Err(Hold::Spared),
                Some(hold) if !failure.is_lost => Err(hold),
                _ => {
                    let since = *failing_since.get(&machine.name_any()).unwrap_or(&now);
                    plan.failing_since.insert(machine.name_any(), since);
                    let is_dead = failure.reason == Reason::NodeDead;
                    let due = since + if is_dead { settings.timeout } else { seen.time_to_restart };
                    plan.verdict(seen, subject, failure, due, now)
                }
            },
        };
        let verdict = outcome.unwrap_or_else(|hold| {
            holds[group].push((hold, machine.name_any()));
            None
        });
        // A mark that its owner has yet to act on is taken back with its cause.
        if verdict.is_some() || subject.has_verdict() {
            let remediate = verdict.is_some();
            plan.changes.push(Change { machine: machine.clone(), verdict, remediate });
        }
    }
    plan.changes.retain(|change| !change.is_made());
    plan.history.forget(|owner| ailing.contains(owner), now);
    plan.wake_at(plan.history.next_expiry(now), now);
    Plan { held: holds.iter().map(|holds| held(holds)).collect(), spared, ..plan }
}

impl Plan {
    fn wake_at(&mut self, time: Option<Timestamp>, now: Timestamp) {
        self.look_again = self.look_again.into_iter().chain(time.filter(|at| now < *at)).min();
    }

    /// The verdict on a failing Machine whose timeout ends at `due`, if it is to be replaced now.
    fn verdict(
        &mut self,
        seen: &Observed,
        subject: &Subject,
        failure: &Failure,
        due: Timestamp,
        now: Timestamp,
    ) -> Result<Option<Finding>, Hold> {
        let machine = &*subject.machine;
        if !subject.has_verdict() {
            self.wake_at(Some(due), now);
            if now < due {
                return Ok(None);
            }
            // That the cloud takes back an instance which worked says nothing against the next.
            if !(failure.is_lost && replicas::has_joined(machine)) {
                if let Some(until) = seen.history.held_until(machine, due, now) {
                    self.wake_at(Some(until), now);
                    return Err(Hold::BackingOff(until));
                }
                self.history.add(machine, now);
            }
        }
        Ok(Some(Finding::new(SUCCEEDED, false, failure.reason).saying(&failure.message)))
    }
}

/// At first sight, all that are failing, unless they joined while repair was waiting to see them.
/// Each is spared until it has been healthy, or goes.
fn spared(seen: &Observed, diagnosed: &[(&Subject, Diagnosis)]) -> Option<BTreeSet<String>> {
    if seen.unreachable.is_some() {
        return seen.spared.clone();
    }
    let is_spared = |(subject, diagnosis): &&(&Subject, Diagnosis)| match &seen.spared {
        None => {
            let joined = subject.node.node().and_then(|node| node.creation_timestamp());
            let is_new = joined.is_some_and(|at| at.0.as_second() >= seen.first_seen.as_second());
            matches!(diagnosis, Diagnosis::Failing(_)) && !subject.is_exempt() && !is_new
        }
        Some(names) => {
            *diagnosis != Diagnosis::Healthy && names.contains(&subject.machine.name_any())
        }
    };
    let staying = diagnosed.iter().filter(|(subject, _)| subject.is_staying());
    Some(staying.filter(is_spared).map(|(subject, _)| subject.machine.name_any()).collect())
}

/// For each group, whether too many nodes are failing in it or in the whole cluster. Those whose
/// timeout is still running count too, since a partition does not reach all nodes in one moment.
fn too_many<'a>(
    seen: &Observed,
    diagnosed: impl Iterator<Item = &'a (&'a Subject, Diagnosis)>,
    now: Timestamp,
) -> Vec<Option<Hold>> {
    let (mut cluster, mut groups) = (Count::default(), vec![Count::default(); seen.groups.len()]);
    for (subject, diagnosis) in diagnosed.filter(|(it, _)| it.is_staying() && !it.is_exempt()) {
        let is_failing = match diagnosis {
            Diagnosis::Healthy => false,
            Diagnosis::Failing(failure) if !failure.is_lost => true,
            // Else a cause that spreads slowly, and also stops joins, would empty the group.
            Diagnosis::Unknown if seen.history.is_stuck_replacement(&subject.machine, now) => true,
            Diagnosis::Failing(_) | Diagnosis::Unknown => continue,
        };
        for count in subject.group.map(|at| &mut groups[at]).into_iter().chain([&mut cluster]) {
            count.total += 1;
            count.failing += usize::from(is_failing);
        }
    }
    let hold = |count: Count, whose| {
        (count.failing > count.limit()).then_some(Hold::TooMany(count, whose))
    };
    groups.into_iter().map(|own| hold(own, "its").or(hold(cluster, "the cluster's"))).collect()
}

fn held(holds: &[(Hold, String)]) -> Option<Finding> {
    let (first, _) = holds.iter().min()?;
    let names = holds.iter().filter(|(hold, _)| hold == first).map(|(_, name)| name);
    let names = meta::list("Machine", names);
    let (reason, message) = match first {
        Hold::Unreachable(cause) => (
            Reason::ClusterUnreachable,
            format!("nothing is repaired while the Nodes cannot be seen: {cause}"),
        ),
        Hold::Disabled => (
            Reason::RepairDisabled,
            format!(
                "a DisruptionPolicy has spec.repair set to false; to replace {names}, delete each"
            ),
        ),
        Hold::TooMany(count, whose) => (
            Reason::TooManyUnhealthy,
            format!(
                "{} of {whose} {} nodes are failing, and repair stops above {}; look for a common cause, \
                 such as the network, or delete {names} to have each replaced",
                count.failing,
                count.total,
                count.limit()
            ),
        ),
        Hold::BackingOff(until) => (Reason::ReplacementsFailing, backoff::message(&names, *until)),
        Hold::Spared => (
            Reason::FailedBeforeRepair,
            format!(
                "{names} had failed before Poolwright began to repair this Cluster; mend or delete each"
            ),
        ),
    };
    Some(Finding::new(HELD, true, reason).saying(message))
}
