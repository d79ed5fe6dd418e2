//! Gathering what a call needs, and putting a pool's place on record before its first write.

use kube::ResourceExt;
use poolwright_engine::Reason;
use poolwright_engine::meta;
use poolwright_proto::{
    Capability, CheckClusterRequest, Cluster, Credentials, ListInstancesRequest, PlanPoolRequest,
    Pool, PoolSpec, Resolved,
};
use serde_json::Value;

use super::{
    CallKind, Pacer, ProviderSession, SessionState,
    cluster_access::{self, Keeper},
    fingerprint, publish,
};
use crate::{
    FINALIZER, NotReady,
    guards::identity as identity_guard,
    job::Job,
    not_ready::PassError,
    request::{self, Access, IdentityRef, Record},
};

const LARGEST_PLACE: usize = 4 << 10;

/// What an object and its Cluster ask for now.
#[derive(Clone)]
pub(crate) struct Inputs {
    /// Without bootstrap data.
    pub(crate) spec: PoolSpec,
    pub(crate) identity: Option<IdentityRef>,
    pub(crate) cluster: String,
}

impl Inputs {
    /// `config` is the object's spec, or its template's.
    pub(crate) async fn gather(job: &Job<'_>, config: &Value) -> Result<Self, NotReady> {
        let (cluster, catalog) = (job.cluster()?, &job.provider.catalog);
        let name = &cluster.key.name;
        cluster.require_ready(catalog)?;
        let objects = cluster.objects(job, catalog).await?;
        Ok(Self {
            spec: request::pool_spec(config, &objects),
            identity: request::identity_of(
                catalog,
                [&job.object].into_iter().chain(&objects).map(|object| &**object),
            ),
            cluster: name.clone(),
        })
    }

    /// The record that a new pool would get, but for its place.
    pub(crate) fn new_record(&self, job: &Job<'_>) -> Record {
        Record {
            installation: job.served.bridge.settings.installation.clone(),
            cluster: self.cluster.clone(),
            identity: self.identity.clone(),
            ..Record::default()
        }
    }
}

impl Job<'_> {
    pub(crate) async fn access(&self, identity: Option<&IdentityRef>) -> Result<Access, NotReady> {
        let system_namespace = &self.engine.settings.system_namespace;
        request::resolve_access(
            self,
            &self.provider.catalog,
            identity,
            self.namespace(),
            system_namespace,
        )
        .await
    }
}

/// Asks what a spec comes to, once for each spec.
#[derive(Default)]
pub(crate) struct Resolver {
    pacer: Pacer,
    last: Option<(String, Resolved)>,
}

impl Resolver {
    /// Also keeps the Secrets that the provider publishes.
    pub(crate) async fn resolve(
        &mut self,
        job: &mut Job<'_>,
        pool: Pool,
        credentials: Credentials,
        spec: PoolSpec,
    ) -> Result<Resolved, NotReady> {
        if !job.provider.catalog.offers(Capability::PlanPool) {
            return Ok(Resolved::default());
        }
        let request = PlanPoolRequest {
            pool: Some(pool),
            credentials: Some(credentials),
            spec: Some(spec),
            resolve_only: true,
        };
        let asked = fingerprint(job, &request);
        let resolved = match self.last.as_ref().filter(|(last, _)| *last == asked) {
            Some((_, resolved)) => resolved.clone(),
            None => {
                self.pacer.read(job, CallKind::Resolve, request).await?.resolved.unwrap_or_default()
            }
        };
        self.last = Some((asked, resolved.clone()));
        publish::secrets(job, &resolved.secrets).await?;
        Ok(resolved)
    }
}

impl<'a, 'j> ProviderSession<'a, 'j> {
    /// Stores the finalizer and the record, if they are not there yet. A pool that has a record
    /// needs no `inputs`.
    pub(crate) async fn open(
        job: &'a mut Job<'j>,
        state: &'a mut SessionState,
        inputs: &Result<Inputs, NotReady>,
    ) -> Result<Self, PassError> {
        let record = match Record::of(&job.object)? {
            Some(record) => record,
            None => Self::place(job, state, inputs.as_ref().map_err(Clone::clone)?).await?,
        };
        let installation = &job.served.bridge.settings.installation;
        if record.installation != *installation {
            let message = format!(
                "it was made by a core with --installation {}, and this one has {installation}; run core with the same",
                record.installation
            );
            return Err(NotReady::failed(Reason::OtherInstallation, message).into());
        }
        let mut session =
            Self { job, state, record, credentials: Credentials::default(), denial: None };
        if let Ok(Inputs { identity, .. }) = inputs
            && *identity != session.record.identity
            && let Err(not_ready) = session.change_identity(identity.clone()).await
        {
            session.note(not_ready);
        }
        let access = session.recorded_access().await?;
        session.store_record(|object| identity_guard::label(object, &access)).await?;
        identity_guard::hold(session.job, &access).await?;
        access.denial.iter().for_each(|denial| session.note(denial.clone()));
        (session.credentials, session.denial) = (access.credentials, access.denial);
        session.keep_cluster_access().await;
        Ok(session)
    }

