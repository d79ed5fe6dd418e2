//! The conversation with a provider about one pool, or one machine, which is a pool of one.

mod applied;
pub(crate) mod cluster_access;
mod inputs;
mod pacer;
mod publish;
mod snapshot;
mod status;
mod writes;

use std::time::{Duration, SystemTime};

use poolwright_proto::{self as proto, Error, time::to_timestamp};
use tokio::time::Instant;

use self::pacer::Call;
pub(crate) use self::{
    inputs::{Inputs, Resolver},
    pacer::{CallKind, Pacer},
    snapshot::CloudSnapshot,
    status::{describe_instance, describe_node, why_not_ready},
};
use crate::{
    NotReady,
    client::{Rpc, Write},
    digest::digest,
    job::Job,
    request::Record,
    status::Applied,
};

/// What is remembered of the conversation from pass to pass. Losing it costs only time.
#[derive(Default)]
pub(crate) struct SessionState {
    pacer: Pacer,
    resolver: Resolver,
    cluster_access: cluster_access::Attempts,
    watch: snapshot::Polling,
    /// Newer than the copy in the status, when that could not be saved.
    applied: Option<(Applied, Option<Instant>)>,
    /// What the provider said of the spec that is being sent.
    change: Option<String>,
    /// DeletePool has been sent.
    pub(crate) delete_requested: bool,
    /// When to call DeletePool again, and why.
    deleting: Option<(Instant, String)>,
    /// The cloud has nothing left, and its Node is waited for until then.
    node_due: Option<Instant>,
    /// Until then, one of our writes may still make something that a list does not show.
    unsettled_until: Option<Instant>,
}

/// A pool whose place is on record, so that it can be listed and written to.
pub(crate) struct ProviderSession<'a, 'j> {
    pub(crate) job: &'a mut Job<'j>,
    state: &'a mut SessionState,
    pub(crate) record: Record,
    credentials: proto::Credentials,
    /// Why the pool may no longer grow or take a new spec, though it is still drained and deleted.
    pub(crate) denial: Option<NotReady>,
}

impl ProviderSession<'_, '_> {
    fn pool(&self) -> Option<proto::Pool> {
        Some(self.record.pool(&self.job.object))
    }

    /// Notes why the object is not ready, and goes on.
    pub(crate) fn note(&mut self, not_ready: impl Into<NotReady>) {
        self.job.report.note(not_ready);
    }

    pub(crate) fn cluster(&self) -> poolwright_engine::Key {
        poolwright_engine::Key::new(self.job.namespace(), &self.record.cluster)
    }

    fn credentials(&self) -> Option<proto::Credentials> {
        Some(self.credentials.clone())
    }

    pub(crate) fn read_lag(&self) -> Duration {
        self.job.provider.catalog.read_lag
    }

    /// From then on, what a list lacks is absent: no write, ours or an earlier leader's, is still
    /// on its way or too new to show.
    fn settled_at(&self) -> Instant {
        let bridge = &self.job.served.bridge;
        let inherited = bridge.started + bridge.settings.write_window;
        self.state.unsettled_until.map_or(inherited, |ours| ours.max(inherited)) + self.read_lag()
    }

    fn has_settled(&mut self) -> bool {
        let settled_at = self.settled_at();
        let has_settled = Instant::now() >= settled_at;
        if !has_settled {
            self.job.report.wake_at(settled_at);
        }
        has_settled
    }

    /// Sends a write, unless the same one was just accepted and the cloud needs time: then `None`.
    async fn write<W: Write>(
        &mut self,
        call_kind: CallKind,
        mut request: W,
    ) -> Result<Option<W::Response>, Error> {
        if let (Some(denial), CallKind::Create | CallKind::Spec) = (&self.denial, call_kind) {
            return Err(Error::because(proto::Reason::AccessDenied, denial.message.clone()));
        }
        let fingerprint = fingerprint(self.job, &request);
        if let Err(wait) = self.state.pacer.admit(call_kind, &fingerprint, Instant::now()) {
            self.job.report.wake_at(wait.until);
            return wait.after.map_or(Ok(None), Err);
        }
        let window = self.job.served.bridge.settings.write_window;
        let not_after = Instant::now() + window;
        request.expire_at(to_timestamp(SystemTime::now() + window));

        // After the expiry is set, so that a write which is held up past this point comes too late.
        self.job.engine.settings.leadership.check().map_err(Error::unavailable)?;
        // Set before the call, since the pass may be abandoned in the middle of it.
        let before = self.state.unsettled_until;
        match call_kind {
            CallKind::Delete => self.state.delete_requested = true,
            _ => self.state.unsettled_until = Some(not_after),
        }
        self.state.watch.expire();
        let answer = self.job.provider.client.call(request).await;
        let (error, now) = (answer.as_ref().err(), Instant::now());
        if !error.is_some_and(pacer::is_unanswered) {
            self.state.unsettled_until = match (call_kind, error) {
                // A proxy may deliver a second copy, which would make a deleted pool again.
                (CallKind::Create, None) => Some(not_after.max(now)),
                (CallKind::Create, Some(_)) => before.max(Some(now)),
                _ => before,
            };
        }

        let call = Call { request: fingerprint, error, not_after: Some(not_after) };
        let again =
            self.state.pacer.record(call_kind, call, now, self.job.engine.settings.poll_interval);
        self.job.report.wake_at(if answer.is_ok() { now } else { again });
        answer.map(Some)
    }
}

/// A provider that was upgraded may take what it refused before.
fn fingerprint(job: &Job<'_>, request: &impl serde::Serialize) -> String {
    digest(&(request, &job.provider.catalog.version, &job.provider.client.endpoint))
}

impl Pacer {
    /// Runs a read, unless the same one failed a moment ago: then its error stands.
    async fn pace<T>(
        &mut self,
        job: &mut Job<'_>,
        call_kind: CallKind,
        fingerprint: String,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if let Err(pacer::Wait { until, after: Some(error) }) =
            self.admit(call_kind, &fingerprint, Instant::now())
        {
            job.report.wake_at(until);
            return Err(error);
        }
        let answer = read.await;
        let call = Call { request: fingerprint, error: answer.as_ref().err(), not_after: None };
        let again = self.record(call_kind, call, Instant::now(), job.engine.settings.poll_interval);
        if answer.is_err() {
            job.report.wake_at(again);
        }
        answer
    }

    pub(crate) async fn read<R: Rpc>(
        &mut self,
        job: &mut Job<'_>,
        call_kind: CallKind,
        request: R,
    ) -> Result<R::Response, Error> {
        let (provider, fingerprint) = (job.provider.clone(), fingerprint(job, &request));
        self.pace(job, call_kind, fingerprint, provider.client.call(request)).await
    }
}
