//! The DisruptionPolicy kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, reference::SUBDOMAIN, shapes};

/// When and how the nodes of some pools and deployments are replaced. Where several policies select
/// one of them, the strictest value wins.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(group = "poolwright.dev", version = "v1alpha1", kind = "DisruptionPolicy", namespaced)]
#[kube(status = "DisruptionPolicyStatus", derive = "Default", derive = "PartialEq")]
#[kube(
    category = "poolwright",
    doc = "Says when and how the nodes of pools and deployments are replaced."
)]
pub struct DisruptionPolicySpec {
    /// The Cluster, in this namespace, whose pools and deployments it selects. Cannot be changed.
    #[schemars(length(min = 1, max = 63), pattern(SUBDOMAIN))]
    pub cluster_name: String,
    /// Which MachinePools, MachineDeployments and MachineSets it applies to, by their labels. Unset is all.
    #[serde(default)]
    #[schemars(schema_with = "shapes::selector")]
    pub selector: LabelSelector,
    /// How long the first new node must stay healthy before an old one goes, such as 15m. Unset is
    /// core's --soak, which is 5m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub soak: Option<String>,
    /// How long the successor of a moved Pod has to become ready. One that cannot be scheduled has a
    /// fifth of this. Unset is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub workload_timeout: Option<String>,
    /// How long a new instance has to become a ready node. A pool's own spec.rollout.joinTimeout
    /// comes first. Unset is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub join_timeout: Option<String>,
    /// The IANA time zone of the windows' schedules, such as Europe/Berlin. Unset is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// Rollouts and maxAge take nodes away only within one of these. Unset is at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub windows: Vec<DisruptionWindow>,
    /// They take none away within these, whatever the windows say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub freezes: Vec<Freeze>,
    /// How many nodes of all that it selects may be on their way out before rollouts and maxAge take
    /// no more: a number, or a percentage rounded up. Unset is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "shapes::number_or_percentage")]
    pub max_disrupted: Option<IntOrString>,
    /// Names of pools and deployments. Each rolls out only when those before it have, and those that
    /// are not named go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub order: Vec<String>,
    /// How long a Pod that asks not to be disrupted holds back its node's replacement. Unset is 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub do_not_disrupt_timeout: Option<String>,
    /// How long an instance outlasts its Node's cordon, so that load balancers stop sending it
    /// traffic. It applies where a Service has node ports. Unset is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub load_balancer_delay: Option<String>,
    /// Whether a drain starts the successor of a Deployment's only Pod before it evicts that Pod. Core
    /// then needs the rights to patch Pods and to get Deployments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surge_single_replicas: bool,
    /// Whether dead, stopped and impaired nodes are replaced where no MachineHealthCheck covers them,
    /// and the volumes of instances that are off are freed. Unset is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<bool>,
    /// How long a Node may be unready before it is replaced. Unset is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    pub repair_timeout: Option<String>,
}

/// A time for replacing nodes that comes again and again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisruptionWindow {
    /// When it opens, in cron's five fields, such as "0 22 * * Mon-Thu".
    #[schemars(length(max = 128))]
    pub schedule: String,
    /// How long it stays open, such as 6h.
    #[schemars(length(max = 24))]
    pub duration: String,
}

/// A span in which no node is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    /// When it starts, such as 2027-11-24T00:00:00Z.
    pub from: Time,
    /// When it ends.
    pub until: Time,
    /// Why, for the conditions of what it holds.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub reason: String,
}

/// What the policy applies to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionPolicyStatus {
    /// Ready is false while it selects nothing or cannot be read. Open says whether it lets nodes be
    /// replaced now, and if not, when it will.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "shapes::conditions")]
    pub conditions: Vec<Condition>,
    /// How many pools, deployments and sets it selects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selected: Option<i32>,
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
