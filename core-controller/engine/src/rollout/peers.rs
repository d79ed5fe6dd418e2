//! The other groups that a policy selects: their order, their halts, and the budget that all share.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use poolwright_api::{DisruptionPolicy, keys};

use super::{Journal, Stage, Trial};
use crate::{
    Error, Index, Key, Node, Workload, meta, policy::selects, removal::Vacancy, size::Amount,
};

/// On a Node that has its share of a policy's `maxDisrupted`, and is about to be removed.
pub(super) const CLAIM_ANNOTATION: &str = "poolwright.dev/disruption-claim";

struct Peer {
    kind: &'static str,
    name: String,
    is_self: bool,
    size: usize,
    machines: Index,
    journal: Journal,
}

impl Peer {
    fn is_rolling(&self) -> bool {
        self.journal.current().is_some() && self.journal.stage != Stage::Done
    }
}

impl Trial<'_> {
    /// Which other group this one has to wait for, if any.
    pub(super) async fn awaited_peer(&self) -> Result<Option<String>, Error> {
        for policy in &self.limits.policies {
            let order = &policy.spec.order;
            if order.is_empty() && policy.spec.max_disrupted.is_none() {
                continue;
            }
            let peers = self.peers(policy).await?;
            let place = |peer: &Peer| {
                order.iter().position(|name| *name == peer.name).unwrap_or(order.len())
            };
            let own = peers.iter().find(|peer| peer.is_self).map_or(order.len(), place);
            for peer in peers.iter().filter(|peer| !peer.is_self) {
                let state = match peer.journal.halt() {
                    // One that is earlier in the order may be just what mends the halted one.
                    Some(_)
                        if place(peer) < own
                            || (place(peer) == own && self.journal.stage == Stage::Canary) =>
                    {
                        "whose rollout has halted"
                    }
                    None if place(peer) < own && peer.is_rolling() => "which rolls out first",
                    _ => continue,
                };
                let (policy, Peer { kind, name, .. }) = (policy.name_any(), peer);
                return Ok(Some(format!(
                    "DisruptionPolicy {policy} has it wait for {kind} {name}, {state}"
                )));
            }
        }
        Ok(None)
    }

    /// Takes a share of each shared budget for a Node, or says which budget is used up.
    ///
    /// The claim is written to the Node before the next group may count, so it survives a crash.
    pub(super) async fn claim(
        &self,
        workload: &Workload,
        node: &Arc<Node>,
    ) -> Result<Option<String>, Error> {
        let budgets = self.limits.policies.iter();
        let budgets: Vec<_> = budgets
            .filter_map(|it| Some((it, Amount::from(it.spec.max_disrupted.as_ref()?))))
            .collect();
        if budgets.is_empty()
            || self.journal.is_urgent
            || node.annotations().contains_key(CLAIM_ANNOTATION)
        {
            return Ok(None);
        }
        let _counting = workload.lock_claims().await?;
        for (policy, amount) in budgets {
            let peers = self.peers(policy).await?;
            let most = amount.rounded_up(peers.iter().map(|peer| peer.size).sum());
            let counts: Vec<_> =
                peers.iter().map(|peer| (peer, self.disrupted(workload, peer))).collect();
            if counts.iter().map(|(_, count)| count).sum::<usize>() >= most {
                let users =
                    counts.iter().filter(|(_, count)| *count > 0).map(|(peer, _)| &peer.name);
                return Ok(Some(format!(
                    "the maxDisrupted of DisruptionPolicy {}, which is {most}, is used up by {}",
                    policy.name_any(),
                    meta::list("group", users)
                )));
            }
        }
        let claim = |node: &mut Node| {
            drop(node.annotations_mut().insert(CLAIM_ANNOTATION.to_owned(), String::new()))
        };
        workload.nodes.update(node, claim).await.map(|_| None)
    }

    /// How many of a group's nodes are on their way out, or are missing from its size.
    fn disrupted(&self, workload: &Workload, peer: &Peer) -> usize {
        let (mut leaving, mut working) = (0, 0);
        for machine in self.engine.machines.list(self.pass, peer.machines.clone()) {
            let id = machine.spec.provider_id.as_deref();
            let Some(node) = id.and_then(|id| workload.node(self.pass, id)) else { continue };
            if node.annotations().contains_key(CLAIM_ANNOTATION)
                || Vacancy::of(&node).is_some_and(|it| it.moved.is_some())
                || (node.spec.unschedulable && meta::is_deleting(&*machine))
            {
                leaving += 1;
            } else if node.ready_since().is_some() {
                working += 1;
            }
        }
        // A pool of another provider has no journal, and may have no Machines to count.
        leaving.max(if peer.journal.current().is_some() {
            peer.size.saturating_sub(working)
        } else {
            0
        })
    }

    async fn peers(&self, policy: &DisruptionPolicy) -> Result<Vec<Peer>, Error> {
        let (engine, pass, namespace) =
            (self.engine, self.pass, policy.namespace().unwrap_or_default());
        let peer = |kind, label, group: &kube::api::ObjectMeta, replicas: Option<i32>, journal| {
            let name = group.name.clone().unwrap_or_default();
            Peer {
                kind,
                is_self: group.uid.as_ref() == Some(&self.uid),
                size: replicas.and_then(|size| size.try_into().ok()).unwrap_or(0),
                machines: Index::label(&namespace, label, &keys::label_value(&name)),
                name,
                journal,
            }
        };
        let (in_cluster, mut peers) =
            (Index::Cluster(Key::new(&namespace, &policy.spec.cluster_name)), Vec::new());
        for pool in engine.pools.list(pass, in_cluster.clone()) {
            if selects(policy, &pool.spec.cluster_name, pool.labels()) {
                let named = &pool.spec.template.spec.infrastructure_ref;
                let objects =
                    engine.objects(pass, &named.api_group, &named.kind, &namespace).await?;
                let journal = objects
                    .and_then(|it| it.view(pass, &Key::beside(&*pool, &named.name), Journal::of));
                peers.push(peer(
                    "MachinePool",
                    keys::POOL_NAME_LABEL,
                    pool.meta(),
                    pool.spec.replicas,
                    journal.unwrap_or_default(),
                ));
            }
        }
        for it in engine.deployments.list(pass, in_cluster.clone()) {
            if selects(policy, &it.spec.cluster_name, it.labels()) {
                peers.push(peer(
                    "MachineDeployment",
                    keys::DEPLOYMENT_NAME_LABEL,
                    it.meta(),
                    it.spec.replicas,
                    Journal::of(&*it),
                ));
            }
        }
        peers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(peers)
    }
}
