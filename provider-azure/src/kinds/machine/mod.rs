//! AzureMachine: one VM, with its interfaces and disks.

mod act;
mod fallback;
mod found;
mod model;
mod observe;
mod resolve;

use std::{sync::Arc, time::Duration};

use poolwright_proto::{
    Change, CreatePoolRequest, DeletePoolRequest, DeletePoolResponse, Image, InstanceState,
    ListInstancesRequest, ListInstancesResponse, PlanPoolRequest, PlanPoolResponse, Reason,
    Resolved, UpdatePoolRequest, time,
};
use poolwright_provider_kit::{self as kit, Error, Lifecycle, Result, async_trait};

pub use self::found::Status;
use self::{
    act::{complete, end, make},
    fallback::Shortages,
    found::Machine,
    model::{CHOSEN_VERSION, Model},
    observe::{Observed, Observer, owned},
};
use super::resolver::Resolver;
use crate::{
    arm::headroom::poll_after,
    call::{Call, Context, absent, busy},
    config::CONFIG,
    place::Place,
    resources::{
        image_reference::{floats, version_of},
        image_versions,
        vm::Vm,
    },
    tags,
};

pub struct Machines {
    context: Arc<Context>,
    observer: Observer,
    shortages: Shortages,
}

impl Machines {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, observer: Observer::new(), shortages: Shortages::default() }
    }

    /// The `image` and `newer_images` of a list.
    async fn report_images(
        &self,
        call: &Call,
        vm: &Vm,
        max_age: Duration,
    ) -> (Option<Image>, Vec<Image>) {
        let follows = floats(&vm.image) || vm.tags.get(CHOSEN_VERSION).is_some();
        let Some(version) = version_of(&vm.image).filter(|_| follows) else {
            return (image_versions::pinned(&vm.image), Vec::new());
        };
        let versions = match &call.place.site.location {
            Some(location) => {
                self.context.catalog.versions(&call.arm, location, &vm.image, max_age).await
            }
            None => None,
        };
        versions.unwrap_or_default().report(&vm.image, version)
    }
}

#[async_trait]
impl Lifecycle for Machines {
    async fn plan(&self, request: &PlanPoolRequest) -> Result<PlanPoolResponse> {
        let spec = request.spec.clone().unwrap_or_default();
        let (call, mut model, resolved) =
            self.resolve(&request.pool, &request.credentials, &spec).await?;
        let mut response = PlanPoolResponse::default();
        if !request.resolve_only {
            match call.arm.vm(&call.place.name).await?.map(Machine::new) {
                Some(machine) if machine.vm.tags.is_owned_by(&call.owner) => {
                    let (tags, principal) = (&machine.vm.tags, machine.principal.as_deref());
                    check_in_place(&machine, &model)?;
                    model.role.fit(&call.arm, tags, principal).await?;
                    response.exists = true;
                    if model.vm_tags_over(tags) != *tags {
                        let (field, description) =
                            (format!("{CONFIG}.additionalTags"), "the VM's tags change".to_owned());
                        response.changes.push(Change {
                            field,
                            description,
                            replaces_instances: false,
                        });
                    }
                }
                Some(_) => model.role.check()?,
                None => model.check_as_new()?,
            }
        }
        response.resolved = Some(Resolved { warnings: model.warnings(), ..resolved });
        Ok(response)
    }

    async fn create(&self, request: &CreatePoolRequest) -> Result<Resolved> {
        let spec = request.spec.clone().unwrap_or_default();
        let (call, mut model, resolved) =
            self.resolve(&request.pool, &request.credentials, &spec).await?;
        let Call { arm, place, owner } = &call;
        match arm.vm(&place.name).await?.map(Machine::new) {
            Some(machine) if !machine.vm.is_live() => {
                return Err(busy(&what(place), "is being deleted"));
            }
            Some(machine) => {
                machine.vm.tags.ownership(owner).claim(&what(place), request.adopt)?;
                if check_in_place(&machine, &model).is_ok() {
                    complete(&self.context, &call, &machine, &mut model).await?;
                }
            }
            None => make(&self.context, &self.shortages, &call, &model, request.adopt).await?,
        }
        Ok(Resolved { warnings: model.warnings(), ..resolved })
    }

