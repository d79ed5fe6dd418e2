//! Emptying a Node of its Pods, one step at a time. Only a cloud's deadline overrides a disruption budget.

pub(super) mod census;
mod deadline;
mod load_balancers;
mod pod;
mod pods;
mod report;
mod rules;
mod surge;
mod volumes;
pub(super) mod workloads;

use std::{sync::LazyLock, time::Duration};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::DaemonSet, core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};

use poolwright_runtime::{
    metrics::register,
    prometheus_client::metrics::{counter::Counter, family::Family},
};

pub use self::report::HELD_BY_BUDGET;
use self::{pod::Pod, pods::Treatment, report::Obstacle};
pub(super) use self::{pods::CORDONED_AT_ANNOTATION, rules::Rules, volumes::volumes};
use crate::{Error, Key, Node, Progress, Workload};

pub(super) const OUT_OF_LOAD_BALANCERS_LABEL: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";

/// How long the scheduler may go on binding Pods to a Node after its cordon. In a scale-in those
/// are the very Pods that were just evicted from its neighbours.
const SCHEDULER_LAG: SignedDuration = SignedDuration::from_secs(1);
const EVICTIONS_AT_ONCE: usize = 16;
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(2);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);

static EVICTIONS: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(|| {
    register("poolwright_drain_evictions", "Requests to evict a Pod, by result", Family::default())
});

/// The drain of one cordoned Node.
pub(super) struct Drain<'a> {
    pub workload: &'a Workload,
    pub node: &'a Node,
    pub rules: Rules,
    /// How long a Deployment's only Pod waits for its successor, if it does.
    pub surge_patience: Option<Duration>,
    pub load_balancer_delay: Duration,
    /// When the cloud takes the Node, drained or not.
    pub deadline: Option<Timestamp>,
    pub now: Timestamp,
}

impl Drain<'_> {
    /// Asks once for each Pod whose turn it is to be evicted. Pods are not watched, so it is called
    /// again after [`pause`] until it is done.
    pub async fn advance(&self) -> Result<Progress, Error> {
        let Self { workload, node, now, .. } = *self;
        let mut pods = pods_on(workload, node).await?;
        pods.retain(|pod| self.treatment(pod) != Treatment::Leave);
        let (daemons, mut pods): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pods::daemon_set(pod).is_some());
        if pods.is_empty() {
            pods = orphans(workload, daemons).await?;
        }
        let order = |pod: &Pod| pods::order(pod, self.rules.of(pod));
        let first = pods.iter().map(order).min();
        let requests: Vec<_> = pods
            .iter()
            .filter(|pod| Some(order(pod)) == first || self.last_grace(pod).is_some())
            .map(|pod| self.see_off(pod))
            .collect();
        let answers: Vec<_> =
            stream::iter(requests).buffer_unordered(EVICTIONS_AT_ONCE).collect().await;

        let name = node.name_any();
        let settled =
            pods::cordoned_at(node).is_none_or(|at| now.duration_since(at).abs() >= SCHEDULER_LAG);
        match report::describe(answers.into_iter().flatten()) {
            Some(obstacles) => Ok(Progress::Waiting(format!("draining Node {name}: {obstacles}"))),
            None if settled && pods.is_empty() => {
                load_balancers::wait(workload, node, self.load_balancer_delay, now).await
            }
            None => Ok(Progress::Waiting(format!("draining Node {name}"))),
        }
    }

    fn treatment(&self, pod: &Pod) -> Treatment {
        pods::treatment(pod, self.node, self.rules.of(pod), self.now)
    }

    fn last_grace(&self, pod: &Pod) -> Option<i64> {
        deadline::last_grace(pod, self.deadline?, self.now)
    }

    async fn see_off(&self, pod: &Pod) -> Option<(Obstacle, Key)> {
        if let Some(grace) = self.last_grace(pod) {
            return Some((end(self.workload, pod, grace).await?, Key::of(pod)));
        }
        let obstacle = match self.treatment(pod) {
            Treatment::Leave => return None,
            Treatment::AwaitEnd => Obstacle::Terminating,
            Treatment::AwaitCompletion => Obstacle::Incomplete,
            Treatment::Evict => match self.awaits_successor(pod).await {
                Ok(true) => Obstacle::NoSuccessor,
                Ok(false) => self.evict_in_turn(pod).await?,
                Err(error) => Obstacle::Refused(error.to_string()),
            },
        };
        Some((obstacle, Key::of(pod)))
    }

    /// Two evictions at once under one budget conflict, and the API server then sleeps before it retries.
    async fn evict_in_turn(&self, pod: &Pod) -> Option<Obstacle> {
        let turns = pods::workload_of(pod).map(|name| self.workload.evicting.of(Key::global(name)));
        let _turn = match &turns {
            Some(turns) => tokio::time::timeout(LONGEST_WAIT_FOR_TURN, turns.acquire()).await.ok(),
            None => None,
        };
        evict(self.workload, &Key::of(pod), pod.uid()).await
    }

    async fn awaits_successor(&self, pod: &Pod) -> Result<bool, Error> {
        let Some(patience) = self.surge_patience else { return Ok(false) };
        surge::awaits_successor(self.workload, pod, patience, self.now).await
    }
}

