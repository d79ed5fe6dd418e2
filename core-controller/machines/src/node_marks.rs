//! The labels, annotations and taints that Cluster API keeps on a Node.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;
use poolwright_api::{MachineTaint, TaintEffect, TaintPropagation, keys};
use poolwright_engine::{Error, Key, Node, Workload};

use crate::inheritance::{InheritedKeys, Pairs};

const FROM_MACHINE: InheritedKeys = InheritedKeys {
    labels: keys::NODE_LABELS_FROM_MACHINE_ANNOTATION,
    annotations: keys::NODE_ANNOTATIONS_FROM_MACHINE_ANNOTATION,
};

/// What a Node should carry.
pub(crate) struct Marks<'a> {
    pub cluster: Key,
    pub machine: Option<&'a str>,
    pub owner: Option<&'a OwnerReference>,
    /// The Machine's, of which only some domains reach the Node.
    pub labels: &'a Pairs,
    pub annotations: &'a Pairs,
    pub taints: &'a [MachineTaint],
    pub interruptible: bool,
    pub outdated: bool,
}

impl Marks<'_> {
    pub fn are_on(&self, node: &Node) -> bool {
        let mut marked = node.clone();
        self.put_on(&mut marked);
        marked == *node
    }

    /// One write does it all, so no Pod is scheduled before the labels and taints are there.
    pub async fn write(&self, workload: &Workload, node: &Arc<Node>) -> Result<(), Error> {
        if self.are_on(node) {
            return Ok(());
        }
        let _turn = workload.turn_to_mark().await;
        workload.nodes.update(node, |node| self.put_on(node)).await.map(drop)
    }

    fn put_on(&self, node: &mut Node) {
        let mut labels = only(self.labels, |domain| {
            domain == "node-role.kubernetes.io"
                || is_under(domain, "node-restriction.kubernetes.io")
                || is_under(domain, "node.cluster.x-k8s.io")
        });
        if self.interruptible {
            labels.insert(keys::INTERRUPTIBLE_LABEL.to_owned(), String::new());
        }
        let annotations =
            only(self.annotations, |domain| is_under(domain, "node.cluster.x-k8s.io"));
        FROM_MACHINE.pass_down(&mut node.metadata, &labels, &annotations);

        for (key, value) in [
            (keys::NODE_CLUSTER_NAME_ANNOTATION, Some(self.cluster.name.as_str())),
            (keys::NODE_CLUSTER_NAMESPACE_ANNOTATION, Some(self.cluster.namespace.as_str())),
            (keys::NODE_MACHINE_ANNOTATION, self.machine),
            (keys::NODE_OWNER_KIND_ANNOTATION, self.owner.map(|owner| owner.kind.as_str())),
            (keys::NODE_OWNER_NAME_ANNOTATION, self.owner.map(|owner| owner.name.as_str())),
        ] {
            match value {
                Some(value) => node.annotations_mut().insert(key.to_owned(), value.to_owned()),
                None => node.annotations_mut().remove(key),
            };
        }
        self.put_taints_on(node);
    }

    /// The annotation lists the taints that are kept on the Node. That it is there at all says that
    /// those which are set only once have been.
    fn put_taints_on(&self, node: &mut Node) {
        let always = |taint: &&MachineTaint| taint.propagation == TaintPropagation::Always;
        let kept = self.taints.iter().filter(always).map(|taint| id(&to_node(taint)));
        let kept = Vec::from_iter(kept).join(",");
        let listed_taints = node
            .annotations_mut()
            .insert(keys::NODE_TAINTS_FROM_MACHINE_ANNOTATION.to_owned(), kept);

        let due = self.taints.iter().filter(|taint| listed_taints.is_none() || always(taint));
        let outdated = self.outdated.then(|| MachineTaint {
            key: keys::OUTDATED_REVISION_TAINT.to_owned(),
            effect: TaintEffect::PreferNoSchedule,
            ..MachineTaint::default()
        });
        let wanted: Vec<Taint> = due.chain(&outdated).map(to_node).collect();
        let is_ours = |taint: &Taint| {
            [keys::UNINITIALIZED_TAINT, keys::OUTDATED_REVISION_TAINT].contains(&taint.key.as_str())
                || listed_taints
                    .iter()
                    .flat_map(|ids| ids.split(','))
                    .any(|listed| listed == id(taint))
        };

        let held = &mut node.spec.taints;
        held.retain(|taint| !is_ours(taint) || wanted.iter().any(|other| id(other) == id(taint)));
        for taint in wanted {
            match held.iter_mut().find(|other| id(other) == id(&taint)) {
                Some(other) => other.value = taint.value,
                None => held.push(taint),
            }
        }
    }
}

fn to_node(taint: &MachineTaint) -> Taint {
    Taint {
        key: taint.key.clone(),
        value: taint.value.clone().filter(|value| !value.is_empty()),
        effect: taint.effect.as_str().to_owned(),
        time_added: None,
    }
}

fn id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

fn only(pairs: &Pairs, wanted: impl Fn(&str) -> bool) -> Pairs {
    let has_domain = |key: &str| key.split('/').next().is_some_and(&wanted);
    pairs
        .iter()
        .filter(|(key, _)| has_domain(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn is_under(domain: &str, parent: &str) -> bool {
    domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn mark(node: &mut Node, labels: Value, taints: Value, outdated: bool) -> Vec<String> {
        let (labels, taints): (Pairs, Vec<_>) =
            (from_value(labels).unwrap(), from_value(taints).unwrap());
        let marks = Marks {
            cluster: Key::new("ns", "c"),
            machine: Some("m"),
            owner: None,
            labels: &labels,
            annotations: &Pairs::new(),
            taints: &taints,
            interruptible: false,
            outdated,
        };
        marks.put_on(node);
        assert!(marks.are_on(node));
        node.spec.taints.iter().map(|taint| taint.key.clone()).collect()
    }

    #[test]
    fn only_cluster_apis_domains_reach_the_node() {
        let mut node: Node = from_value(json!({"metadata": {"labels": {"zone": "a"}}})).unwrap();
        let labels = json!({"node-role.kubernetes.io/web": "", "a.node.cluster.x-k8s.io/b": "", "anode.cluster.x-k8s.io/b": "", "team": ""});
        mark(&mut node, labels, json!([]), false);
        assert_eq!(
            Vec::from_iter(node.labels().keys()),
            ["a.node.cluster.x-k8s.io/b", "node-role.kubernetes.io/web", "zone"]
        );
        mark(&mut node, json!({}), json!([]), false);
        assert_eq!(Vec::from_iter(node.labels().keys()), ["zone"]);
    }

    #[test]
    fn taints_are_kept_or_set_once_and_those_of_others_stay() {
        let taint = |key, propagation| json!({"key": key, "effect": "NoSchedule", "propagation": propagation});
        let born = json!({"spec": {"taints": [taint(keys::UNINITIALIZED_TAINT, ""), taint("theirs", "")]}});
        let mut node: Node = from_value(born).unwrap();
        let taints = json!([taint("always", "Always"), taint("once", "OnInitialization")]);
        assert_eq!(mark(&mut node, json!({}), taints.clone(), false), ["theirs", "always", "once"]);
        node.spec.taints.truncate(1);
        assert_eq!(
            mark(&mut node, json!({}), taints, true),
            ["theirs", "always", keys::OUTDATED_REVISION_TAINT]
        );
        assert_eq!(mark(&mut node, json!({}), json!([]), false), ["theirs"]);
    }
}
