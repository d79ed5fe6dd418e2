//! Carries out a plan.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use poolwright_engine::{
    Error, meta,
    removal::{Claimant, NodeLookup, RemovalReason, Remover},
    rollout::{Group, Trial},
};
use poolwright_proto::PoolSpec;

use super::{Notes, instances::PoolInstances, members};
use crate::{
    job::Job,
    listing::InstanceId,
    rollout::{Plan, RefreshOrder, Snapshot},
    session::ProviderSession,
};

/// The protocol promises a renewal every five minutes.
const RENEW_HOLDS: Duration = Duration::from_secs(120);
const RETRY_FAILED_REFRESH: Duration = Duration::from_secs(300);

/// Closes all Nodes that the cloud is about to take before any of them is drained, so that no Pod
/// moves from one of them to the next. Each drain cordons its Node again, so a failure is only noted.
pub(super) async fn cordon_doomed(
    session: &mut ProviderSession<'_, '_>,
    snapshot: &Snapshot,
    instances: &PoolInstances,
) {
    let (Job { engine, pass, .. }, connection) = (&*session.job, &instances.workload);
    let doomed = snapshot.instances.iter().filter(|it| it.is_doomed() && it.is_active());
    let entries = doomed.filter_map(|it| instances.entries.get(&it.id));
    let cordons = entries.map(|entry| async move {
        let (Ok(workload), Some(member)) = (connection, &entry.member) else { return Ok(()) };
        let claimant =
            entry.machine.as_deref().map_or(Claimant::Infrastructure(member), Claimant::Machine);
        let node = &NodeLookup::of(engine, pass, connection, claimant, Some(entry.provider_id()));
        let Some(found) = node.node() else { return Ok(()) };
        let reason = RemovalReason::CloudNotice;
        let remover = Remover { engine, pass, connection, node, reason, claimant };
        remover.cordon(workload, found).await.map(drop)
    });
    match members::all(cordons.collect()).await {
        Ok(()) | Err(Error::Stale { .. }) => {}
        Err(error) => session.note(error),
    }
}

/// Takes the victims out of a plan whose Nodes have yet to be vacated, and starts on those.
pub(super) async fn clear_victims(
    trial: &mut Trial<'_>,
    group: &Group,
    plan: &mut Plan,
) -> Result<(), Error> {
    let members = HashMap::<_, _>::from_iter(group.members.iter().map(|it| (it.id.as_str(), it)));
    let victims: Vec<_> = plan.drain.drain(..).zip(plan.reasons.drain(..)).collect();
    let picked =
        victims.iter().filter_map(|(id, (_, care))| Some((*members.get(id.as_str())?, *care)));
    let cleared = trial.clear(picked.collect()).await?;
    let cleared = HashSet::<_>::from_iter(cleared.into_iter().map(|it| it.id.as_str()));
    let may_go = |id: &str| cleared.contains(id) || !members.contains_key(id);
    (plan.drain, plan.reasons) = victims.into_iter().filter(|(id, _)| may_go(id.as_str())).unzip();
    Ok(())
}

/// A call that the provider refuses is reported, and does not stop the others.
pub(super) async fn carry_out(
    session: &mut ProviderSession<'_, '_>,
    plan: &Plan,
    instances: &PoolInstances,
    spec: Option<&PoolSpec>,
    join_timeout: Duration,
    notes: &mut Notes,
) -> Result<(), Error> {
    let victims = plan.drain.iter().zip(&plan.reasons);
    let victims =
        victims.filter_map(|(id, (reason, _))| Some((id, (instances.entries.get(id)?, *reason))));
    let (ids, victims): (Vec<_>, Vec<_>) =
        victims.filter(|(_, (entry, _))| entry.member.is_some()).unzip();
    if !victims.is_empty() {
        members::dismiss(session, &instances.members, victims).await?;
        session.job.tell("Draining", format!("Draining {}", named(ids)));
    }

    let outcomes = [
        resize(session, plan, spec, notes).await,
        replace(session, plan, spec, notes).await,
        renew_holds(session, plan, notes).await,
        refresh(session, plan, spec, join_timeout, notes).await,
    ];
    outcomes.into_iter().filter_map(Result::err).for_each(|error| session.note(error));
    Ok(())
}

type Called = Result<(), poolwright_proto::Error>;

async fn resize(
    session: &mut ProviderSession<'_, '_>,
    plan: &Plan,
    spec: Option<&PoolSpec>,
    notes: &mut Notes,
) -> Called {
    if plan.size.is_none() && plan.remove.is_empty() {
        return Ok(());
    }
    let size = plan.size.map(|size| size as i32);
    if session.resize(size, texts(&plan.remove), spec.filter(|_| plan.launches)).await? {
        notes.history.ending(plan.remove.iter().cloned());
        let ended = (!plan.remove.is_empty()).then(|| format!("Ended {}", named(&plan.remove)));
        let sized = size.map(|size| format!("Asked for a size of {size}"));
        session.job.tell("Resized", ended.into_iter().chain(sized).collect::<Vec<_>>().join(". "));
    }
    Ok(())
}

async fn replace(
    session: &mut ProviderSession<'_, '_>,
    plan: &Plan,
    spec: Option<&PoolSpec>,
    notes: &mut Notes,
) -> Called {
    if !plan.replace.is_empty() && session.refresh(texts(&plan.replace), false, spec, None).await? {
        notes.history.ending(plan.replace.iter().cloned());
        session.job.tell("Replaced", format!("Had the cloud replace {}", named(&plan.replace)));
    }
    Ok(())
}

async fn renew_holds(
    session: &mut ProviderSession<'_, '_>,
    plan: &Plan,
    notes: &mut Notes,
) -> Called {
    if plan.keep_held.is_empty() {
        return Ok(());
    }
    let period = RENEW_HOLDS.min(session.job.engine.settings.poll_interval * 4);
    if notes.holds_renewed.is_none_or(|at| at + period <= session.job.now)
        && session.keep_held(texts(&plan.keep_held)).await?
    {
        notes.holds_renewed = Some(session.job.now);
    }
    session.job.report.wake_in(period);
    Ok(())
}

async fn refresh(
    session: &mut ProviderSession<'_, '_>,
    plan: &Plan,
    spec: Option<&PoolSpec>,
    join_timeout: Duration,
    notes: &mut Notes,
) -> Called {
    let just_tried =
        notes.refresh_started.is_some_and(|at| session.job.now < at + RETRY_FAILED_REFRESH);
    match plan.refresh {
        Some(RefreshOrder::Cancel) if session.refresh(Vec::new(), true, None, None).await? => {
            session.job.tell("RefreshCancelled", "Asked the cloud to stop replacing instances");
        }
        Some(RefreshOrder::Retry) if just_tried => {}
        Some(RefreshOrder::Start | RefreshOrder::Retry)
            if session.refresh(Vec::new(), false, spec, Some(join_timeout)).await? =>
        {
            notes.refresh_started = Some(session.job.now);
            session.job.tell("RefreshStarted", "Asked the cloud to replace the outdated instances");
        }
        _ => {}
    }
    Ok(())
}

fn texts(ids: &[InstanceId]) -> Vec<String> {
    ids.iter().map(InstanceId::to_string).collect()
}

pub(super) fn named<'a>(ids: impl IntoIterator<Item = &'a InstanceId>) -> String {
    meta::list("instance", ids.into_iter().map(InstanceId::as_str))
}
