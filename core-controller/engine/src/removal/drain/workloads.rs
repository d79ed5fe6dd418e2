//! Whether the workloads that a drain has moved are as ready as they were before.
//!
//! A workload is known only by its Pods, so core needs no right to read Deployments and the like.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodCondition;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{
    census::{Census, Tally, is_crashing, is_ready, waiting_reason},
    pod::Pod,
    pods::{self, Treatment, condition, node_of, workload_of},
    report::Obstacle,
};
use crate::{Error, Key, Node, Workload, meta};

/// A Pod that cannot be scheduled is given this share of the timeout, since it is not just slow.
const UNSCHEDULABLE_SHARE: u32 = 5;

/// The workloads that had ready Pods on a Node before its drain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moved {
    /// When they were counted.
    pub since: Timestamp,
    /// How many ready Pods each had in the whole cluster, by `Kind namespace/name`.
    ready: BTreeMap<String, usize>,
    /// One of them lacks a Pod already, which crashes on a new Node while its twins run on old ones.
    #[serde(skip)]
    pub is_short: bool,
}

/// How the moved workloads fare.
#[derive(Clone, Debug, PartialEq)]
pub enum Recovery {
    /// Each has as many ready Pods as before.
    Whole,
    /// One has fewer, and no Pod that waits. It has been scaled in, or is about to get its next Pod.
    Smaller(String),
    /// One waits for a Pod.
    Waiting(String),
    /// One has waited too long. These of the Pods that it waits for are bound to Nodes.
    Failed(String, Vec<StuckPod>),
}

/// A Pod that does not become ready where it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckPod {
    namespace: String,
    name: String,
    uid: Option<String>,
    /// The name of its Node.
    pub node: String,
}

impl StuckPod {
    /// Asks for it to be evicted, and returns whether that was granted.
    pub async fn evict(&self, workload: &Workload) -> bool {
        let key = Key::new(&self.namespace, &self.name);
        matches!(
            super::evict(workload, &key, self.uid.clone()).await,
            None | Some(Obstacle::Terminating)
        )
    }
}

/// What a drain of a Node would find there.
pub struct Tenants {
    /// Who asks for the Node not to be disrupted, if anybody does: the Node, or Pods that would move.
    pub asking_to_stay: Option<String>,
    /// The workloads that would give up a ready Pod.
    pub workloads: BTreeSet<String>,
}

impl Tenants {
    /// Lists the Node's Pods.
    pub async fn of(workload: &Workload, node: &Node, now: Timestamp) -> Result<Self, Error> {
        Ok(Self::among(super::pods_on(workload, node).await?, node, now))
    }

    fn among(mut pods: Vec<Pod>, node: &Node, now: Timestamp) -> Self {
        pods.retain(|pod| {
            pods::daemon_set(pod).is_none()
                && pods::treatment(pod, node, None, now) == Treatment::Evict
        });
        let asking =
            Vec::from_iter(pods.iter().filter(|pod| pods::asks_to_stay(pod, now)).map(Key::of));
        let asking_to_stay = match node.annotations().get(pods::DO_NOT_DISRUPT_ANNOTATION) {
            Some(said) if said == "true" => Some("its own annotation".to_owned()),
            _ => (!asking.is_empty()).then(|| meta::list("Pod", asking)),
        };
        let workloads =
            pods.iter().filter(|pod| is_ready(pod, now)).filter_map(workload_of).collect();
        Self { asking_to_stay, workloads }
    }
}

impl Moved {
    /// The workloads that a drain would move, as a census of them shows them.
    pub fn count(tenants: &Tenants, census: &Census) -> Self {
        let mut moved = Self { since: census.now, ..Self::default() };
        for name in &tenants.workloads {
            let tally = census.tally(name);
            let crashing =
                Vec::from_iter(tally.unready.iter().filter(|pod| is_crashing(pod, census.now)));
            // A workload that crashes by itself is ready by chance, and says nothing about the nodes.
            if crashing.iter().all(|pod| census.is_on_new_node(pod) && tally.has_proven_twin(pod)) {
                moved.is_short |= !crashing.is_empty();
                moved.ready.insert(name.clone(), tally.ready + crashing.len());
            }
        }
        moved
    }

