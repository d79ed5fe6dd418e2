//! Infrastructure pools: look at the cloud, ask the planner, and do as it says.

mod act;
mod entry;
mod history;
mod image;
mod instances;
mod members;
mod naming;
mod snapshot;
mod status;
mod stray_members;
mod target;
mod teardown;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::{MachinePool, keys};
use poolwright_engine::{
    Engine, Key, Pass, Reason,
    contract::{JudgedAgainst, refers_to},
    meta,
    rollout::{Gauges, Journal, Trial, TrialMemory},
    size,
};
use poolwright_proto::{PoolSpec, PoolState};

pub(crate) use self::stray_members::StrayMembers;
use self::{history::InstanceHistory, instances::PoolInstances, members::UpToDate, target::Target};
use crate::{
    NotReady,
    job::Job,
    listing::Listing,
    not_ready::{PassError, wait},
    objects::controller::{KindController, Owned},
    request, rollout,
    session::{CloudSnapshot, Inputs, ProviderSession, SessionState},
};

pub(crate) struct Pools;

#[derive(Default)]
pub(crate) struct Memory {
    state: SessionState,
    notes: Notes,
    trial: TrialMemory,
}

/// What a pool remembers beside its session.
#[derive(Default)]
struct Notes {
    history: InstanceHistory,
    /// `spec.replicas` in the last pass.
    replicas: Option<i32>,
    holds_renewed: Option<Timestamp>,
    refresh_started: Option<Timestamp>,
    gauges: Option<Gauges>,
    drained: teardown::Drained,
}

impl KindController for Pools {
    type Owner = Arc<MachinePool>;
    type Memory = Memory;
    // A pass goes over every instance, so changes to a large pool are taken many at a time.
    const GAP: Duration = Duration::from_millis(100);

    fn owner(
        engine: &Engine,
        pass: &Pass,
        object: &DynamicObject,
    ) -> Option<Owned<Arc<MachinePool>>> {
        let pool = engine
            .pools
            .get(pass, &Key::beside(object, &meta::owner(object, "MachinePool")?.name))?;
        refers_to(&pool.spec.template.spec.infrastructure_ref, object).then(|| Owned {
            cluster: pool.spec.cluster_name.clone(),
            paused: meta::is_paused(&*pool),
            by: pool,
        })
    }

    fn is_ending(memory: &Memory) -> bool {
        memory.state.delete_requested
    }

    async fn reconcile(
        job: &mut Job<'_>,
        owner: Option<Arc<MachinePool>>,
        memory: &mut Memory,
    ) -> Result<(), PassError> {
        let Memory { state, notes, trial } = memory;
        wake_at_once_on_edits(job, owner.as_deref());
        if job.is_deleting() {
            return teardown::advance(job, owner.as_deref(), state, notes).await;
        }
        let owner = job.require_owner(owner, "MachinePool").await?;
        if meta::is_deleting(&*owner) {
            return wait(Reason::Deleting, "its MachinePool is being deleted");
        }
        job.report.status.pool.infrastructure_machine_kind = Some(job.served.origin.member_kind());
        let inputs = Inputs::gather(job, job.config()).await.map(|mut inputs| {
            inputs.spec.kubernetes_version = request::kubernetes_version(&owner.spec.template.spec);
            inputs.spec.failure_domains = owner.spec.failure_domains.clone();
            inputs.spec.size_managed_outside = meta::is_sized_outside(&*owner);
            inputs
        });
        let mut session = ProviderSession::open(job, state, &inputs).await?;

        // Without a usable spec the pool is still listed, resized and drained.
        let rollout = snapshot::rollout_spec(session.job);
        let target = Target::choose(&mut session, &owner, inputs, &rollout).await;
        if let Err(not_ready) = &target.spec {
            session.note(not_ready.clone());
        }
        let mut cloud = session.look().await?;
        if let (Some(listing), Ok(spec)) = (&cloud.listing, &target.spec)
            && listing.state() != PoolState::Deleting
            && (session.needs(spec, listing)
                || image::is_missing(&rollout, listing, session.since_accepted()))
        {
            let change = session.applied().change;
            let sent = session.send_spec(spec, false).await;
            if target.fell_back {
                session.keep_change(change);
            }
            match sent {
                Ok(()) => cloud = session.look().await?,
                Err(error) => session.note(error),
            }
        }
        match &cloud.listing {
            Some(listing) => {
                keep(&mut session, &owner, &target, (&cloud, listing), notes, trial).await
            }
            None => create(&mut session, &owner, target.spec, &cloud, notes).await,
        }
    }
}

/// The cloud should hear of an edit at once, however busy the pool's Machines keep it.
fn wake_at_once_on_edits(job: &Job<'_>, owner: Option<&MachinePool>) {
    job.served.cache.view(job.pass.urgent(), &Key::of(&*job.object), |pool| {
        request::pool_spec(&pool.data["spec"], &[])
    });
    if let Some(owner) = owner {
        job.engine.pools.view(job.pass.urgent(), &Key::of(owner), |pool| {
            (pool.spec.replicas, pool.spec.template.clone())
        });
    }
}

