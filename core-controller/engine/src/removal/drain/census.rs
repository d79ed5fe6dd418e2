//! Counts the Pods of some workloads in the whole cluster, and keeps only those that are not ready.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, ResourceExt, api::ListParams};

use super::{
    pod::{ContainerStatus, Pod},
    pods::{condition, node_of, workload_of},
};
use crate::{Error, Key, Workload, pages};

/// With no readiness probe a Pod is ready between its crashes, so it has to stay up for this long.
const UP_AFTER_A_CRASH: Duration = Duration::from_secs(60);

/// How some workloads stand, by `Kind namespace/name`. Pods that are being deleted do not count.
pub struct Census {
    tallies: BTreeMap<String, Tally>,
    new_nodes: BTreeSet<String>,
    pub(super) now: Timestamp,
}

/// The Pods of one workload.
#[derive(Default)]
pub(super) struct Tally {
    pub ready: usize,
    pub unready: Vec<Pod>,
    /// The owners that have a ready Pod on a Node that is not on trial.
    proven: Vec<Vec<OwnerReference>>,
}

impl Census {
    /// `new_nodes` are those on trial.
    pub fn of<'n>(
        workloads: impl IntoIterator<Item = &'n String>,
        new_nodes: &BTreeSet<String>,
        now: Timestamp,
    ) -> Self {
        let tallies = workloads.into_iter().map(|name| (name.clone(), Tally::default())).collect();
        Self { tallies, new_nodes: new_nodes.clone(), now }
    }

    /// Lists the Pods of their namespaces, since no label is sure to select a workload's.
    pub async fn take(mut self, workload: &Workload) -> Result<Self, Error> {
        let namespace = |name: &String| Some(name.split_once(' ')?.1.split_once('/')?.0.to_owned());
        for namespace in BTreeSet::from_iter(self.tallies.keys().filter_map(namespace)) {
            let api = Api::namespaced(workload.client.clone(), &namespace);
            let params =
                ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
            pages::visit(api, params, |pod| self.count(pod)).await.map_err(|error| {
                Error::request("list the Pods of", "Namespace", Key::global(&namespace), error)
            })?;
        }
        Ok(self)
    }

    pub(super) fn count(&mut self, pod: Pod) {
        let is_on_new_node = self.is_on_new_node(&pod);
        let name = workload_of(&pod).filter(|_| pod.metadata.deletion_timestamp.is_none());
        let Some(tally) = name.and_then(|name| self.tallies.get_mut(&name)) else { return };
        if !is_ready(&pod, self.now) {
            return tally.unready.push(pod);
        }
        tally.ready += 1;
        if !is_on_new_node && !tally.has_proven_twin(&pod) {
            tally.proven.push(pod.metadata.owner_references.unwrap_or_default());
        }
    }

    pub(super) fn tally(&self, workload: &str) -> &Tally {
        static NONE: Tally = Tally { ready: 0, unready: Vec::new(), proven: Vec::new() };
        self.tallies.get(workload).unwrap_or(&NONE)
    }

    pub(super) fn is_on_new_node(&self, pod: &Pod) -> bool {
        node_of(pod).is_some_and(|node| self.new_nodes.contains(node))
    }
}

impl Tally {
    /// Whether a Pod of the same template is ready on a Node that is not on trial.
    pub fn has_proven_twin(&self, pod: &Pod) -> bool {
        self.proven.iter().any(|owners| owners == pod.owner_references())
    }
}

pub(super) fn is_ready(pod: &Pod, now: Timestamp) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && condition(pod, "Ready", "True").is_some()
        && !is_crashing(pod, now)
}

pub(super) fn is_crashing(pod: &Pod, now: Timestamp) -> bool {
    let crashed_at = |container: &ContainerStatus| {
        let states = [&container.state, &container.last_state].into_iter().flatten();
        let mut ends = states.filter_map(|state| state.terminated.as_ref());
        Some(ends.find(|end| end.exit_code != 0)?.finished_at.as_ref()?.0)
    };
    waiting_reason(pod) == Some("CrashLoopBackOff")
        || containers(pod).filter_map(crashed_at).any(|at| now < at + UP_AFTER_A_CRASH)
}

pub(super) fn waiting_reason(pod: &Pod) -> Option<&str> {
    containers(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten()
}
