//! The member objects, one for each instance, through which a pool's instances get Machines.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::{MachinePool, keys};

use poolwright_engine::{
    Error, Key, Mode, Objects, Workload, conditions, contract, meta, removal::RemovalReason,
};
use poolwright_proto::InstanceState;
use prost::Message;
use serde_json::json;

use super::{
    entry::Entry, history::InstanceHistory, instances::PoolInstances, naming::member_name,
};
use crate::{
    FINALIZER, NotReady,
    job::Job,
    listing::InstanceId,
    objects::departure::{Departure, Wait},
    role::Role,
    session::{ProviderSession, describe_instance, why_not_ready},
    status::{NodeRef, Status},
};

const WRITES_AT_ONCE: usize = 16;
/// A pass leaves the rest for the next, so that a huge pool's status keeps moving.
const TIME_FOR_WRITES: Duration = Duration::from_secs(10);

/// What a list says about whether its instances are up to date.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum UpToDate {
    /// It was judged by the wanted settings.
    AsListed,
    /// It may have been judged by earlier ones, so members keep what they say.
    Unknown,
    /// The cloud is on other settings than the wanted ones, so no new member is.
    Never,
}

struct Context<'a> {
    job: &'a Job<'a>,
    members: &'a Objects,
    workload: Option<&'a Workload>,
    owner: Option<&'a MachinePool>,
    cluster: Key,
    up_to_date: UpToDate,
}

/// Brings every member in line with its instance and moves departures along. Returns whether all
/// members now say what the list says.
pub(super) async fn sync(
    session: &mut ProviderSession<'_, '_>,
    owner: Option<&MachinePool>,
    instances: &mut PoolInstances,
    up_to_date: UpToDate,
    history: &mut InstanceHistory,
) -> Result<bool, Error> {
    let PoolInstances { entries, members, workload, .. } = instances;
    let context = Context {
        job: session.job,
        members,
        workload: workload.as_deref().ok(),
        owner,
        cluster: session.cluster(),
        up_to_date,
    };
    let (context, started) = (&context, std::time::Instant::now());
    let mut steps = Vec::new();
    for (id, entry) in entries.iter_mut() {
        entry.described = history.described.get(id).copied();
        steps.push(async move {
            let in_time = started.elapsed() < TIME_FOR_WRITES;
            // Boxed, so that only the steps under way take up room.
            if in_time { Some(Box::pin(context.step(id, entry)).await) } else { None }
        });
    }
    let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(WRITES_AT_ONCE).collect().await;

    let mut all_written = true;
    for outcome in outcomes {
        match outcome {
            Some(Ok(recheck)) => {
                recheck.into_iter().for_each(|delay| session.job.report.wake_in(delay))
            }
            None | Some(Err(Error::Stale { .. })) => all_written = false,
            Some(Err(error)) => {
                all_written = false;
                session.note(error);
            }
        }
    }
    if !all_written {
        session.job.report.wake_in(Duration::from_secs(1));
    }
    history.described =
        entries.iter().filter_map(|(id, entry)| Some((id.clone(), entry.described?))).collect();
    let drained = entries.iter().filter(|(_, entry)| entry.drained && entry.machine.is_none());
    history.drained = drained.map(|(id, _)| id.clone()).collect();
    Ok(all_written)
}

