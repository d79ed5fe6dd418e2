//! Has upstream's core count a pool's Machines again.
//!
//! That core does not watch them, so one that turns ready would show only after ten minutes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::MachinePool;
use poolwright_engine::{Engine, Error, Index, Key, Next, Pass, Reconciler, conditions, meta};
use tokio::time::Instant;

/// Any change of a MachinePool wakes upstream's core, and this one means nothing else.
const ANNOTATION: &str = "poolwright.dev/recount";
/// Something else mostly wakes it within this.
const GRACE: Duration = Duration::from_secs(3);

/// The Machines that are ready, available and up to date.
type Counts = [usize; 3];

/// A status that disagrees with the Machines. Each is pointed out once.
pub(crate) struct Mismatch {
    counts: (Counts, Counts),
    due: Option<Instant>,
}

pub(crate) struct Pools(pub(crate) Engine);

impl Reconciler for Pools {
    type Object = MachinePool;
    type Memory = Option<Mismatch>;
    const GAP: Duration = Duration::from_secs(1);

    async fn reconcile(
        &self,
        pass: &Pass,
        pool: Arc<MachinePool>,
        mismatch: &mut Option<Mismatch>,
    ) -> Result<Next, Error> {
        let Some(counts) = self.counts(pass, &pool).filter(|(shown, found)| shown != found) else {
            *mismatch = None;
            return Ok(Next::OnChange);
        };
        let now = Instant::now();
        mismatch.take_if(|it| it.counts != counts);
        let mismatch = mismatch.get_or_insert(Mismatch { counts, due: Some(now + GRACE) });
        let Some(due) = mismatch.due else { return Ok(Next::OnChange) };
        if now < due {
            return Ok(Next::After(due - now));
        }
        let stamp = |it: &mut MachinePool| {
            it.annotations_mut().insert(ANNOTATION.to_owned(), Timestamp::now().to_string());
        };
        self.0.pools.update(&pool, stamp).await?;
        mismatch.due = None;
        Ok(Next::OnChange)
    }
}

impl Pools {
    /// What the status says and what the Machines do, unless the pool is to be left alone.
    fn counts(&self, pass: &Pass, pool: &MachinePool) -> Option<(Counts, Counts)> {
        let (engine, reference) = (&self.0, &pool.spec.template.spec.infrastructure_ref);
        let cluster = Key::beside(pool, &pool.spec.cluster_name);
        if !engine.crd(pass, &reference.api_group, &reference.kind)?.is_ours()
            || meta::is_deleting(pool)
            || meta::is_paused(pool)
            || engine.clusters.view(pass, &cluster, meta::is_cluster_paused)?
        {
            return None;
        }
        let status = pool.status.as_ref()?;
        let shown = [status.ready_replicas, status.available_replicas, status.up_to_date_replicas]
            .map(|count| usize::try_from(count.unwrap_or_default()).unwrap_or_default());
        let machines = engine.machines.list(pass, Index::Owner(pool.uid()?));
        let found = ["Ready", "Available", "UpToDate"].map(|type_| {
            let statuses = machines.iter().filter_map(|it| it.status.as_ref());
            statuses.filter(|it| conditions::is_true(&it.conditions, type_)).count()
        });
        Some((shown, found))
    }
}
