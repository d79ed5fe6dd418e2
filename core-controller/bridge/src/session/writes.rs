//! The writes that pools and machines share: create, send the spec, resize, refresh and delete.

use std::time::Duration;

use kube::ResourceExt;
use poolwright_api::keys;
use poolwright_engine::{Reason, contract, meta, removal};
use poolwright_proto::{
    Capability, CreatePoolRequest, DeletePoolRequest, Error, PlanPoolRequest, PoolSpec,
    RefreshInstancesRequest, ScaleIn, UpdatePoolRequest, time::from_duration,
};
use tokio::time::Instant;

use super::{CallKind, ProviderSession};
use crate::{NotReady, not_ready::PassError};

impl ProviderSession<'_, '_> {
    pub(crate) fn adopts(&self) -> bool {
        self.job.object.annotations().get(keys::ADOPT_ANNOTATION).is_some_and(|it| it == "true")
    }

    /// `later` is the spec that later calls will send, which for a machine has no bootstrap data.
    pub(crate) async fn create(
        &mut self,
        spec: PoolSpec,
        size: Option<i32>,
        later: &PoolSpec,
    ) -> Result<(), PassError> {
        let is_repeat = self.has_accepted(later);
        let request = CreatePoolRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            spec: Some(spec),
            size,
            adopt: self.adopts(),
            not_after: None,
        };
        let Some(response) = self.write(CallKind::Create, request).await? else { return Ok(()) };
        let resolved = response.resolved.unwrap_or_default();
        if self.record.place.is_empty() && !resolved.place.is_empty() {
            self.record.place = resolved.place.clone();
            self.store_record(|_| ()).await?;
        }
        if !is_repeat {
            self.job.tell(
                "Created",
                format!("Provider {} has started on it", self.job.provider.catalog.provider),
            );
        }
        self.accept(later, resolved, None);
        Ok(())
    }

    pub(crate) async fn send_spec(&mut self, spec: &PoolSpec, adopt: bool) -> Result<(), Error> {
        let mut applied = self.applied();
        let is_edit = !applied.settings.is_empty() && applied.settings != self.settings_of(spec);
        let is_first_try = !applied.digest.is_empty();
        if is_edit && is_first_try {
            self.state.change = self.explain(spec).await;
        }
        let request =
            UpdatePoolRequest { spec: Some(spec.clone()), adopt, ..self.update_request() };
        match self.write(CallKind::Spec, request).await {
            Ok(Some(response)) => {
                let generation = self.job.object.metadata.generation.unwrap_or_default();
                let unexplained = || {
                    format!(
                        "its spec (generation {generation}), version or bootstrap Secret changed"
                    )
                };
                let change = is_edit.then(|| self.state.change.take().unwrap_or_else(unexplained));
                if let Some(change) = &change {
                    self.job.tell("Updated", format!("New settings were applied: {change}"));
                }
                self.accept(spec, response.resolved.unwrap_or_default(), change);
                Ok(())
            }
            Ok(None) => Ok(()),
            Err(error) => {
                // Part of it may have been applied, so even the old spec has to be sent again.
                if !self.has_accepted(spec) {
                    applied.digest.clear();
                    self.state.applied = Some((applied, None));
                    self.report_applied();
                }
                Err(error)
            }
        }
    }

    /// What the provider says that `spec` changes. It is only for people, so a failure is no matter.
    async fn explain(&self, spec: &PoolSpec) -> Option<String> {
        self.job.provider.catalog.offers(Capability::PlanPool).then_some(())?;
        let request = PlanPoolRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            spec: Some(spec.clone()),
            resolve_only: false,
        };
        let mut changes = self.job.provider.client.call(request).await.ok()?.changes;
        changes.sort_by_key(|change| !change.replaces_instances);
        let descriptions: Vec<_> = changes.into_iter().map(|change| change.description).collect();
        (!descriptions.is_empty()).then(|| meta::truncate(descriptions.join("; "), 512))
    }

    fn update_request(&self) -> UpdatePoolRequest {
        UpdatePoolRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            scale_in: ScaleIn::CallerPicks.into(),
            ..Default::default()
        }
    }

    /// Sets the size and ends the named instances. False if the same was accepted a moment ago.
    pub(crate) async fn resize(
        &mut self,
        size: Option<i32>,
        remove: Vec<String>,
        spec: Option<&PoolSpec>,
    ) -> Result<bool, Error> {
        let request = UpdatePoolRequest {
            size,
            remove_instance_ids: remove,
            spec: spec.cloned(),
            ..self.update_request()
        };
        let response = self.write(CallKind::Size, request).await?;
        if let (Some(response), Some(spec)) = (&response, spec) {
            self.accept(spec, response.resolved.clone().unwrap_or_default(), None);
        }
        Ok(response.is_some())
    }

    pub(crate) async fn keep_held(&mut self, ids: Vec<String>) -> Result<bool, Error> {
        let request = UpdatePoolRequest { keep_held_instance_ids: ids, ..self.update_request() };
        Ok(self.write(CallKind::Hold, request).await?.is_some())
    }

    /// Replaces the named instances; with none, starts or cancels a refresh of all outdated ones.
    pub(crate) async fn refresh(
        &mut self,
        ids: Vec<String>,
        cancel: bool,
        spec: Option<&PoolSpec>,
        join_timeout: Option<std::time::Duration>,
    ) -> Result<bool, Error> {
        let call_kind = if ids.is_empty() { CallKind::Refresh } else { CallKind::Replace };
        let request = RefreshInstancesRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            instance_ids: ids,
            cancel,
            spec: spec.filter(|_| !cancel).cloned(),
            not_after: None,
            join_timeout: join_timeout.map(poolwright_proto::time::to_duration),
        };
        Ok(self.write(call_kind, request).await?.is_some())
    }

    /// Deletes the pool. It succeeds only once nothing is left and nothing can still appear.
    pub(crate) async fn delete(&mut self) -> Result<(), NotReady> {
        if self.state.node_due.is_some() {
            return Ok(());
        }
        let asked_at = Instant::now();
        let deleting = |message: &str| NotReady::waiting(Reason::Deleting, message);
        // A write that overlaps with the deletion could make something that nothing leads to.
        if !self.has_settled() {
            return Err(deleting("waiting in case an earlier write is still on its way"));
        }
        if let Some((due, message)) = self.state.deleting.clone().filter(|(due, _)| asked_at < *due)
        {
            self.job.report.wake_at(due);
            return Err(deleting(&message));
        }
        let request = DeletePoolRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            not_after: None,
        };
        let Some(response) = self.write(CallKind::Delete, request).await? else {
            let last = self.state.deleting.as_ref().map(|(_, message)| message.as_str());
            return Err(deleting(last.unwrap_or("the cloud is deleting it")));
        };
        self.job.report.status.cloud.delete_requested = Some(true);
        if response.remaining.is_empty() {
            return Ok(());
        }
        let pause = response.poll_after.as_ref().map_or(Duration::ZERO, from_duration);
        let due = asked_at + pause.min(self.job.engine.settings.poll_interval);
        let message = format!("the cloud still has: {}", response.remaining.join(", "));
        self.state.deleting = Some((due, message.clone()));
        Err(deleting(&message))
    }

    /// Holds a machine whose Node cannot be reached, since nothing would lead to that Node afterwards.
    pub(crate) fn await_node(&mut self, cause: String) -> Result<(), NotReady> {
        let (now, job) = (Instant::now(), &mut *self.job);
        let due = *self.state.node_due.get_or_insert(now + removal::NODE_DELETION_TIMEOUT);
        if now < due {
            job.report.wake_at(due);
            return Err(NotReady::waiting(Reason::Deleting, cause));
        }
        let provider_id = contract::provider_id(&job.object);
        job.engine.leave_node(&job.served.cache, &job.object, provider_id, &cause);
        Ok(())
    }

    /// Lets the object go, after [`ProviderSession::delete`] has succeeded.
    pub(crate) async fn finish(&mut self) -> Result<(), PassError> {
        self.job.tell("Deleted", "The cloud has nothing left of it");
        self.job.remove_finalizer().await
    }
}