impl Context<'_> {
    /// Returns when to look again, if no event will say.
    async fn step(&self, id: &InstanceId, entry: &mut Entry) -> Result<Option<Duration>, Error> {
        let Some(mut member) = entry.member.clone() else {
            let lasts =
                entry.instance.as_ref().is_some_and(|instance| instance.is_live() || instance.held);
            if lasts && !entry.provider_id().is_empty() && !entry.awaits_predecessor {
                // Its Node may have joined during this pass, and would cost a second write.
                entry.node =
                    self.workload.and_then(|it| it.node(self.job.pass, entry.provider_id()));
                let name = member_name(&self.job.object.name_any(), id);
                let mut member = DynamicObject::new(&name, &self.members.resource());
                (member.metadata.namespace, member.data) = (self.job.object.namespace(), json!({}));
                self.describe(id, entry, &mut member);
                match self.members.create(member).await {
                    // A namespace that is being deleted takes no new objects.
                    Err(error) if error.status() == Some(403) && self.job.is_deleting() => {
                        return self.depart(entry).await;
                    }
                    created => entry.member = Some(created?),
                }
            }
            return Ok(None);
        };
        let basis = self.basis(entry, &member);
        // One that is about to be let go would take its last status with it.
        let is_finished = entry.gone
            && entry.drained
            && entry.is_departing()
            && member.finalizers() == [FINALIZER];
        if entry.described != Some(basis) && !is_finished {
            member = self.members.update(&member, |it| self.describe(id, entry, it)).await?;
            (entry.member, entry.described) = (Some(member.clone()), Some(basis));
        }

        if entry.deletion_is_void {
            return Ok(Some(Duration::from_secs(1)));
        }
        if entry.is_departing() {
            return self.depart(entry).await;
        }
        entry.waits_for = entry
            .machine
            .as_deref()
            .filter(|_| entry.is_leaving() && !entry.is_deletion_requested())
            .map(|machine| Wait::for_machine(machine).message);
        if entry.is_unlisted_but_ready && entry.is_deletion_requested() {
            let_drain(self.members, &member, RemovalReason::Deleted).await?;
        }
        if entry.gone {
            dismiss_one(self.job, self.members, entry).await?;
        }
        Ok(None)
    }

    async fn depart(&self, entry: &mut Entry) -> Result<Option<Duration>, Error> {
        let mut departure = departure(self.job, &self.cluster, entry);
        if entry.gone {
            departure.provider_id = "";
        }
        let wait = departure.advance().await?;
        // The planner has yet to learn of a drain that has just ended.
        let news = (wait.is_none() && !entry.drained).then_some(Duration::ZERO);
        entry.drained = wait.is_none();
        entry.waits_for = wait.as_ref().map(|wait| wait.message.clone());
        if entry.drained && entry.gone {
            release(self.job, &self.cluster, self.members, entry).await?;
        }
        Ok(wait.and_then(|wait| wait.recheck).or(news))
    }

    /// A hash of all that [`Self::describe`] reads and that can change. A member is described
    /// again only when this does, which keeps a pass over a large pool short.
    fn basis(&self, entry: &Entry, member: &DynamicObject) -> u64 {
        let node = entry.node.as_ref().map(|node| (&node.metadata.name, node.kubelet_version()));
        let mut hasher = DefaultHasher::new();
        (
            (&member.metadata.uid, &member.metadata.resource_version),
            (entry.instance.as_ref().map(Message::encode_to_vec), entry.gone, node),
            (self.owner.map(|owner| &owner.metadata.name), &self.cluster),
            (self.up_to_date, self.workload.is_some()),
        )
            .hash(&mut hasher);
        hasher.finish()
    }

    /// Whether an instance has just come up, while its member has no Machine for an owner yet.
    fn is_up(&self, entry: &Entry, member: &DynamicObject) -> bool {
        self.job.engine.settings.mode == Mode::Standalone
            && contract::is_launching(member)
            && member.owner_references().iter().all(|it| it.controller != Some(true))
            && !entry.is_leaving()
            && entry.instance.as_ref().is_some_and(|it| it.state() == InstanceState::Running)
    }

    fn describe(&self, id: &InstanceId, entry: &Entry, member: &mut DynamicObject) {
        let pool = &*self.job.object;
        meta::add_finalizer(member, FINALIZER);
        meta::set_owner(member, meta::owner_reference(&self.job.served.cache.resource(), pool));
        self.job.engine.claim_for_shard(member);
        let labels = member.labels_mut();
        labels.insert(keys::MEMBER_OF_LABEL.to_owned(), keys::label_value(&pool.name_any()));
        labels.insert(keys::CLUSTER_NAME_LABEL.to_owned(), self.cluster.name.clone());
        if let Some(owner) = self.owner {
            labels.insert(keys::POOL_NAME_LABEL.to_owned(), keys::label_value(&owner.name_any()));
        }
        // Its Machine leaves this for the write that ends the launch.
        if let Some(machine) = entry.machine.as_deref().filter(|_| self.is_up(entry, member)) {
            let owner = meta::owner_reference(&self.job.engine.machines.resource(), machine);
            meta::set_owner(member, OwnerReference { controller: Some(true), ..owner });
        }
        member.data["spec"] = json!({"instanceID": id.as_str(), "providerID": entry.provider_id()});
        if entry.instance.is_none() && !entry.gone {
            return;
        }

        let (mut status, instance) = (Status::of(member, Role::Member), entry.instance.as_ref());
        describe_instance(&mut status, instance, self.job.now);
        if let Some(instance) = instance {
            status.take_reported(&instance.status);
            let said = status.member.up_to_date.filter(|_| self.up_to_date != UpToDate::AsListed);
            status.member.up_to_date =
                said.or(Some(!instance.outdated && self.up_to_date != UpToDate::Never));
            if instance.held {
                status.member.held_since.get_or_insert(self.job.now);
            }
        }
        if self.workload.is_some() {
            let node = entry.node.as_ref();
            status.member.node_ref = node.map(|node| NodeRef { name: node.name_any() });
            status.member.version = node.and_then(|node| node.kubelet_version()).map(Into::into);
        }

        let (cause, held) = (why_not_ready(instance), &mut status.common.conditions);
        let has_failed = instance.is_some_and(|instance| instance.state() == InstanceState::Failed);
        // A Node that cannot be seen may be serving, whatever the cloud calls its instance.
        if self.workload.is_some() || status.member.node_ref.is_none() {
            status.member.failure_message =
                cause.clone().filter(|_| has_failed).map(|it| it.message);
        }
        if let Some(NotReady { reason, message, is_failure: true }) = &cause
            && conditions::find(held, "Ready").is_none_or(|was| was.reason != *reason)
            && !entry.is_leaving()
        {
            self.job.warn(reason.as_str(), format!("Instance {id}: {message}"));
        }
        conditions::set(held, NotReady::condition(cause), None, self.job.now);
        status.write_to(member);
    }
}

