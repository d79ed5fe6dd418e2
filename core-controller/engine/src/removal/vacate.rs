//! The part of a removal that can be undone: a Node is cordoned and drained while its Machine stands.

use std::sync::Arc;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Moved, REASON_ANNOTATION, Remover,
    drain::{self, CORDONED_AT_ANNOTATION, OUT_OF_LOAD_BALANCERS_LABEL},
};
use crate::{Error, Node, Workload};

const ANNOTATION: &str = "poolwright.dev/vacancy";
const CLOSED_ANNOTATION: &str = "poolwright.dev/closed-before";

/// Why a rollout has cordoned a Node, kept on that Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vacancy {
    /// The settings that were on trial.
    pub revision: String,
    /// The workloads that it gives up. `None` on a new Node that has failed, which keeps its Pods.
    pub moved: Option<Moved>,
    #[serde(flatten)]
    before: Closed,
}

/// How far somebody else had closed a Node before core did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Closed {
    was_cordoned: bool,
    was_out_of_load_balancers: bool,
}

impl Closed {
    fn of(node: &Node) -> Self {
        Self {
            was_cordoned: node.spec.unschedulable,
            was_out_of_load_balancers: node.labels().contains_key(OUT_OF_LOAD_BALANCERS_LABEL),
        }
    }

    /// Keeps it on a Node that is about to be cordoned for a notice, which may be withdrawn.
    pub(super) fn note(node: &mut Node) {
        let closed = Self::of(node);
        if closed != Self::default() {
            node.annotations_mut().insert(CLOSED_ANNOTATION.to_owned(), json!(closed).to_string());
        }
    }

    pub(super) fn noted(node: &Node) -> Self {
        let noted = node.annotations().get(CLOSED_ANNOTATION);
        noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl Vacancy {
    /// That of a Node, if it has one.
    pub fn of(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotations().get(ANNOTATION)?).ok()
    }

    /// Keeps new Pods away from a Node that has failed its trial.
    pub async fn set_aside(
        workload: &Workload,
        node: &Arc<Node>,
        revision: &str,
    ) -> Result<(), Error> {
        let edit = |node: &mut Node| {
            Self::note(node, revision, None);
            // Its Pods stay, so it stays in the load balancers.
            node.spec.unschedulable = true;
        };
        workload.nodes.update(node, edit).await.map(drop)
    }

    /// Leaves a Node as the rollout found it, if one has cordoned it.
    pub async fn undo(workload: &Workload, node: &Arc<Node>) -> Result<(), Error> {
        let Some(vacancy) = Self::of(node) else { return Ok(()) };
        open(workload, node, vacancy.before).await
    }

    fn note(node: &mut Node, revision: &str, moved: Option<Moved>) {
        let before = Self::of(node).map_or(Closed::of(node), |earlier| earlier.before);
        let vacancy = Self { revision: revision.to_owned(), moved, before };
        node.annotations_mut().insert(ANNOTATION.to_owned(), json!(vacancy).to_string());
    }
}

/// Takes a drain back, but for what was so before it.
pub(super) async fn open(
    workload: &Workload,
    node: &Arc<Node>,
    before: Closed,
) -> Result<(), Error> {
    drain::take_back(workload, node).await?;
    let ours = [ANNOTATION, CLOSED_ANNOTATION, REASON_ANNOTATION, CORDONED_AT_ANNOTATION];
    let edit = |node: &mut Node| {
        node.spec.unschedulable &= before.was_cordoned;
        node.annotations_mut().retain(|key, _| !ours.contains(&key.as_str()));
        if !before.was_out_of_load_balancers {
            node.labels_mut().remove(OUT_OF_LOAD_BALANCERS_LABEL);
        }
    };
    workload.nodes.update(node, edit).await.map(drop)
}

impl Remover<'_> {
    /// Cordons the Node and notes its workloads on it. [`super::Step::Drain`] then moves them.
    pub async fn vacate(
        &self,
        workload: &Workload,
        node: &Arc<Node>,
        revision: &str,
        moved: Moved,
    ) -> Result<(), Error> {
        let note = |node: &mut Node| Vacancy::note(node, revision, Some(moved));
        self.cordon_with(workload, node, note).await.map(drop)
    }
}
