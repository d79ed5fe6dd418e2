//! The MachineDrainRules that apply to one Node.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Api, ResourceExt, api::ListParams, core::SelectorExt};
use poolwright_api::{DrainConfig, GROUP, MachineDrainRuleSpec};
use serde::Deserialize;

use super::pod::Pod;
use crate::{Engine, Error, Index, Key, Pass, Workload, selector};

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub(in crate::removal) struct Rules {
    /// In the order of their names.
    rules: Vec<MachineDrainRuleSpec>,
    /// The labels of the workload cluster's namespaces, if a rule asks for them.
    namespaces: BTreeMap<String, Labels>,
}

impl Rules {
    /// Those for a Machine with these labels. The kind is upstream's in infrastructure mode.
    pub async fn read(
        engine: &Engine,
        pass: &Pass,
        workload: &Workload,
        cluster: &Key,
        machine: &Labels,
    ) -> Result<Self, Error> {
        let Some(cache) =
            engine.objects(pass, GROUP, "MachineDrainRule", &cluster.namespace).await?
        else {
            return Ok(Self::default());
        };
        let mut objects = cache.list(pass, Index::Namespace(cluster.namespace.clone()));
        objects.sort_by_key(|rule| rule.name_any());
        let cluster =
            engine.clusters.peek(cluster).map(|it| it.labels().clone()).unwrap_or_default();
        let mut found = Self::default();
        for object in objects {
            let rule = MachineDrainRuleSpec::deserialize(&object.data["spec"])?;
            if any(&rule.machines, |it| {
                matches(&it.selector, machine) && matches(&it.cluster_selector, &cluster)
            }) {
                found.rules.push(rule);
            }
        }
        let mut entries = found.rules.iter().flat_map(|rule| &rule.pods);
        if entries.any(|it| it.namespace_selector != LabelSelector::default()) {
            let listed = Api::<Namespace>::all(workload.client.clone())
                .list_metadata(&ListParams::default())
                .await;
            let listed = listed.map_err(|error| {
                Error::request("list", "Namespaces", Key::global("for a MachineDrainRule"), error)
            })?;
            found.namespaces =
                listed.iter().map(|it| (it.name_any(), it.labels().clone())).collect();
        }
        Ok(found)
    }

    /// What the first rule that matches a Pod says.
    pub(super) fn of(&self, pod: &Pod) -> Option<DrainConfig> {
        let none = Labels::new();
        let namespace =
            pod.metadata.namespace.as_ref().and_then(|it| self.namespaces.get(it)).unwrap_or(&none);
        let is_its = |rule: &&MachineDrainRuleSpec| {
            any(&rule.pods, |it| {
                matches(&it.selector, pod.labels()) && matches(&it.namespace_selector, namespace)
            })
        };
        self.rules.iter().find(is_its).map(|rule| rule.drain)
    }
}

fn any<T>(entries: &[T], test: impl Fn(&T) -> bool) -> bool {
    entries.is_empty() || entries.iter().any(test)
}

fn matches(selector: &LabelSelector, labels: &Labels) -> bool {
    selector::parse(selector).is_ok_and(|selector| selector.matches(labels))
}