/// Starts instances on the path out. All are marked as leaving before any may drain, so that no
/// drain counts on a Node that is about to follow it.
pub(super) async fn dismiss(
    session: &ProviderSession<'_, '_>,
    members: &Objects,
    entries: Vec<(&Entry, RemovalReason)>,
) -> Result<(), Error> {
    let job = session.job as &Job<'_>;
    if job.is_deleting() {
        // All are known to go, so no Machine need first say that it waits for its pool.
        let send_off = async |entry: &Entry, reason| {
            if let Some(member) = entry.member.as_deref().and_then(|it| members.peek(&Key::of(it)))
            {
                let_drain(members, &member, reason).await?;
            }
            dismiss_one(job, members, entry).await
        };
        return all(entries.iter().map(|(entry, reason)| send_off(entry, *reason)).collect()).await;
    }
    all(entries.iter().map(|(entry, _)| dismiss_one(job, members, entry)).collect()).await?;
    let current: Vec<_> = entries
        .iter()
        .filter_map(|(entry, reason)| {
            Some((members.peek(&Key::of(entry.member.as_deref()?))?, *reason))
        })
        .collect();
    all(current.iter().map(|(member, reason)| let_drain(members, member, *reason)).collect()).await
}

async fn let_drain(
    members: &Objects,
    member: &Arc<DynamicObject>,
    reason: RemovalReason,
) -> Result<(), Error> {
    let edit = |member: &mut DynamicObject| {
        if !contract::may_drain(member) {
            let mut status = Status::of(member, Role::Member);
            (status.member.may_drain, status.member.removal_reason) = (Some(true), Some(reason));
            status.write_to(member);
        }
    };
    members.update(member, edit).await.map(drop)
}

/// Makes every write, even if some fail.
pub(super) async fn all(writes: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

fn departure<'a>(job: &'a Job<'a>, cluster: &'a Key, entry: &'a Entry) -> Departure<'a> {
    let (object, machine) =
        (entry.member.as_ref().unwrap_or(&job.object), entry.machine.as_deref());
    Departure { job, cluster, object, machine, provider_id: entry.provider_id() }
}

async fn dismiss_one(job: &Job<'_>, members: &Objects, entry: &Entry) -> Result<(), Error> {
    match (&entry.machine, &entry.member) {
        (Some(machine), _) => job.engine.machines.delete(machine).await,
        (None, Some(member)) => members.delete(member).await,
        (None, None) => Ok(()),
    }
}

/// Lets every member go, once the cloud has nothing left of the pool.
pub(super) async fn release_all(
    session: &ProviderSession<'_, '_>,
    instances: &PoolInstances,
) -> Result<(), Error> {
    let cluster = session.cluster();
    let left = instances.entries.values().filter(|entry| !entry.gone);
    let releases: Vec<_> =
        left.map(|entry| release(session.job, &cluster, &instances.members, entry)).collect();
    all(releases).await
}

async fn release(
    job: &Job<'_>,
    cluster: &Key,
    members: &Objects,
    entry: &Entry,
) -> Result<(), Error> {
    if entry.node.is_some() {
        departure(job, cluster, entry).delete_node().await?;
    }
    if let Some(member) = &entry.member {
        members.update(member, |member| meta::remove_finalizer(member, FINALIZER)).await?;
    }
    Ok(())
}
