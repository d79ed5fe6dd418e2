//! Each policy's own status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::DisruptionPolicy;

use super::{calendar::closed, labels_of_set, selects};
use crate::{
    Engine, Error, Index, Key, Next, Pass, Reason, Reconciler,
    conditions::{self, Finding},
    meta,
};

/// Nothing but the Open condition depends on this.
const RECHECK: Duration = Duration::from_secs(30);

/// Has each policy say what it selects and whether it is open, until the future is dropped.
pub async fn report_policies(engine: &Engine) {
    engine.control(engine.policies.clone(), Reporter(engine.clone())).await;
}

struct Reporter(Engine);

impl Reconciler for Reporter {
    type Object = DisruptionPolicy;
    type Memory = ();
    const GAP: Duration = Duration::from_secs(1);

    async fn reconcile(
        &self,
        pass: &Pass,
        policy: Arc<DisruptionPolicy>,
        (): &mut (),
    ) -> Result<Next, Error> {
        let (engine, in_cluster) =
            (&self.0, Index::Cluster(Key::beside(&*policy, &policy.spec.cluster_name)));
        let pools = engine.pools.list(pass, in_cluster.clone());
        let deployments = engine.deployments.list(pass, in_cluster.clone());
        let mut sets = engine.sets.list(pass, in_cluster);
        sets.retain(|set| meta::owner(&**set, "MachineDeployment").is_none());
        let selected: Vec<_> = (pools.iter())
            .map(|it| (&it.spec.cluster_name, &it.metadata, it.labels().clone()))
            .chain(
                deployments
                    .iter()
                    .map(|it| (&it.spec.cluster_name, &it.metadata, it.labels().clone())),
            )
            .chain(sets.iter().map(|it| (&it.spec.cluster_name, &it.metadata, labels_of_set(it))))
            .filter(|(cluster, _, labels)| selects(&policy, cluster, labels))
            .filter_map(|(_, it, _)| it.name.as_ref())
            .collect();

        let now = Timestamp::now();
        let open = match closed(std::slice::from_ref(&policy), now) {
            Some(closed) => Finding::new("Open", false, closed.reason).saying(closed.message),
            None => Finding::new("Open", true, Reason::Open),
        };
        let not_ready =
            |reason, message: String| Finding::new("Ready", false, reason).saying(message);
        let ready = match policy.spec.order.iter().find(|name| !selected.contains(name)) {
            _ if open.reason == Reason::InvalidPolicy => {
                not_ready(Reason::InvalidPolicy, open.message.clone())
            }
            _ if selected.is_empty() => not_ready(
                Reason::SelectsNothing,
                format!(
                    "it selects no MachinePool, MachineDeployment or MachineSet, and so protects none; see with `kubectl get clusters` whether {} is the Cluster's name, and check spec.selector",
                    policy.spec.cluster_name
                ),
            ),
            Some(name) => not_ready(
                Reason::SelectsNothing,
                format!(
                    "spec.order names {name}, which the policy does not select; correct or remove it"
                ),
            ),
            None => Finding::new("Ready", true, Reason::Ready),
        };
        let describe = |policy: &mut DisruptionPolicy| {
            let (generation, status) =
                (policy.metadata.generation, policy.status.get_or_insert_default());
            (status.selected, status.observed_generation) =
                (selected.len().try_into().ok(), generation);
            for finding in [ready, open] {
                conditions::set(&mut status.conditions, finding, generation, now);
            }
        };
        engine.policies.update_status(&policy, describe).await?;
        let has_times = !(policy.spec.windows.is_empty() && policy.spec.freezes.is_empty());
        Ok(if has_times { Next::After(RECHECK) } else { Next::OnChange })
    }
}