    /// A namespace that has lost the identity gets no more of its tokens.
    async fn keep_cluster_access(&mut self) {
        if self.denial.is_some() {
            return;
        }
        let Pool { installation, namespace, cluster: name, place, .. } =
            self.record.pool(&self.job.object);
        let request = CheckClusterRequest {
            cluster: Some(Cluster { installation, namespace, name, place, objects: Vec::new() }),
            credentials: Some(self.credentials.clone()),
            access_only: true,
        };
        cluster_access::keep(self.job, &mut self.state.cluster_access, Keeper::Pool, &request)
            .await;
    }

    async fn recorded_access(&self) -> Result<Access, NotReady> {
        let (job, identity) = (&*self.job, self.record.identity.as_ref());
        // Anyone can write the annotation. Core copies it to the status only after it had access.
        let copy = job.report.status.cloud.record.as_ref();
        let was_allowed = copy.and_then(|copy| copy.identity.as_ref()) == identity;
        let (catalog, system) = (&job.provider.catalog, &job.engine.settings.system_namespace);
        request::resolve_access_in_use(job, catalog, identity, job.namespace(), system, was_allowed)
            .await
    }

    async fn place(
        job: &mut Job<'_>,
        state: &mut SessionState,
        inputs: &Inputs,
    ) -> Result<Record, NotReady> {
        let mut record = inputs.new_record(job);
        let credentials = job.access(record.identity.as_ref()).await?.credentials;
        let pool = record.pool(&job.object);
        record.place =
            state.resolver.resolve(job, pool, credentials, inputs.spec.clone()).await?.place;
        check_place(job, &record)?;
        record.incarnation = new_incarnation();
        Ok(record)
    }

    pub(super) async fn store_record(
        &mut self,
        also: impl FnOnce(&mut kube::api::DynamicObject),
    ) -> Result<(), PassError> {
        let record = &self.record;
        check_place(self.job, record)?;
        let edit = |object: &mut kube::api::DynamicObject| {
            meta::add_finalizer(object, FINALIZER);
            record.write_to(object);
            also(object);
        };
        self.job.edit(edit).await?;
        self.job.report.status.cloud.record = Some(record.clone());
        Ok(())
    }

    /// The cloud has lost the pool, and its successor must not be taken for a repeat of it.
    pub(crate) async fn reincarnate(&mut self) -> Result<(), PassError> {
        self.record.incarnation = new_incarnation();
        self.store_record(|_| ()).await
    }

    /// Checks the spec with the provider, which also refuses one that would move the pool.
    pub(crate) async fn resolve(&mut self, inputs: &Inputs) -> Result<Resolved, NotReady> {
        self.denial.clone().map_or(Ok(()), Err)?;
        if inputs.cluster != self.record.cluster {
            let message = format!(
                "it belongs to Cluster {}, and cannot move; make a new one",
                self.record.cluster
            );
            return Err(NotReady::failed(Reason::Immutable, message));
        }
        let pool = self.record.pool(&self.job.object);
        self.state
            .resolver
            .resolve(self.job, pool, self.credentials.clone(), inputs.spec.clone())
            .await
    }

    /// Another identity may lead to another account, where the pool would seem absent and be made
    /// again. So it is taken only if it finds the pool, or if there is no pool to lose.
    async fn change_identity(&mut self, wanted: Option<IdentityRef>) -> Result<(), NotReady> {
        let finds_it = self.is_found_as(wanted.as_ref(), CallKind::Identity).await?;
        let recorded = self.record.identity.clone();
        let never_made = !finds_it
            && self.job.report.status.cloud.applied.is_none()
            && ["providerID", "providerIDList"].iter().all(|id| self.job.config()[id].is_null())
            && match self.is_found_as(recorded.as_ref(), CallKind::Resolve).await {
                Ok(found) => !found && self.has_settled(),
                // An identity that does not work is the usual reason to name another.
                Err(not_ready)
                    if matches!(
                        not_ready.reason,
                        Reason::AccessDenied
                            | Reason::InvalidIdentity
                            | Reason::NamespaceNotAllowed
                    ) =>
                {
                    true
                }
                Err(not_ready) => return Err(not_ready),
            };
        if finds_it || never_made {
            self.record.identity = wanted;
            return Ok(());
        }
        let name = |identity: Option<IdentityRef>| {
            identity.map_or("the provider's own identity".to_owned(), |it| it.to_string())
        };
        let message = format!(
            "{} cannot see {}, so {} stays in use; name an identity in the same account",
            name(wanted),
            self.job.object.name_any(),
            name(recorded),
        );
        Err(NotReady::failed(Reason::Immutable, message))
    }

    async fn is_found_as(
        &mut self,
        identity: Option<&IdentityRef>,
        call_kind: CallKind,
    ) -> Result<bool, NotReady> {
        let credentials = Some(self.job.access(identity).await?.credentials);
        let request = ListInstancesRequest {
            pool: self.pool(),
            credentials,
            page_size: 1,
            ..Default::default()
        };
        match self.state.pacer.read(self.job, call_kind, request).await {
            Err(error) if error.code == tonic::Code::NotFound => Ok(false),
            answer => Ok(answer.map(|_| true)?),
        }
    }
}

fn check_place(job: &Job<'_>, record: &Record) -> Result<(), NotReady> {
    match record.place.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() {
        ..=LARGEST_PLACE => Ok(()),
        size => Err(job.provider.client.misbehaved(format!("a place of {size} bytes")).into()),
    }
}

fn new_incarnation() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}
