//! The API version of each installed kind, which a v1beta1 reference spells out and v1beta2 does not.

use std::time::Duration;

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, reflector, watcher},
};
use poolwright_engine::Crd;

/// A replica that has just started waits this long for its list of CRDs, and then does without.
const SYNC_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct ServedVersions(reflector::Store<Crd>);

impl ServedVersions {
    pub(super) fn watch(client: Client) -> Self {
        let (store, writer) = reflector::store();
        let events = watcher(Api::<Crd>::all(client), watcher::Config::default().page_size(20))
            .default_backoff()
            .modify(|crd| (crd.metadata.managed_fields, crd.metadata.annotations) = (None, None))
            .reflect(writer);
        tokio::spawn(events.for_each(|event| async {
            if let Err(error) = event {
                tracing::warn!(%error, "cannot watch CRDs");
            }
        }));
        Self(store)
    }

    /// Looks up a group and a kind among the CRDs as they are now.
    pub(super) async fn snapshot(&self) -> impl Fn(&str, &str) -> Option<String> + use<> {
        tokio::time::timeout(SYNC_PATIENCE, self.0.wait_until_ready()).await.ok();
        let crds = self.0.state();
        move |group, kind| {
            let named = crds.iter().filter(|crd| crd.kind() == kind);
            Some(named.filter_map(|crd| crd.resource()).find(|it| it.group == group)?.version)
        }
    }
}