/// The cloud does not have the pool: it is new, or somebody deleted it there.
async fn create(
    session: &mut ProviderSession<'_, '_>,
    owner: &MachinePool,
    spec: Result<PoolSpec, NotReady>,
    cloud: &CloudSnapshot,
    notes: &mut Notes,
) -> Result<(), PassError> {
    let mut instances = PoolInstances::read(session, cloud, &mut notes.history).await?;
    let was_found =
        session.job.report.status.pool.found_as.as_ref() == Some(&session.record.incarnation);
    if was_found || !instances.is_empty() {
        if !cloud.surely_empty {
            return wait(Reason::PoolMissing, "the cloud does not show the pool; checking again");
        }
        members::sync(session, Some(owner), &mut instances, UpToDate::Unknown, &mut notes.history)
            .await?;
        status::list_instances(session, &instances, None).await?;
        if instances.entries.values().any(|entry| !entry.gone) {
            return wait(
                Reason::PoolMissing,
                "the cloud does not show the pool; waiting for its Nodes to stop",
            );
        }
    }
    if was_found {
        let note = "The pool was deleted in the cloud, and is being made again";
        session.job.warn("PoolMissing", note.to_owned());
        session.reincarnate().await?;
    }
    let spec = spec?;
    let size = owner.spec.replicas.unwrap_or_else(|| size::default(owner, None));
    session.create(spec.clone(), Some(size), &spec).await?;
    wait(Reason::Creating, "the cloud is making the pool")
}

/// Takes a snapshot, plans and carries that out.
async fn keep(
    session: &mut ProviderSession<'_, '_>,
    owner: &Arc<MachinePool>,
    target: &Target,
    (cloud, listing): (&CloudSnapshot, &Listing),
    notes: &mut Notes,
    memory: &mut TrialMemory,
) -> Result<(), PassError> {
    let Job { engine, pass, now, .. } = *session.job;
    session.job.report.status.pool.found_as = Some(session.record.incarnation.clone());
    let spec = target.spec.as_ref().ok().filter(|spec| session.has_accepted(spec));
    let judged = spec.is_some() && session.is_current(listing);
    if spec.is_some() && !judged {
        session.look_again_soon();
    }
    if owner.spec.replicas < notes.replicas {
        // An autoscaler marks its victim just before it scales in, and the watch of Machines may lag.
        let (namespace, name) = (session.job.namespace(), keys::label_value(&owner.name_any()));
        engine.machines.refresh_labelled(namespace, keys::POOL_NAME_LABEL, &name).await?;
    }
    notes.replicas = owner.spec.replicas;
    let mut instances = PoolInstances::read(session, cloud, &mut notes.history).await?;
    let goal = snapshot::goal(session, owner, listing);
    let mut snapshot = snapshot::of(session, Some(owner), goal, &instances, listing, judged);
    act::cordon_doomed(session, &snapshot, &instances).await;
    let trials = &mut session.job.report.status.pool.fallback_trials;
    *trials = snapshot.try_preferred(
        *trials,
        !listing.shortages.is_empty(),
        engine.settings.poll_interval,
    );

    let journal = Journal::of(&*session.job.object);
    let is_at_rest = target.revision.as_ref().is_some_and(|(id, _)| journal.is_at_rest(id));
    let group = snapshot::group(owner, &snapshot, &instances, target, is_at_rest);
    let limits = snapshot::limits(session.job, owner);
    let join_timeout = limits.join_timeout;
    let mut trial =
        Trial::new((engine, pass), instances.workload.clone(), limits, journal, memory, now);
    snapshot.permit = trial.review(&group).await?;
    snapshot::take_turns(&mut snapshot, &group, &trial);
    let is_halted = trial.journal.halt().is_some();
    snapshot.policy.paused |= is_halted || target.fell_back;
    snapshot.fell_back = is_halted && target.fell_back && judged;
    // A roll that began with the first edit of a commit would be followed by another.
    snapshot.judged &= !(snapshot.permit.is_judged && trial.is_fresh());
    let mut plan = rollout::plan(&snapshot);

    act::clear_victims(&mut trial, &group, &mut plan).await?;
    session.job.edit(|pool| trial.journal.write_to(pool)).await?;
    session.job.report.next = session.job.report.next.or(trial.next);
    let up_to_date = match (target.is_wanted(), judged) {
        (true, true) => UpToDate::AsListed,
        (true, false) => UpToDate::Unknown,
        (false, _) if target.spec.is_ok() => UpToDate::Never,
        (false, _) => UpToDate::Unknown,
    };
    let all_written =
        members::sync(session, Some(owner), &mut instances, up_to_date, &mut notes.history).await?;
    if listing.state() == PoolState::Deleting {
        let message = "somebody is deleting the pool in the cloud";
        session.note(NotReady::failed(Reason::PoolMissing, message));
    } else {
        act::carry_out(session, &plan, &instances, spec, join_timeout, notes).await?;
    }
    if meta::is_sized_outside(&**owner) && listing.state() != PoolState::Creating {
        engine.pools.update(owner, |owner| owner.spec.replicas = Some(listing.size)).await?;
    }

    if up_to_date == UpToDate::AsListed && all_written {
        let template = &owner.spec.template.spec;
        session.job.report.status.pool.judged_against = Some(JudgedAgainst {
            version: template.version.clone(),
            data_secret_name: template.bootstrap.data_secret_name.clone(),
        });
    }
    status::list_instances(session, &instances, Some(listing)).await?;
    let held = status::held_up(&trial, target, &plan, &snapshot);
    status::report(session, listing, (&snapshot, &plan), held, &instances, notes);
    Ok(())
}
