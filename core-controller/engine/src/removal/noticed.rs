//! Acts on the notice about one Machine, in either mode. A pool's planner sees to its own Machines.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::{Machine, keys};

use super::{
    Claimant, NodeLookup, REASON_ANNOTATION, RemovalReason, Remover, Step, drain,
    vacate::{self, Closed, Vacancy},
};
use crate::{
    Connection, Engine, Error, Index, Key, Next, Node, Pass, Progress, Workload, gate, meta,
    notice::{Notice, NoticeKind, Urgency, YOUNG},
    policy,
};

/// A pre-drain hook holds a Node until its cloud's deadline is this near.
pub(super) const HOOKS_LAST_UNTIL: Duration = Duration::from_mins(2);

impl Engine {
    /// Notes on a Machine what its cloud has announced, and has its set replace it when that is due.
    pub async fn heed_notice(
        &self,
        pass: &Pass,
        machine: &mut Arc<Machine>,
        infrastructure: Option<&DynamicObject>,
        (connection, node): (&Connection, &NodeLookup),
    ) -> Result<Next, Error> {
        let (known, now) = (Notice::of_machine(machine), Timestamp::now());
        let listed = infrastructure.and_then(Notice::of_infrastructure);
        let is_deleting = meta::is_deleting(&**machine);
        let heard = Notice::most_pressing(listed.clone(), node.node().map(|node| &**node), now);
        let is_listed = heard == listed;
        let notice = heard.clone().or_else(|| match connection {
            // A Node that cannot be seen has withdrawn nothing.
            Err(_) => known.clone(),
            // A removal keeps its reason, and its budgets hold again.
            Ok(_) if is_deleting => known.clone().map(|it| Notice { deadline: None, ..it }),
            Ok(_) => None,
        });
        if notice != known {
            if let (None, Ok(workload), Some(node)) = (&notice, connection, node.node()) {
                reopen(workload, node).await?;
            }
            *machine =
                self.machines.update(machine, |it| Notice::write_to(notice.as_ref(), it)).await?;
            if let Some(notice) = &heard {
                self.warn(&self.machines, machine, "CloudNotice", notice.to_string());
            }
        }
        let Some(notice) = notice else {
            let is_advised = listed.is_some_and(|it| it.kind == NoticeKind::Rebalance);
            return Ok(if is_advised { Next::After(YOUNG / 6) } else { Next::OnChange });
        };
        let next =
            after(notice.rises_at(now), now).or(after(notice.when_within(HOOKS_LAST_UNTIL), now));
        // A pool can act only while its cloud answers, which a Node's own notice must not wait for.
        let is_in_pool = meta::owner(&**machine, "MachinePool").is_some();
        if is_deleting || (is_in_pool && is_listed) {
            return Ok(next);
        }

        let (reason, claimant) = (RemovalReason::CloudNotice, Claimant::Machine(machine));
        let remover = Remover { engine: self, pass, connection, node, reason, claimant };
        let Some(set) = meta::owner(&**machine, "MachineSet") else {
            let comes_back = !is_in_pool && notice.kind == NoticeKind::Maintenance;
            let is_due = notice.urgency(now) == Urgency::Now && !comes_back;
            return Ok(if is_due {
                next.or(drain_in_place(&remover, machine).await?)
            } else {
                next
            });
        };
        let urgency = notice.urgency(now);
        if urgency == Urgency::InWindow
            && let Some(closed) = policy::closed(&remover.limits().policies, now)
        {
            return Ok(next.or(after(closed.opens, now)));
        }
        let set = Key::beside(&**machine, &set.name);
        let has_its_turn = || {
            let name = keys::label_value(&set.name);
            let all =
                self.machines.list(pass, Index::label(&set.namespace, keys::SET_NAME_LABEL, &name));
            let size = self.sets.view(pass, &set, |set| set.spec.replicas).flatten();
            connection.is_ok() && has_turn(machine, &all, size.unwrap_or(0))
        };
        if urgency == Urgency::Now || has_its_turn() {
            self.machines.delete(machine).await?;
        }
        Ok(next)
    }
}

