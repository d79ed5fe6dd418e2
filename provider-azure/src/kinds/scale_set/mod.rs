//! AzureMachinePool: `observe` reads a scale set, `plan` decides, and `act` makes the writes.

mod act;
mod choices;
mod difference;
mod fallback;
mod folding;
mod found;
mod history;
mod image;
mod inherit;
mod instance_mix;
mod memory;
mod model;
mod observe;
mod plan;
mod refresh;
mod report;
mod resolve;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use poolwright_proto::{
    CreatePoolRequest, DeletePoolRequest, DeletePoolResponse, ListInstancesRequest,
    ListInstancesResponse, PlanPoolRequest, PlanPoolResponse, RefreshInstancesRequest,
    RefreshState, Resolved, UpdatePoolRequest, time,
};
use poolwright_provider_kit::{self as kit, Lifecycle, Result, SharedRead, async_trait};

pub use self::report::Status;
use self::{
    found::ScaleSet,
    memory::Memory,
    model::Model,
    observe::{Observed, owned},
    plan::{Plan, Then},
    refresh::Refreshes,
};
use super::resolver::Resolver;
use crate::{
    arm::{ReadKey, headroom::poll_after},
    call::{Call, Context, absent, busy},
    config::pool::Mode,
    place::Place,
    resources::vm::{Provisioning, Vm},
    tags::{self, Tags},
};

#[derive(Clone)]
pub struct ScaleSets {
    context: Arc<Context>,
    reads: Arc<SharedRead<ReadKey, Option<Observed>>>,
    memory: Arc<Memory<ReadKey>>,
    refreshes: Arc<Refreshes>,
}

impl ScaleSets {
    pub fn new(context: Arc<Context>) -> Self {
        let (reads, memory) = (SharedRead::new(4096).into(), Memory::new().into());
        Self { context, reads, memory, refreshes: Arc::default() }
    }

    /// Settles all that the spec leaves open, for this scale set or for a new one.
    async fn fit(&self, call: &Call, model: &mut Model, found: Option<&ScaleSet>) {
        let mut last_launch_failed = false;
        if let Some(set) = found {
            model.fit(set);
            // A VM that has failed tells of its own size, which may no longer be the model's.
            if !model.launch.fallback_sizes.is_empty() && !set.vms.iter().any(Vm::met_shortage) {
                let fault = self.fault_of(call, set).await;
                last_launch_failed = fault.map_or(set.fell_short(), |fault| fault.is_shortage());
            }
        }
        model.choose_size(found, last_launch_failed, self.context.recency());
        self.choose_image(call, model, found).await;
    }
}

#[async_trait]
impl Lifecycle for ScaleSets {
    async fn plan(&self, request: &PlanPoolRequest) -> Result<PlanPoolResponse> {
        let spec = request.spec.clone().unwrap_or_default();
        let (call, mut model, resolved) =
            self.resolve(&request.pool, &request.credentials, &spec).await?;
        let mut response = PlanPoolResponse::default();
        if !request.resolve_only {
            match call.arm.scale_set(&call.place.name).await?.map(ScaleSet::new) {
                Some(set) if set.tags.is_owned_by(&call.owner) => {
                    let set = self.with_vms(&call, set.clone()).await?.unwrap_or(set);
                    self.fit(&call, &mut model, Some(&set)).await;
                    model.role.fit(&call.arm, &set.tags, set.principal()).await?;
                    difference::check_in_place(&set, &model)?;
                    response.changes = difference::changes(&set, &model, spec.size_managed_outside);
                    response.exists = true;
                }
                Some(_) => model.role.check()?,
                None => model.check_as_new()?,
            }
        }
        if !request.resolve_only && !response.exists {
            self.fit(&call, &mut model, None).await;
        }
        response.resolved = Some(as_fitted(resolved, &model));
        Ok(response)
    }

    async fn create(&self, request: &CreatePoolRequest) -> Result<Resolved> {
        let (size, spec) = (request.size.unwrap_or(0), request.spec.clone().unwrap_or_default());
        let (call, mut model, resolved) =
            self.resolve(&request.pool, &request.credentials, &spec).await?;
        plan::check_size(size, &model.body)?;
        let Call { arm, place, owner } = &call;

        let (mut revision, mut before) = (None, Tags::default());
        let principal = match arm.scale_set(&place.name).await?.map(ScaleSet::new) {
            None => {
                self.fit(&call, &mut model, None).await;
                loop {
                    match self.make(&call, &model, size).await {
                        Ok(principal) => break principal,
                        Err(refusal) => model.fall_back(refusal, self.context.recency())?,
                    }
                }
            }
            Some(set) if set.provisioning() == Provisioning::Deleting => {
                return Err(busy(&what(place), "is being deleted"));
            }
            Some(set) if set.tags.is_owned_by(owner) => {
                revision = Some(set.reported_revision());
                // A role of another spec would not be the one that the set's tags record.
                let same_role = model.role.id() == set.tags.get(tags::ROLE);
                set.principal().filter(|_| same_role).map(str::to_owned)
            }
            Some(set) => {
                set.tags.ownership(owner).claim(&what(place), request.adopt)?;
                let set = self
                    .with_vms(&call, set)
                    .await?
                    .ok_or_else(|| busy(&what(place), "has just gone"))?;
                self.fit(&call, &mut model, Some(&set)).await;
                self.context
                    .roles
                    .prepare(arm, &mut model.role, &set.tags, set.principal())
                    .await?;
                let adoption = UpdatePoolRequest { spec: Some(spec), ..Default::default() };
                let plan = plan::update(&set, &adoption, Some(&model))?;
                before = set.tags.clone();
                self.carry_out(&call, &set, plan, Some(&model)).await?
            }
        };
        self.context.roles.settle(arm, &model.role, &before, principal.as_deref()).await?;
        let resolved = as_fitted(resolved, &model);
        Ok(Resolved { revision: revision.unwrap_or(resolved.revision), ..resolved })
    }