/// Those of these Pods whose DaemonSet is gone. Without the right to look, none is taken to be.
async fn orphans(workload: &Workload, mut daemons: Vec<Pod>) -> Result<Vec<Pod>, Error> {
    if daemons.is_empty() {
        return Ok(daemons);
    }
    let sets = match Api::<DaemonSet>::all(workload.client.clone())
        .list_metadata(&ListParams::default())
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 403 => return Ok(Vec::new()),
        listed => listed.map_err(|error| {
            Error::request("list", "DaemonSets", Key::global("for a drain"), error)
        })?,
    };
    let is_gone = |owner: &OwnerReference| {
        owner.api_version == "apps/v1"
            && sets.iter().all(|set| set.metadata.uid.as_ref() != Some(&owner.uid))
    };
    daemons.retain(|pod| pods::daemon_set(pod).is_some_and(is_gone));
    Ok(daemons)
}

/// Undoes what a drain that is given up has done to the Pods that are still there.
pub(super) async fn take_back(workload: &Workload, node: &Node) -> Result<(), Error> {
    for pod in pods_on(workload, node).await? {
        surge::take_back(workload, &pod).await?;
    }
    Ok(())
}

/// How long to wait before the next look at a step that began so long ago.
pub fn pause(elapsed: Duration) -> Duration {
    (elapsed / 10).clamp(Duration::from_secs(1), LONGEST_PAUSE)
}

pub(super) fn cordon(node: &mut Node, now: Timestamp) {
    if !node.spec.unschedulable || pods::cordoned_at(node).is_none() {
        node.spec.unschedulable = true;
        node.annotations_mut().insert(CORDONED_AT_ANNOTATION.to_owned(), now.to_string());
    }
    node.labels_mut().entry(OUT_OF_LOAD_BALANCERS_LABEL.to_owned()).or_default();
}

async fn pods_on(workload: &Workload, node: &Node) -> Result<Vec<Pod>, Error> {
    let params = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
    let listed = Api::<Pod>::all(workload.client.clone()).list(&params).await;
    let failed = |error| Error::request("list the Pods of", "Node", Key::of(node), error);
    Ok(listed.map_err(failed)?.items)
}

/// A StatefulSet's next Pod has the same name, and runs elsewhere.
fn only(uid: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None })
}

/// Evicts a Pod with this much grace, and deletes it if that is refused.
async fn end(workload: &Workload, pod: &Pod, grace: i64) -> Option<Obstacle> {
    let (key, params) =
        (Key::of(pod), only(pod.uid()).grace_period(grace.try_into().unwrap_or(u32::MAX)));
    if evict_with(workload, &key, params.clone()).await? == Obstacle::Terminating {
        return Some(Obstacle::Terminating);
    }
    let api = Api::<Pod>::namespaced(workload.client.clone(), &key.namespace);
    if let Err(error) = api.delete(&key.name, &params).await {
        return Obstacle::of_refusal(&error);
    }
    tracing::warn!(pod = %key, grace, "deleted a Pod that could not be evicted before the cloud's deadline");
    EVICTIONS.get_or_create(&[("result", "deleted")]).inc();
    Some(Obstacle::Terminating)
}

async fn evict(workload: &Workload, key: &Key, uid: Option<String>) -> Option<Obstacle> {
    evict_with(workload, key, only(uid)).await
}

async fn evict_with(workload: &Workload, key: &Key, params: DeleteParams) -> Option<Obstacle> {
    let params = EvictParams { delete_options: Some(params), ..Default::default() };
    let api = Api::<core::v1::Pod>::namespaced(workload.client.clone(), &key.namespace);
    let obstacle = match api.evict(&key.name, &params).await {
        Ok(_) => Obstacle::Terminating,
        Err(error) => Obstacle::of_refusal(&error)?,
    };
    let result = match obstacle {
        Obstacle::Budget(_) => "budget",
        Obstacle::Terminating => "evicted",
        _ => "error",
    };
    EVICTIONS.get_or_create(&[("result", result)]).inc();
    Some(obstacle)
}
