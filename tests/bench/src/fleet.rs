//! The pools or sets of a workload, and what their statuses say.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use kube::core::{NotUsed, Object};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use poolwright_sandbox::Scope;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::shape::{CLUSTER, NAMESPACES, Shape};
use crate::tenants::Tenants;

const EDITS_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    replicas: usize,
    ready_replicas: usize,
}

type Group = Object<NotUsed, Counts>;

/// A fleet, seen through a watch of its groups alone, which costs the API server next to nothing.
pub(crate) struct Fleet {
    /// That of its first group.
    pub(crate) scope: Scope,
    pub(crate) shape: Shape,
    sizes: Vec<usize>,
    /// How many of its Machines are in clusters that cannot be reached.
    pub(crate) unseen: usize,
    groups: Store<Group>,
    _watch: AbortOnDropHandle<()>,
}

impl Fleet {
    pub(crate) async fn watch(scope: Scope, shape: Shape) -> Result<Self> {
        let kind = GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta2", shape.kind);
        let kind = ApiResource::from_gvk(&kind);
        let api = match shape.shards {
            1 => Api::<Group>::namespaced_with(scope.client(), scope.namespace(), &kind),
            _ => Api::all_with(scope.client(), &kind),
        };
        let writer = Writer::new(kind);
        let groups = writer.as_reader();
        let events = watcher(api, watcher::Config::default()).default_backoff().reflect(writer);
        let _watch = AbortOnDropHandle::new(tokio::spawn(events.for_each(|_| async {})));
        groups.wait_until_ready().await?;
        let sizes = vec![shape.size; shape.groups];
        Ok(Self { scope, shape, sizes, unseen: 0, groups, _watch })
    }

    pub(crate) async fn apply(&self, tenants: Option<&Tenants>) -> Result<()> {
        self.for_groups(self.shape.groups, async |scope, group| {
            if let Some(tenants) = tenants {
                let name = self.shape.cluster(group);
                let cluster = self.shape.cluster_manifest(&name, Some(tenants.add(&name)))?;
                scope.apply(cluster).await?;
            }
            scope.apply(self.shape.manifest(group)?).await
        })
        .await
    }

    /// Adds a Machine to each of the first so many groups.
    pub(crate) async fn grow(&mut self, groups: usize) -> Result<()> {
        self.for_groups(groups, async |scope, group| {
            scope.scale(self.shape.kind, &Shape::name(group), self.sizes[group] + 1).await
        })
        .await?;
        self.sizes[..groups].iter_mut().for_each(|size| *size += 1);
        Ok(())
    }

    pub(crate) async fn delete(&mut self) -> Result<()> {
        self.for_groups(self.shape.groups, async |scope, group| {
            scope.delete(self.shape.kind, &Shape::name(group)).await
        })
        .await?;
        self.sizes.clear();
        until(|| self.groups.is_empty()).await;
        Ok(())
    }

    async fn for_groups(
        &self,
        count: usize,
        act: impl AsyncFn(Scope, usize) -> Result<()>,
    ) -> Result<()> {
        let act = |group| act(self.scope.within(self.shape.namespace(group)), group);
        stream::iter((0..count).map(Ok)).try_for_each_concurrent(EDITS_AT_ONCE, act).await
    }

    /// How many Machines it should have.
    pub(crate) fn wanted(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// How many Machines the groups say that they have, and how many of those are ready.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let groups = self.groups.state();
        let counts = groups.iter().filter_map(|group| group.status.as_ref());
        counts.fold((0, 0), |(all, ready), it| (all + it.replicas, ready + it.ready_replicas))
    }

    pub(crate) async fn ready(&self) {
        until(|| self.counts() == (self.wanted(), self.wanted() - self.unseen)).await;
    }

    /// Waits until the Cluster's status says the same. It is the last that a change reaches.
    pub(crate) async fn counted_by_cluster(&self) -> Result<()> {
        let agrees = |cluster: &Value| {
            let workers = Counts::deserialize(&cluster["status"]["workers"]).unwrap_or_default();
            (workers.replicas, workers.ready_replicas) == self.counts()
        };
        self.scope.wait_for("Cluster", CLUSTER, "counts its workers", agrees).await.map(drop)
    }

    pub(crate) fn scopes(&self) -> Vec<Scope> {
        NAMESPACES[..self.shape.shards].iter().map(|name| self.scope.within(name)).collect()
    }
}

/// How many objects of a kind the API server has in these namespaces.
pub(crate) async fn count(scopes: &[Scope], kind: &str) -> Result<usize> {
    let mut count = 0;
    for scope in scopes {
        let first = scope.api(kind).await?.list_metadata(&ListParams::default().limit(1)).await?;
        let rest = first.metadata.remaining_item_count.unwrap_or(0);
        count += first.items.len() + usize::try_from(rest)?;
    }
    Ok(count)
}

/// Waits for something that costs nothing to ask about.
pub(crate) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