    async fn update(&self, request: &UpdatePoolRequest) -> Result<Option<Resolved>> {
        let (call, mut model, resolved) = self.open_update(request).await?;
        let Call { arm, place, owner } = &call;
        let read = || async {
            let set = arm.scale_set(&place.name).await?.map(ScaleSet::new);
            let set = set.filter(|set| set.tags.ownership(owner).may_use(request.adopt));
            let set = self.with_vms(&call, set.ok_or_else(|| absent(&what(place)))?).await?;
            set.ok_or_else(|| absent(&what(place)))
        };

        let mut set = read().await?;
        if set.provisioning() == Provisioning::Deleting {
            // Its VMs are going anyway.
            let removes = !request.remove_instance_ids.is_empty();
            return if removes {
                Ok(resolved)
            } else {
                Err(busy(&what(place), "is being deleted"))
            };
        }
        if let Some(model) = &mut model {
            self.fit(&call, model, Some(&set)).await;
            self.context.roles.prepare(arm, &mut model.role, &set.tags, set.principal()).await?;
        }
        let first = plan::update(&set, request, model.as_ref())?;
        let has_deleted = first.then == Then::LookAgain;
        if has_deleted {
            self.carry_out(&call, &set, Plan { then: Then::Done, ..first }, None).await?;
            set = read().await?;
        }
        let principal = loop {
            let mut plan = plan::update(&set, request, model.as_ref())?;
            plan.delete.retain(|_| !has_deleted);
            match (self.carry_out(&call, &set, plan, model.as_ref()).await, &mut model) {
                (Err(refusal), Some(model)) => model.fall_back(refusal, self.context.recency())?,
                (outcome, _) => break outcome?,
            }
        };
        let Some((model, resolved)) = model.zip(resolved) else { return Ok(None) };
        // Only now, so that nodes keep their role if Azure refuses the change.
        self.context.roles.settle(arm, &model.role, &set.tags, principal.as_deref()).await?;
        Ok(Some(as_fitted(resolved, &model)))
    }

    async fn refresh(&self, request: &RefreshInstancesRequest) -> Result<()> {
        let call = self.open(&request.pool, &request.credentials).await?;
        let what = what(&call.place);
        let set = owned(&call).await?.ok_or_else(|| absent(&what))?;
        if request.cancel {
            return self.cancel_refresh(&call, &set).await;
        }
        if set.provisioning() == Provisioning::Deleting {
            return Err(busy(&what, "is being deleted"));
        }
        let set = self.with_vms(&call, set).await?.ok_or_else(|| absent(&what))?;
        if request.instance_ids.is_empty() {
            return self.refresh_outdated(call, &set).await;
        }
        let plan = plan::refresh(&set, &request.instance_ids)?;
        self.carry_out(&call, &set, plan, None).await.map(drop)
    }

    async fn delete(&self, request: &DeletePoolRequest) -> Result<DeletePoolResponse> {
        let call = self.open(&request.pool, &request.credentials).await?;
        let Call { arm, place, owner } = &call;
        self.refreshes.forget(&call);
        let remaining = match owned(&call).await? {
            None if place.mode == Some(Mode::Uniform) => Vec::new(),
            None => self.context.attachments.sweep(arm, owner).await?,
            Some(set) => {
                self.end(&call, set).await?;
                vec![what(place)]
            }
        };
        Ok(kit::deletion_progress(remaining, poll_after(arm.reads_left(), 1)))
    }

    async fn list(&self, request: &ListInstancesRequest) -> Result<ListInstancesResponse> {
        let call = self.open(&request.pool, &request.credentials).await?;
        let observed =
            self.reads.get(key(&call), kit::max_age(request), || self.observe(&call)).await?;
        let Some(Observed { set, fault, reads_left }) = &*observed else {
            return Err(absent(&what(&call.place)));
        };

        let mut response = report::report(&call.place, set, fault.as_ref());
        if set.provisioning() != Provisioning::Deleting {
            self.context.roles.report(&call.arm, &set.tags, set.principal(), &mut response).await;
        }
        response.shortages = set.report_shortages(self.context.recency());
        (response.image, response.newer_images) =
            self.report_images(&call, set, kit::image_max_age(request)).await;
        response.refresh = self.refreshes.latest(&call, set);
        let is_refreshing =
            response.refresh.as_ref().is_some_and(|it| it.state() == RefreshState::Running);
        let pages = observe::pages(set);
        response.poll_after = (is_refreshing || report::is_moving(set))
            .then(|| time::to_duration(poll_after(*reads_left, pages)));
        Ok(response)
    }
}

/// What a spec has come to, now that its model has been fitted to the scale set.
fn as_fitted(resolved: Resolved, model: &Model) -> Resolved {
    let revision = model.choices.extend_revision(&model.revision());
    Resolved { revision, warnings: model.warnings(), ..resolved }
}

fn key(call: &Call) -> ReadKey {
    let Call { arm, place, owner } = call;
    arm.key(&format!("{} {} {owner}", arm.group().name, place.name))
}

fn what(place: &Place) -> String {
    format!("scale set {}", place.name)
}
