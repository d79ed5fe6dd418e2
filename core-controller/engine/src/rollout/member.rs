//! One node of a group in a rollout, and whether a new one has passed or failed.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, core::SelectorExt};
use poolwright_api::Machine;

use crate::{
    Connection, Engine, Index, Key, Node, Pass, Reason, conditions, gate,
    policy::Limits,
    removal::{Claimant, NodeLookup},
    selector,
};

/// An instance that is not on its way out.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// The id of its instance, or the name of its Machine.
    pub id: String,
    /// Its Machine.
    pub machine: Option<Arc<Machine>>,
    /// Its Node.
    pub node: Option<Arc<Node>>,
    /// When it was launched.
    pub created: Timestamp,
    /// It runs the current settings.
    pub is_new: bool,
    /// It is to be replaced: it is not new, or it has grown too old.
    pub is_due: bool,
    /// The planner could take it next. Where a cloud or another core picks, only their picks are.
    pub is_pickable: bool,
    /// It counts towards the budget.
    pub is_available: bool,
    /// See [`Engine::symptom`].
    pub symptom: Option<Symptom>,
}

/// A condition of a Node that a health check counts as unhealthy, and since when it has held.
pub type Symptom = (String, Timestamp);

impl Engine {
    /// The member for a Machine of a deployment.
    pub fn member(
        &self,
        pass: &Pass,
        connection: &Connection,
        machine: &Arc<Machine>,
        is_new: bool,
    ) -> Member {
        // The Node of an instance that the cloud has ended says nothing about the settings.
        let infrastructure = machine
            .status
            .as_ref()
            .and_then(|it| conditions::find(&it.conditions, "InfrastructureReady"));
        let id = machine
            .spec
            .provider_id
            .as_deref()
            .filter(|_| infrastructure.is_none_or(|it| it.reason != Reason::InstanceGone));
        let node =
            NodeLookup::of(self, pass, connection, Claimant::Machine(machine), id).node().cloned();
        Member {
            id: machine.name_any(),
            machine: Some(machine.clone()),
            created: machine.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            is_new,
            is_due: !is_new,
            is_pickable: true,
            is_available: gate::is_available(machine),
            symptom: node.as_ref().and_then(|node| self.symptom(pass, machine, node)),
            node,
        }
    }

    /// What is wrong with a Node that is ready, even if no check's timeout has passed yet.
    pub fn symptom(&self, pass: &Pass, machine: &Machine, node: &Node) -> Option<Symptom> {
        let ready_since = node.ready_since()?;
        let cluster = Key::beside(machine, &machine.spec.cluster_name);
        self.checks.list(pass, Index::Cluster(cluster)).iter().find_map(|check| {
            let covers = || {
                selector::parse(&check.spec.selector).is_ok_and(|it| it.matches(machine.labels()))
            };
            let mut unhealthy = check.spec.checks.unhealthy_node_conditions.iter();
            let held = unhealthy
                .find_map(|it| node.condition(&it.type_).filter(|held| held.status == it.status))?;
            let since = held.last_transition_time.unwrap_or(ready_since).max(ready_since);
            covers().then(|| (format!("{}={}", held.type_, held.status), since))
        })
    }
}

/// How a new node fares.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// It has been healthy since then.
    Healthy(Timestamp),
    /// It has yet to work, and has until then.
    Starting(Timestamp),
    /// It has stopped working, and fails then.
    Unwell(Timestamp),
    /// It has no working Node for this cause, and may yet get one.
    NeverJoined(String),
    Failed(String),
}

impl Member {
    pub(super) fn node_name(&self) -> Option<String> {
        self.node.as_ref().map(|node| node.name_any())
    }

    pub(super) fn healthy_since(&self) -> Option<Timestamp> {
        self.node.as_ref()?.ready_since().filter(|_| self.is_available && self.symptom.is_none())
    }

    /// Under upstream's core, a Machine is made at any version, and its launch is refused.
    fn version_fault(&self) -> Option<String> {
        let said = conditions::find(
            &self.machine.as_ref()?.status.as_ref()?.conditions,
            "InfrastructureReady",
        )?;
        (said.reason == Reason::VersionSkew).then(|| said.message.clone())
    }