/// Saves the Pods of a Machine that is not ours to delete: its pool does that, or else its user.
async fn drain_in_place(remover: &Remover<'_>, machine: &Machine) -> Result<Next, Error> {
    if machine.annotations().contains_key(keys::EXCLUDE_NODE_DRAINING_ANNOTATION) {
        return Ok(Next::OnChange);
    }
    for step in [Step::PreDrainHooks, Step::Drain] {
        if remover.take(step).await? != Progress::Done {
            return Ok(Next::After(drain::LONGEST_PAUSE / 2));
        }
    }
    // It looks again, so that it sees when the notice has gone stale.
    Ok(Next::After(drain::LONGEST_PAUSE * 6))
}

/// Undoes a drain in place, once its notice is withdrawn.
async fn reopen(workload: &Workload, node: &Arc<Node>) -> Result<(), Error> {
    let is_ours = node.annotations().get(REASON_ANNOTATION)
        == Some(&format!("{:?}", RemovalReason::CloudNotice));
    match is_ours && Vacancy::of(node).is_none() {
        true => vacate::open(workload, node, Closed::noted(node)).await,
        false => Ok(()),
    }
}

/// While there is time, the Machines of a set go one by one, each once the set is whole again.
fn has_turn(machine: &Machine, of_its_set: &[Arc<Machine>], size: i32) -> bool {
    let is_whole = of_its_set.len() >= usize::try_from(size).unwrap_or(0)
        && of_its_set.iter().all(|it| {
            !meta::is_deleting(&**it)
                && (gate::is_available(it) || Notice::of_machine(it).is_some())
        });
    // Every pass comes to the same pick, so two passes at once cannot take two Machines.
    let noticed = of_its_set.iter().filter_map(|it| {
        let notice = Notice::of_machine(it)?;
        Some((notice.kind != NoticeKind::Rebalance, notice.rank(), it.name_any()))
    });
    is_whole && noticed.min().is_some_and(|(.., name)| name == machine.name_any())
}

fn after(time: Option<Timestamp>, now: Timestamp) -> Next {
    let delay = time.and_then(|time| time.duration_since(now).try_into().ok());
    delay.map_or(Next::OnChange, Next::After)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// A Machine from a word such as `a:2`, for a deadline on day 2, `b:down` or `c:deleted`.
    fn machine(word: &str) -> Arc<Machine> {
        let (name, state) = word.split_once(':').unwrap_or((word, ""));
        let (status, time) =
            (if state == "down" { "False" } else { "True" }, Timestamp::UNIX_EPOCH);
        let available = json!({"type": "Available", "status": status, "reason": "", "message": "", "lastTransitionTime": time});
        let mut machine = from_value(json!({
            "metadata": {"name": name, "deletionTimestamp": (state == "deleted").then_some(time)},
            "spec": {"clusterName": "c", "bootstrap": {}, "infrastructureRef": {"apiGroup": "a", "kind": "K", "name": "m"}},
            "status": {"conditions": [available]},
        }))
        .unwrap();
        let notice = state.parse().ok().map(|day: u64| Notice {
            kind: NoticeKind::Retirement,
            deadline: Some(time + Duration::from_hours(day * 24)),
            message: String::new(),
        });
        Notice::write_to(notice.as_ref(), &mut machine);
        Arc::new(machine)
    }

    #[test]
    fn the_earliest_deadline_goes_first_and_only_from_a_whole_set() {
        for (set, expected) in [
            ("a:2 b:1 c", "b"),
            ("a:1 b:1 c", "a"),
            ("a:1 b c:down", ""),
            ("a:1 b c:deleted d", ""),
            ("a:1 b", ""),
            ("a b c", ""),
        ] {
            let all: Vec<_> = set.split(' ').map(machine).collect();
            let picked = all.iter().filter(|it| has_turn(it, &all, 3));
            assert_eq!(picked.map(|it| it.name_any()).collect::<String>(), expected, "{set}");
        }
    }
}