    /// Adds the workloads of another Node, and keeps the earlier count of those that both have.
    pub fn add(&mut self, later: Self) {
        for (name, count) in later.ready {
            self.ready.entry(name).or_insert(count);
        }
    }

    /// Whether no workload is moved.
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// The names of the workloads.
    pub fn workloads(&self) -> impl Iterator<Item = &String> {
        self.ready.keys()
    }

    /// A Pod's time runs from its creation, but not before `room_since`, and not while that is `None`.
    pub fn recovery(
        &self,
        census: &Census,
        room_since: Option<Timestamp>,
        timeout: Duration,
    ) -> Recovery {
        let now = census.now;
        let (mut recovery, mut failure, mut stuck) = (Recovery::Whole, None, Vec::new());
        for (name, before) in &self.ready {
            let Tally { ready, unready: waiting, .. } = census.tally(name);
            if ready >= before {
                continue;
            }
            let short = format!("{name} has {ready} of its {before} ready Pods");
            // A Pod that was stuck before is no failure while enough others have time left.
            let mut hopeful = ready + waiting.len();
            for pod in waiting {
                let born = pod.creation_timestamp().map_or(now, |time| time.0).max(self.since);
                let limit = if unschedulable(pod).is_some() {
                    timeout / UNSCHEDULABLE_SHARE
                } else {
                    timeout
                };
                let message = format!("{short}, and Pod {} {}", pod.name_any(), cause(pod));
                if room_since.is_some_and(|since| since.max(born) + limit < now) {
                    hopeful -= 1;
                    failure = failure.or((hopeful < *before).then(|| message.clone()));
                }
                recovery = Recovery::Waiting(message);
                if let Some(node) = node_of(pod).map(str::to_owned) {
                    let Key { namespace, name } = Key::of(pod);
                    stuck.push(StuckPod { namespace, name, uid: pod.uid(), node });
                }
            }
            if recovery == Recovery::Whole {
                recovery = Recovery::Smaller(short);
            }
        }
        failure.map_or(recovery, |message| Recovery::Failed(message, stuck))
    }
}

fn unschedulable(pod: &Pod) -> Option<&PodCondition> {
    condition(pod, "PodScheduled", "False")
        .filter(|it| it.reason.as_deref() == Some("Unschedulable"))
}

