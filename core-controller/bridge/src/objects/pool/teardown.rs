//! A deleted pool: every Node is drained, then the cloud's pool goes, and then the members.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use poolwright_api::{MachinePool, keys};
use poolwright_engine::{Cascade, Reason, contract, meta, removal::RemovalReason};

use super::{
    Notes, act,
    instances::{self, PoolInstances},
    members, snapshot, status,
};
use crate::{
    FINALIZER, NotReady,
    job::Job,
    not_ready::{PassError, wait},
    request::Record,
    rollout::{self, Goal},
    session::{ProviderSession, SessionState},
};

/// The instances that are drained while others still are not.
///
/// A cloud may take a call for each instance that is ended by name, and takes one for the whole pool.
/// So they wait for the rest while drains keep ending, but not so long that they cost much.
#[derive(Default)]
pub(super) struct Drained {
    count: usize,
    /// When the first of them was seen, and the last.
    seen: Option<(Timestamp, Timestamp)>,
}

impl Drained {
    fn wait_until(
        &mut self,
        count: usize,
        poll_interval: Duration,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (first, last) = self.seen.unwrap_or((now, now));
        let last = if count > self.count { now } else { last };
        (self.count, self.seen) = (count, (count > 0).then_some((first, last)));
        let until = (last + poll_interval / 3).min(first + poll_interval * 20);
        (count > 0 && now < until).then_some(until)
    }
}

pub(super) async fn advance(
    job: &mut Job<'_>,
    owner: Option<&MachinePool>,
    state: &mut SessionState,
    notes: &mut Notes,
) -> Result<(), PassError> {
    if !meta::has_finalizer(&*job.object, FINALIZER) || Record::of(&job.object)?.is_none() {
        return job.remove_finalizer().await;
    }
    if Cascade::of(&*job.object) == Cascade::Unseen && is_orphaned(job, owner).await? {
        let patch = Cascade::Orphan.patch_for(&*job.object);
        job.object = job.served.cache.patch(&job.object, patch).await?;
        return wait(Reason::Deleting, "its instances are being left as they are");
    }
    let no_inputs = Err(NotReady::waiting(Reason::Deleting, "it is being deleted"));
    let mut session = ProviderSession::open(job, state, &no_inputs).await?;
    let cloud = session.look().await?;
    let listing = cloud.listing.clone().unwrap_or_default();
    let mut instances = PoolInstances::read(&mut session, &cloud, &mut notes.history).await?;
    let snapshot = snapshot::of(&session, None, Goal::Teardown, &instances, &listing, false);
    let (mut plan, join_timeout) =
        (rollout::plan(&snapshot), snapshot.policy.join_timeout.unsigned_abs());

    let poll_interval = session.job.engine.settings.poll_interval;
    if let Some(until) = notes.drained.wait_until(plan.remove.len(), poll_interval, session.job.now)
    {
        (plan.remove, plan.size) = (Vec::new(), None);
        session.job.report.wake_in(until.duration_since(session.job.now).unsigned_abs());
    }

    members::sync(
        &mut session,
        owner,
        &mut instances,
        members::UpToDate::Unknown,
        &mut notes.history,
    )
    .await?;
    status::list_instances(&mut session, &instances, None).await?;
    act::carry_out(&mut session, &plan, &instances, None, join_timeout, notes).await?;
    // A member whose instance the list lacks, but may yet show, has to be drained like the rest.
    if !plan.delete_pool || !instances.is_drained() {
        let unlisted =
            instances.unlisted().into_iter().map(|entry| (entry, RemovalReason::Deleted));
        members::dismiss(&session, &instances.members, unlisted.collect()).await?;
        return wait(
            Reason::Deleting,
            status::waits(&instances).unwrap_or_else(|| "its nodes are being drained".to_owned()),
        );
    }
    notes.history.ending(instances.ids());
    session.delete().await?;
    members::release_all(&session, &instances).await?;
    session.finish().await
}

/// Judges a deletion that began while core was down by what it has left behind.
///
/// Orphaning takes the pool out of its members' owners. So does a deletion in the foreground, since
/// their Machines keep them. Only the pool's own owner can tell the two apart.
async fn is_orphaned(job: &mut Job<'_>, owner: Option<&MachinePool>) -> Result<bool, PassError> {
    let (members, name) =
        (instances::members_cache(job).await?, keys::label_value(&job.object.name_any()));
    members.refresh_labelled(job.namespace(), keys::MEMBER_OF_LABEL, &name).await?;
    let members = members.list(job.pass, contract::members_of(&job.object));
    let kind = job.served.cache.kind();
    let is_owned = members.iter().flat_map(|it| it.owner_references()).any(|it| it.kind == kind);
    match owner {
        _ if is_owned || members.is_empty() => {}
        None => return Ok(true),
        Some(owner) if meta::is_deleting(owner) => {}
        Some(owner) => {
            let message = format!(
                "it was deleted while core was down, and may have been meant to leave its instances \
                 running; delete MachinePool {} to drain and end them, or set spec.deletionPolicy \
                 to Retain to keep them",
                owner.name_any()
            );
            return Err(NotReady::failed(Reason::DeletionUnclear, message).into());
        }
    }
    let patch = Cascade::Delete.patch_for(&*job.object);
    job.object = job.served.cache.patch(&job.object, patch).await?;
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drained_instances_wait_only_while_more_follow_and_never_for_long() {
        let trickle = Vec::from_iter((0..=120).map(|step| (step * 5, step as usize + 1)));
        for (counts, waits) in [
            (&[(0, 0)][..], false),
            (&[(0, 1), (9, 1)], true),
            (&[(0, 1), (10, 1)], false),
            (&[(0, 1), (9, 2), (18, 2)], true),
            (&[(0, 1), (10, 1), (11, 0), (12, 1)], true),
            (&trickle[..120], true),
            (&trickle, false),
        ] {
            let mut drained = Drained::default();
            let ask = |(second, count): &(i64, usize)| {
                let now = Timestamp::from_second(*second).unwrap();
                drained.wait_until(*count, Duration::from_secs(30), now).is_some()
            };
            assert_eq!(Vec::from_iter(counts.iter().map(ask)).pop(), Some(waits), "{counts:?}");
        }
    }
}
