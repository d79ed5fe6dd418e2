//! DisruptionPolicies, and what they come to for one pool or deployment.

mod calendar;
mod status;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::SignedDuration;
use kube::{ResourceExt, core::SelectorExt};
use poolwright_api::{DisruptionPolicy, DisruptionPolicySpec, MachineSet};

pub use self::{
    calendar::{Closed, closed},
    status::report_policies,
};
use crate::{Engine, Index, Key, Pass, selector};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_DO_NOT_DISRUPT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_LOAD_BALANCER_DELAY: Duration = Duration::from_secs(60);

/// The strictest values of the policies that select a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// How long the first new node must stay healthy.
    pub soak: Duration,
    /// How long a moved Pod's successor has to become ready.
    pub workload_timeout: Duration,
    /// How long a new instance has to become a ready node.
    pub join_timeout: Duration,
    /// How long a new node may be unwell. In this time we learn if the cloud has taken it back.
    pub grace: Duration,
    /// How long a Pod that asks to stay holds back the replacement of its node.
    pub do_not_disrupt_timeout: Duration,
    /// How long an instance outlasts its Node's cordon.
    pub load_balancer_delay: Duration,
    /// Whether a Deployment's only Pod gets its successor before it is evicted.
    pub surges_single_replicas: bool,
    /// Whether failed nodes are replaced where no MachineHealthCheck covers them.
    pub repairs: bool,
    /// How long a Node may be unready before that.
    pub repair_timeout: Duration,
    /// The policies themselves, whose windows, budgets and orders all hold.
    pub policies: Vec<Arc<DisruptionPolicy>>,
}

impl Engine {
    /// Those for a MachinePool or MachineDeployment of a Cluster, by its labels.
    pub fn limits(&self, pass: &Pass, cluster: &Key, labels: &BTreeMap<String, String>) -> Limits {
        let mut policies = self.policies.list(pass, Index::Cluster(cluster.clone()));
        policies.retain(|policy| selects(policy, &cluster.name, labels));
        policies.sort_by_key(|policy| policy.name_any());
        let given = |field: fn(&DisruptionPolicySpec) -> &Option<String>| {
            policies.iter().filter_map(move |policy| duration(field(&policy.spec).as_ref()?))
        };
        Limits {
            soak: given(|spec| &spec.soak).max().unwrap_or(self.settings.soak),
            workload_timeout: given(|spec| &spec.workload_timeout).min().unwrap_or(DEFAULT_TIMEOUT),
            join_timeout: given(|spec| &spec.join_timeout).min().unwrap_or(DEFAULT_TIMEOUT),
            grace: self.settings.poll_interval * 2,
            do_not_disrupt_timeout: given(|spec| &spec.do_not_disrupt_timeout)
                .max()
                .unwrap_or(DEFAULT_DO_NOT_DISRUPT_TIMEOUT),
            load_balancer_delay: given(|spec| &spec.load_balancer_delay)
                .max()
                .unwrap_or(DEFAULT_LOAD_BALANCER_DELAY),
            surges_single_replicas: policies.iter().any(|policy| policy.spec.surge_single_replicas),
            repairs: policies.iter().all(|policy| policy.spec.repair != Some(false)),
            repair_timeout: given(|spec| &spec.repair_timeout).max().unwrap_or(DEFAULT_TIMEOUT),
            policies,
        }
    }
}

/// Whether a policy applies to a group of this Cluster with these labels. One whose selector is
/// malformed applies to all, and [`closed`] has it hold them.
pub fn selects(
    policy: &DisruptionPolicy,
    cluster: &str,
    labels: &BTreeMap<String, String>,
) -> bool {
    policy.spec.cluster_name == cluster
        && selector::parse(&policy.spec.selector)
            .ok()
            .is_none_or(|selector| selector.matches(labels))
}

/// The labels by which policies select a MachineSet of no deployment: its template's and its own.
pub fn labels_of_set(set: &MachineSet) -> BTreeMap<String, String> {
    set.spec.template.metadata.labels.clone().into_iter().chain(set.labels().clone()).collect()
}

/// How long a stopped instance is given to start again, as it does in a redeployment.
pub fn time_to_restart(poll_interval: Duration) -> Duration {
    poll_interval.min(Duration::from_secs(30)) * 4
}

fn duration(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}
