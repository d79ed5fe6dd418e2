//! Infrastructure machines: pools of one, whose instance is launched once and never again.

use std::sync::Arc;

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::Machine;
use poolwright_engine::contract::{provider_id, refers_to};
use poolwright_engine::{Engine, Key, Mode, Pass, Progress, Reason, contract, meta, skew};
use poolwright_proto::{Instance, PoolSpec};
use serde_json::json;

use crate::{
    FINALIZER, NotReady,
    job::Job,
    not_ready::{PassError, wait},
    objects::controller::{KindController, Owned},
    objects::departure::Departure,
    request::{self, Record},
    session::{
        CloudSnapshot, Inputs, ProviderSession, SessionState, describe_instance, why_not_ready,
    },
    status::Phase,
};

pub(crate) struct Machines;

impl KindController for Machines {
    type Owner = Arc<Machine>;
    type Memory = SessionState;

    fn owner(engine: &Engine, pass: &Pass, object: &DynamicObject) -> Option<Owned<Arc<Machine>>> {
        let machine = engine
            .machines
            .get(pass, &Key::beside(object, &meta::owner(object, "Machine")?.name))?;
        refers_to(&machine.spec.infrastructure_ref, object).then(|| Owned {
            cluster: machine.spec.cluster_name.clone(),
            paused: meta::is_paused(&*machine),
            by: machine,
        })
    }

    fn is_ending(state: &SessionState) -> bool {
        state.delete_requested
    }

    async fn reconcile(
        job: &mut Job<'_>,
        machine: Option<Arc<Machine>>,
        state: &mut SessionState,
    ) -> Result<(), PassError> {
        if job.is_deleting() {
            return delete(job, machine.as_deref(), state).await;
        }
        let machine = job.require_owner(machine, "Machine").await?;
        let inputs = Inputs::gather(job, job.config()).await.map(|mut inputs| {
            inputs.spec.kubernetes_version = request::kubernetes_version(&machine.spec);
            let zone = machine.spec.failure_domain.clone().filter(|zone| !zone.is_empty());
            inputs.spec.failure_domains = Vec::from_iter(zone);
            inputs
        });
        let mut session = ProviderSession::open(job, state, &inputs).await?;
        let cloud = session.look().await?;
        let spec = inputs.as_ref().map(|inputs| &inputs.spec);

        match (&cloud.listing, has_launched(session.job, &machine)) {
            (None, false) if meta::is_deleting(&*machine) => {
                return wait(Reason::Deleting, "its Machine is being deleted");
            }
            (None, false) => return launch(&mut session, &machine, inputs?).await,
            (None, true) if session.adopts() && session.applied() == Default::default() => {
                session.send_spec(spec.map_err(Clone::clone)?, true).await?;
            }
            (Some(listing), _)
                if !listing.instances.is_empty() && !meta::is_deleting(&*machine) =>
            {
                if let Ok(spec) = spec
                    && (!session.has_accepted(spec) || listing.needs_spec)
                    && let Err(error) = session.send_spec(spec, false).await
                {
                    session.note(error);
                }
            }
            _ => {}
        }
        observe(&mut session, &cloud).await
    }
}

/// Any one of these is enough, since a restore or a `kubectl replace` can lose each of them.
fn has_launched(job: &Job<'_>, machine: &Machine) -> bool {
    !provider_id(&job.object).is_empty()
        || job.report.status.has_been_ready()
        || machine.spec.provider_id.as_ref().is_some_and(|id| !id.is_empty())
}

async fn launch(
    session: &mut ProviderSession<'_, '_>,
    machine: &Machine,
    inputs: Inputs,
) -> Result<(), PassError> {
    if let Some(fault) = version_fault(session, machine).await {
        return Err(NotReady::failed(Reason::VersionSkew, fault).into());
    }
    // A repeat is safest once the provider can see what the first call launched.
    if !session.may_lag() {
        session.resolve(&inputs).await?;
        let namespace = session.job.namespace();
        let bootstrap = request::bootstrap(session.job, namespace, &machine.spec).await?;
        let spec = PoolSpec { bootstrap, ..inputs.spec.clone() };
        session.create(spec, Some(1), &inputs.spec).await?;
    }
    // A cloud that shows the instance at once saves a status that would only say "launching".
    let cloud = session.look().await?;
    if cloud.listing.as_ref().is_some_and(|listing| !listing.instances.is_empty()) {
        return observe(session, &cloud).await;
    }
    session.look_again_soon();
    wait(Reason::InstancePending, "its instance is being launched")
}