    async fn update(&self, request: &UpdatePoolRequest) -> Result<Option<Resolved>> {
        let (call, mut model, resolved) = self.open_update(request).await?;
        let machine = call.arm.vm(&call.place.name).await?.map(Machine::new);
        let machine =
            machine.filter(|machine| machine.vm.tags.ownership(&call.owner).may_use(request.adopt));
        let machine = machine.ok_or_else(|| absent(&what(&call.place)))?;
        if machine.vm.is_live() {
            if let Some(model) = &mut model {
                check_in_place(&machine, model)?;
                complete(&self.context, &call, &machine, model).await?;
            }
            if request.remove_instance_ids.contains(&machine.vm.id) {
                end(&self.context, &call, &machine).await?;
            }
        }
        Ok(resolved.zip(model).map(|(it, model)| Resolved { warnings: model.warnings(), ..it }))
    }

    async fn delete(&self, request: &DeletePoolRequest) -> Result<DeletePoolResponse> {
        let call = self.open(&request.pool, &request.credentials).await?;
        let (is_going, pause) = self.observer.is_going(&call).await;
        if is_going {
            return Ok(kit::deletion_progress(vec![what(&call.place)], pause));
        }
        let remaining = match owned(&call).await? {
            Some(machine) => {
                end(&self.context, &call, &machine).await.map(|()| vec![what(&call.place)])?
            }
            None => self.context.attachments.sweep(&call.arm, &call.owner).await?,
        };
        Ok(kit::deletion_progress(remaining, pause.max(poll_after(call.arm.reads_left(), 1))))
    }

    async fn list(&self, request: &ListInstancesRequest) -> Result<ListInstancesResponse> {
        let call = self.open(&request.pool, &request.credentials).await?;
        let observed =
            self.observer.observe(&call, &self.context.attachments, kit::max_age(request)).await?;
        let Observed { machine, addresses, pause } =
            observed.ok_or_else(|| absent(&what(&call.place)))?;

        let mut response = machine.report(&call.place, addresses);
        let (vm, recency) = (&machine.vm, self.context.recency());
        self.shortages.note_vm(&call, vm, recency);
        response.shortages.extend(fallback::shortage(vm, recency));
        response.needs_spec |= fallback::awaits_resize(vm);
        for instance in &mut response.instances {
            instance.fallback = fallback::is_fallback(vm);
            if fallback::awaits_resize(vm) {
                (instance.state, instance.problem) = (InstanceState::Pending.into(), None);
            }
        }
        (response.image, response.newer_images) =
            self.report_images(&call, vm, kit::image_max_age(request)).await;
        if machine.vm.is_live() {
            let principal = machine.principal.as_deref();
            self.context.roles.report(&call.arm, &machine.vm.tags, principal, &mut response).await;
        }
        response.poll_after = machine.vm.is_moving().then(|| time::to_duration(pause));
        Ok(response)
    }
}

fn check_in_place(machine: &Machine, model: &Model) -> Result<()> {
    let tags = &machine.vm.tags;
    if !tags.is_owned_by(&model.launch.owner)
        || tags.get(tags::REVISION).is_none_or(|settings| settings == model.settings)
    {
        return Ok(());
    }
    let same_size = model.launch.sizes().any(|it| it.name.eq_ignore_ascii_case(&machine.vm.size));
    let message = "only a machine's additionalTags and fallback can change; undo the change, or replace the machine";
    Err(Error::because(Reason::Immutable, message).at(if same_size {
        CONFIG.to_owned()
    } else {
        format!("{CONFIG}.vmSize")
    }))
}

fn what(place: &Place) -> String {
    format!("VM {}", place.name)
}