    /// `was_healthy_since` is what [`Self::healthy_since`] said when it first said anything.
    pub(super) fn judge(
        &self,
        was_healthy_since: Option<Timestamp>,
        limits: &Limits,
        now: Timestamp,
    ) -> Verdict {
        let name = self.node_name().unwrap_or_default();
        let unwell = |since: Timestamp, how: String| match since + limits.grace {
            due if due <= now => Verdict::Failed(format!("the new Node {name} {how}")),
            due => Verdict::Unwell(due),
        };
        let ready = self.node.as_ref().and_then(|node| node.condition("Ready"));
        let changed_at = ready.and_then(|ready| ready.last_transition_time);
        let join_by = self.created + limits.join_timeout;
        match (ready, &self.symptom, was_healthy_since) {
            // Whoever has cordoned it or deleted its Node, such as the cloud, is taking it away.
            _ if self.node.as_ref().map_or(was_healthy_since.is_some(), |it| {
                it.spec.unschedulable && it.ready_since().is_none()
            }) =>
            {
                Verdict::Starting(Timestamp::MAX)
            }
            (_, Some((symptom, since)), _) => unwell(
                *since,
                format!("has {symptom}, which a MachineHealthCheck counts as unhealthy"),
            ),
            // A kubelet that is starting says False. Unknown means that it has fallen silent.
            (Some(ready), _, was)
                if ready.status == "Unknown" || (ready.status != "True" && was.is_some()) =>
            {
                unwell(changed_at.unwrap_or(now), format!("is no longer ready: {}", ready.message))
            }
            (Some(_), _, Some(since)) if changed_at > Some(since) => {
                Verdict::Failed(format!("the new Node {name} was not ready for a while"))
            }
            _ => match self.healthy_since() {
                Some(since) => Verdict::Healthy(since),
                // A Node that is ready waits only for its Machine, as for minReadySeconds.
                None if ready.is_some_and(|it| it.status == "True") => {
                    Verdict::Starting(Timestamp::MAX)
                }
                None if join_by < now => Verdict::NeverJoined(format!(
                    "instance {} did not become ready within {:#}; check the image, the bootstrap data and the network",
                    self.id,
                    SignedDuration::try_from(limits.join_timeout).unwrap_or(SignedDuration::MAX)
                )),
                None => {
                    self.version_fault().map_or(Verdict::Starting(join_by), Verdict::NeverJoined)
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_new_node_fails_by_never_joining_dying_flapping_or_a_symptom() {
        let seconds = Duration::from_secs;
        let limits = Limits {
            soak: seconds(1),
            workload_timeout: seconds(1),
            join_timeout: seconds(50),
            grace: seconds(10),
            ..Limits::default()
        };
        // The Ready condition has had its status since second 20.
        for (state, was_healthy_since, now, expected) in [
            ("absent", None, 50, "Starting"),
            ("absent", None, 51, "NeverJoined"),
            ("False", None, 51, "NeverJoined"),
            ("True", None, 99, "Healthy"),
            ("True", Some(20), 99, "Healthy"),
            ("True warming", None, 99, "Starting"),
            ("True", Some(10), 21, "Failed"),
            ("Unknown", Some(10), 29, "Unwell"),
            ("Unknown", Some(10), 30, "Failed"),
            ("Unknown", None, 30, "Failed"),
            ("False", None, 30, "Starting"),
            ("Unknown cordoned", Some(10), 99, "Starting"),
            ("absent", Some(10), 99, "Starting"),
            ("True sick", None, 29, "Unwell"),
            ("True sick", None, 30, "Failed"),
        ] {
            let status = state.split(' ').next().unwrap();
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": at(20)});
            let node = json!({"spec": {"unschedulable": state.ends_with("cordoned")}, "status": {"conditions": [ready]}});
            let member = Member {
                node: (state != "absent").then(|| Arc::new(from_value(node).unwrap())),
                is_available: state == "True",
                symptom: state
                    .ends_with("sick")
                    .then(|| ("ReadonlyFilesystem=True".into(), at(20))),
                ..Member::default()
            };
            let verdict =
                format!("{:?}", member.judge(was_healthy_since.map(at), &limits, at(now)));
            assert!(verdict.starts_with(expected), "{state} at {now}: {verdict}");
        }
    }
}