/// Why a worker of a set may not be launched at its version. Upstream's core checks that only against
/// a control plane object that declares one, and ours checks it before it makes the Machine.
async fn version_fault(session: &ProviderSession<'_, '_>, machine: &Machine) -> Option<String> {
    let Job { engine, pass, .. } = *session.job;
    let owner = meta::owner(machine, "MachineSet")
        .filter(|_| engine.settings.mode == Mode::Infrastructure)?;
    let set = engine.sets.get(pass, &Key::beside(machine, &owner.name))?;
    let workload = engine.workload(pass, &session.cluster()).await.ok()?;
    let has_run_it = set.status.as_ref().is_some_and(|status| status.ready_replicas > Some(0));
    skew::fault(
        machine.spec.version.as_deref(),
        &workload.version.get(pass),
        has_run_it,
        set.annotations(),
    )
}

/// Puts what the cloud has into the object.
async fn observe(
    session: &mut ProviderSession<'_, '_>,
    cloud: &CloudSnapshot,
) -> Result<(), PassError> {
    let instances = cloud.listing.as_ref().map_or(&[][..], |listing| &listing.instances);
    if instances.iter().filter(|instance| instance.is_live()).count() > 1 {
        let client = &session.job.provider.client;
        return Err(client.misbehaved("a machine has several instances".to_owned()).into());
    }
    let instance: Option<&Instance> = instances.iter().max_by_key(|instance| instance.is_live());
    if let Some(listing) = &cloud.listing {
        session.report_listing(listing);
        let reported =
            listing.status.iter().chain(instance.and_then(|instance| instance.status.as_ref()));
        session.job.report.status.take_reported(reported);
    }

    let known = !provider_id(&session.job.object).is_empty();
    match instance {
        Some(instance) => keep_provider_id(session.job, instance).await?,
        None if !(known && cloud.surely_empty) => {
            session.look_again_soon();
            return match session.job.report.status.instance.instance_state {
                // Until the absence is sure, what was last seen stands.
                Some(Phase::Running) => Ok(()),
                Some(Phase::Gone) => why_not_ready(None).map_or(Ok(()), |gone| Err(gone.into())),
                _ => wait(Reason::InstancePending, "the cloud does not show its instance yet"),
            };
        }
        None => {}
    }
    describe_instance(&mut session.job.report.status, instance, session.job.now);
    why_not_ready(instance).map_or(Ok(()), |not_ready| Err(not_ready.into()))
}

async fn keep_provider_id(job: &mut Job<'_>, instance: &Instance) -> Result<(), PassError> {
    if provider_id(&job.object).is_empty() && !instance.provider_id.is_empty() {
        job.edit(|object| object.data["spec"]["providerID"] = json!(instance.provider_id)).await?;
    }
    Ok(())
}

/// Whether a Machine may have let its instance go just before the providerID reached it.
fn lacked_provider_id(machine: &Machine) -> bool {
    let drain_began =
        machine.status.as_ref().and_then(|it| it.deletion.node_drain_start_time.as_ref());
    machine.spec.provider_id.is_none() && drain_began.is_none()
}

async fn delete(
    job: &mut Job<'_>,
    machine: Option<&Machine>,
    state: &mut SessionState,
) -> Result<(), PassError> {
    let record = Record::of(&job.object)?.filter(|_| meta::has_finalizer(&*job.object, FINALIZER));
    let Some(record) = record else {
        return job.remove_finalizer().await;
    };
    let (cluster, object) = (&Key::new(job.namespace(), record.cluster), &job.object.clone());
    let mut departure =
        Departure { job, cluster, object, machine, provider_id: provider_id(object) };
    // Anyone can write a providerID, so the Node of another Machine is left to that one.
    let is_anothers = departure.is_claimed().await;
    if contract::is_instance_gone(object) || is_anothers {
        departure.provider_id = "";
    }
    let mut wait = departure.advance().await?;

    let no_inputs = Err(NotReady::waiting(Reason::Deleting, "it is being deleted"));
    let mut session = ProviderSession::open(job, state, &no_inputs).await?;
    let is_unknown = is_anothers || provider_id(&session.job.object).is_empty();
    if wait.is_none() && (is_unknown || machine.is_some_and(lacked_provider_id)) {
        // Its Machine knew of no Node, but one may have joined while we were not looking.
        let listing = session.look().await?.listing;
        if let Some(instance) =
            listing.iter().flat_map(|listing| &listing.instances).find(|it| it.is_live())
        {
            keep_provider_id(session.job, instance).await?;
            let (job, provider_id) = (&*session.job, &*instance.provider_id);
            wait = Departure { job, cluster, object, machine: None, provider_id }.advance().await?;
        }
    }
    if let Some(wait) = wait {
        session.note(NotReady::waiting(Reason::Deleting, wait.message));
        wait.recheck.into_iter().for_each(|delay| session.job.report.wake_in(delay));
        // If the instance goes meanwhile, the drain need not be waited for.
        let cloud = session.look().await?;
        return observe(&mut session, &cloud).await;
    }
    session.delete().await?;
    let (job, provider_id) = (&*session.job, provider_id(&session.job.object));
    let departure = Departure { job, cluster, object, machine, provider_id };
    if let Progress::Waiting(cause) = departure.delete_node().await? {
        session.await_node(cause)?;
    }
    session.finish().await
}
