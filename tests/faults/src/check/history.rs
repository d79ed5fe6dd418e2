//! The limits on a run's instances, which must hold at every moment and are judged afterwards.

use std::time::{Duration, SystemTime};

use poolwright_sim_kit::Life;

use super::record::Launch;
use super::{Allowance, Checker, Invariant, Violation, clock};

impl Checker<'_> {
    /// `needed` is how many launches the edits call for, where that is known.
    pub(crate) fn history(&self, needed: Option<usize>) -> Vec<Violation> {
        let launches = self.0.cluster.launches();
        let asked_for = self.0.cluster.launches_asked_for();
        let needless = needed.filter(|needed| asked_for > *needed).map(|needed| {
            Invariant::WithinSurge.broken(format!("{asked_for} launches, for {needed}"))
        });
        let deleted_at = self.0.namespace_deleted_at;
        let late = deleted_at.and_then(|at| self.0.cluster.late_launch(at, Duration::ZERO));
        [self.surplus(&launches), self.shortfall(&launches), needless, late]
            .into_iter()
            .flatten()
            .collect()
    }

    fn allowance(&self, at: SystemTime) -> Option<&Allowance> {
        self.0.allowances.iter().rfind(|allowance| allowance.since <= at)
    }

    /// An instance counts until the cloud has taken on to end it.
    fn surplus(&self, launches: &[Launch]) -> Option<Violation> {
        let under_upstream = self.0.cluster.rig.sandbox.options().upstream_core.is_some();
        launches.iter().find_map(|Launch { provider_id: id, life, while_rebalancing }| {
            let now = life.began;
            let counts =
                |life: &Life| life.began <= now && life.dismissed.is_none_or(|at| at > now);
            let count = launches.iter().filter(|other| counts(&other.life)).count();
            let most = self.allowance(now)?.most(self.0.kind, under_upstream)
                + usize::from(*while_rebalancing);
            let detail = || format!("at {}, {id} made {count}, where {most} may be", clock(now));
            (count > most).then(|| Invariant::WithinSurge.broken(detail()))
        })
    }

    fn shortfall(&self, launches: &[Launch]) -> Option<Violation> {
        let cluster = &self.0.cluster;
        let hosts = cluster.rig.sandbox.kubelets().launched(cluster.name());
        let works = |id: &str| hosts.iter().any(|host| host.provider_id == id && host.image_boots);
        let mut served = launches.iter().filter(|it| cluster.tenancies.has(&it.provider_id));
        served.find_map(|Launch { provider_id: id, life, .. }| {
            let now = life.ended?;
            let runs = |life: &Life| life.began <= now && life.ended.is_none_or(|at| at > now);
            let left =
                launches.iter().filter(|it| works(&it.provider_id) && runs(&it.life)).count();
            let Allowance { least, is_frozen, .. } = *self.allowance(now)?;
            if is_frozen {
                let detail = format!("at {}, {id} ended in a freeze", clock(now));
                return Some(Invariant::NeverEmptied.broken(detail));
            }
            let detail = || format!("at {}, the end of {id} left {left} of {least}", clock(now));
            (left < least).then(|| Invariant::NeverEmptied.broken(detail()))
        })
    }
}
