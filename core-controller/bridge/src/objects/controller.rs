//! What the controllers of a provider's objects have in common: the owner, pausing, and the status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::keys;
use poolwright_engine::{
    Cascade, Engine, Error, Key, Next, Pass, Reconciler, conditions::Finding, contract,
    deletion::Rules, meta,
};

use super::retain;
use crate::{
    FINALIZER, NotReady,
    guards::identity as identity_guard,
    job::{Job, Served},
    not_ready::PassError,
    polls::Seat,
    report::Report,
    request::{Access, ClusterView, Record},
    role::Role,
    status::Status,
};

/// The part of a controller that differs between pools, machines, templates and clusters.
pub(crate) trait KindController: Send + Sync + 'static {
    type Owner: Send;
    type Memory: Default + Send;
    const GAP: Duration = Duration::from_millis(20);

    /// The object that refers to this one.
    fn owner(engine: &Engine, pass: &Pass, object: &DynamicObject) -> Option<Owned<Self::Owner>>;

    /// Whether the cloud has been asked to delete it, which its status may not say yet.
    fn is_ending(_memory: &Self::Memory) -> bool {
        false
    }

    /// Does the work. Whatever it returns, the job's status is saved, and Ready says how it went.
    fn reconcile(
        job: &mut Job<'_>,
        owner: Option<Self::Owner>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<(), PassError>> + Send;
}

pub(crate) struct Owned<O> {
    pub(crate) by: O,
    pub(crate) cluster: String,
    pub(crate) paused: bool,
}

pub(crate) struct Controller<S>(pub(crate) Served, pub(crate) S);

impl<S: KindController> Reconciler for Controller<S> {
    type Object = DynamicObject;
    type Memory = (S::Memory, Option<Arc<Seat>>);
    const GAP: Duration = S::GAP;

    /// The status is never part of a backup, so an owner that it names had really owned this object.
    fn deletion_rules(&self, object: &DynamicObject) -> Rules {
        let owned_by = Status::of(object, self.0.origin.role).cloud.owner_uid;
        Rules {
            records_cascade: self.0.origin.role == Role::Pool,
            is_confirmed: object
                .owner_references()
                .iter()
                .any(|owner| owned_by.as_ref() == Some(&owner.uid)),
        }
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        object: Arc<DynamicObject>,
        (memory, seat): &mut Self::Memory,
    ) -> Result<Next, Error> {
        let _held_during_the_pass = seat.take();
        let Self(served @ Served { bridge, cache, origin }, _) = self;
        let engine = &bridge.engine;
        let owned = S::owner(engine, pass, &object);
        let cluster = owned
            .as_ref()
            .map(|owned| &owned.cluster)
            .or(object.labels().get(keys::CLUSTER_NAME_LABEL));
        let cluster = cluster.and_then(|name| {
            engine.clusters.view(pass, &Key::beside(&*object, name), ClusterView::of)
        });
        let paused = meta::is_paused(&*object)
            || owned.as_ref().is_some_and(|owned| owned.paused)
            || cluster.as_ref().is_some_and(|cluster| cluster.paused);

        let (mut report, now) = (Report::new(Status::of(&object, origin.role)), Timestamp::now());
        report.findings.push(Finding::paused(paused));
        if paused {
            return self.save(&object, report, now).await;
        }
        if Record::is_copied(&object) {
            let erase = |copy: &mut DynamicObject| {
                Record::erase(copy);
                identity_guard::label(copy, &Access::default());
                meta::remove_finalizer(copy, FINALIZER);
            };
            return cache.update(&object, erase).await.map(|_| Next::OnChange);
        }
        // Once the cloud is deleting it, nothing is left to orphan, and its Nodes still have to go.
        let is_ending = report.status.cloud.delete_requested.is_some() || S::is_ending(memory);
        if Cascade::of(&*object) == Cascade::Orphan && !is_ending {
            return engine.orphan(cache, &object).await;
        }
        if meta::is_deleting(&*object)
            && meta::has_finalizer(&*object, FINALIZER)
            && contract::is_retained(&object)
        {
            return retain::release(served, pass, &object).await;
        }
        let (object, mut report, outcome) = match bridge.registration(pass, origin) {
            None => return Ok(Next::OnChange),
            Some(Err(not_ready)) => (object, report, Err(not_ready.into())),
            Some(Ok(provider)) => {
                let mut job = Job { served, engine, pass, provider, object, cluster, report, now };
                let outcome = S::reconcile(&mut job, owned.map(|owned| owned.by), memory).await;
                (job.object, job.report, outcome)
            }
        };
        if meta::is_deleting(&*object) && !meta::has_finalizer(&*object, FINALIZER) {
            return Ok(Next::OnChange);
        }
        match outcome {
            Ok(()) => {}
            Err(PassError::Kubernetes(stale @ Error::Stale { .. })) => return Err(stale),
            Err(PassError::Kubernetes(error)) if error.retry_after().is_some() => {
                return Err(error);
            }
            Err(PassError::Kubernetes(error)) => report.note(error),
            Err(PassError::NotReady(not_ready)) => report.note(not_ready),
        }

        *seat = report.seat.take();
        let cause = report.not_ready.take();
        if let Some(NotReady { reason, message, is_failure: true }) = &cause
            && report.is_news("Ready", reason.as_str())
        {
            engine.warn(cache, &object, reason.as_str(), message.clone());
        }
        report.findings.insert(0, NotReady::condition(cause));
        report.status.common.observed_generation = object.metadata.generation;
        self.save(&object, report, now).await
    }
}

impl<S> Controller<S> {
    async fn save(
        &self,
        object: &Arc<DynamicObject>,
        report: Report,
        now: Timestamp,
    ) -> Result<Next, Error> {
        let (next, cache) = (report.next, &self.0.cache);
        let mut status = report.into_status(object.metadata.generation, now);
        let saved = cache.update_status(object, |object| status.write_to(object)).await;
        // A provider whose fields break its own schema must not keep ours from being saved.
        if saved.as_ref().is_err_and(|error| error.status() == Some(422)) {
            status.provider.clear();
            cache.update_status(object, |object| status.write_to(object)).await?;
        }
        saved.map(|_| next)
    }
}