/// In the scheduler's or the kubelet's words.
fn cause(pod: &Pod) -> String {
    match (unschedulable(pod).and_then(|it| it.message.as_deref()), node_of(pod)) {
        (Some(words), _) => format!("cannot be scheduled: {}", words.trim_end_matches('.')),
        (None, None) => "is not scheduled yet".to_owned(),
        (None, Some(node)) => {
            let reason = waiting_reason(pod).map(|reason| format!(": {reason}"));
            format!("is not ready on Node {node}{}", reason.unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Pods from words such as `web-1:ready`, where `web-1` is the ReplicaSet. All are born at 0,
    /// and are on the Node `new` unless the word ends in `@old`.
    fn pods(words: &str) -> Vec<Pod> {
        let pod = |word: &str| {
            let (word, node) = word.split_once('@').unwrap_or((word, "new"));
            let (owner, state) = word.split_once(':').unwrap();
            let kind = if owner == "job" { "Job" } else { "ReplicaSet" };
            let owner_reference = json!({"apiVersion": "", "kind": kind, "name": owner, "uid": "", "controller": owner != "bare"});
            let waiting = json!({"name": "", "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
            let status = match state {
                "ready" => json!({"conditions": [{"type": "Ready", "status": "True"}]}),
                "pending" => {
                    json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "untolerated taint."}]})
                }
                "crashing" => json!({"containerStatuses": [waiting]}),
                "restarted" => {
                    let mut container = waiting;
                    container["state"] = json!({});
                    container["lastState"] =
                        json!({"terminated": {"exitCode": 1, "finishedAt": at(0)}});
                    json!({"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]})
                }
                _ => json!({}),
            };
            let labels =
                json!({"pod-template-hash": owner.split_once('-').map_or("x", |(_, hash)| hash)});
            let metadata = json!({"name": "p", "namespace": "apps", "creationTimestamp": at(0), "labels": labels, "ownerReferences": [owner_reference]});
            let spec = json!({"containers": [], "nodeName": (state != "pending").then_some(node)});
            from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
        };
        words.split_whitespace().map(pod).collect()
    }

    #[test]
    fn only_a_working_workload_whose_pod_waits_too_long_fails() {
        let two = "web-1:ready web-1:ready";
        for (before, after, second, expected) in [
            (two, two, 999, "Whole"),
            (two, "web-2:ready web-1:ready web-2:starting", 999, "Whole"),
            (two, "web-1:ready", 999, "Smaller"),
            (two, "web-1:ready web-1:pending", 20, "Waiting"),
            (
                two,
                "web-1:ready web-1:pending",
                21,
                r#"Failed("Deployment apps/web has 1 of its 2 ready Pods, and Pod p cannot be scheduled: untolerated taint", [])"#,
            ),
            (two, "web-1:ready web-1:crashing", 100, "Waiting"),
            (
                two,
                "web-1:ready web-1:crashing",
                101,
                r#"Failed("Deployment apps/web has 1 of its 2 ready Pods, and Pod p is not ready on Node new: CrashLoopBackOff", [StuckPod"#,
            ),
            ("web-1:ready web-1:pending", "web-1:pending web-1:ready", 999, "Whole"),
            ("web-1:ready web-1:crashing", "web-1:crashing web-1:crashing", 999, "Whole"),
            ("web-1:starting web-1:ready", "web-1:pending", 999, "Whole"),
            ("web-1:ready web-1:pending", "web-1:pending web-1:starting", 100, "Waiting"),
            ("web-1:ready web-1:pending", "web-1:pending web-1:starting", 101, "Failed"),
            (two, "web-1:ready web-1:restarted", 59, "Waiting"),
            (two, "web-1:ready web-1:restarted", 60, "Whole"),
            ("web-1:ready@old web-1:crashing", "web-1:ready web-1:crashing", 101, "Failed"),
            ("web-1:ready@old web-1:crashing@old", "web-1:crashing web-1:crashing", 999, "Whole"),
            ("web-1:ready@old web-2:crashing", "web-1:starting web-2:crashing", 999, "Whole"),
            ("job:ready", "job:pending", 999, "Whole"),
            ("bare:ready", "", 999, "Whole"),
        ] {
            let tenants = Tenants::among(pods(before)[..1].to_vec(), &Node::default(), at(0));
            let new_nodes = ["new".into()].into();
            let census = |words, second| {
                let mut census = Census::of(&tenants.workloads, &new_nodes, at(second));
                pods(words).into_iter().for_each(|pod| census.count(pod));
                census
            };
            let moved = Moved::count(&tenants, &census(before, 0));
            let recovery =
                |room| moved.recovery(&census(after, second), room, Duration::from_secs(100));
            assert!(
                format!("{:?}", recovery(Some(at(0)))).starts_with(expected),
                "{before} to {after}: {:?}",
                recovery(Some(at(0)))
            );
            assert!(!matches!(recovery(None), Recovery::Failed(..)), "{after} failed with no room");
        }
    }

    #[test]
    fn a_census_keeps_no_pod_that_is_ready_or_of_another_workload() {
        let (web, new_nodes) = ("Deployment apps/web".to_owned(), BTreeSet::new());
        let mut census = Census::of([&web], &new_nodes, at(0));
        let words = "web-1:ready web-1:ready web-1:pending db-1:ready db-1:pending";
        pods(words).into_iter().for_each(|pod| census.count(pod));
        let kept = |name| (census.tally(name).ready, census.tally(name).unready.len());
        assert_eq!([kept(&web), kept("Deployment apps/db")], [(2, 1), (0, 0)]);
    }
}
