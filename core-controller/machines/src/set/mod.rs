//! The MachineSet controller: keeps a number of Machines, each with its own clones of two templates.

mod clones;
#[cfg(test)]
mod lagging_watch;
mod naming;
mod retention;
pub(crate) mod scaling;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, core::SelectorExt};
use poolwright_api::{Machine, MachineDeployment, MachineSet, keys};
use poolwright_engine::{
    Engine, Error, Index, Key, Next, Pass, Progress, Reason, Reconciler, meta, size, skew,
};

use self::{clones::Templates, status::WriteFailure};
use crate::{
    bulk,
    inheritance::TemplateFields,
    orphaning::OrphanEvidence,
    owner::{self, ClusterView},
    replicas,
    report::{self, Conditioned, Outcome},
    selector,
};

pub(crate) struct Controller(pub Engine);

/// All that a pass knows beyond the MachineSet itself.
struct Observed {
    cluster: Option<ClusterView>,
    /// Why the Cluster's Nodes cannot be seen.
    unreachable: Option<String>,
    templates: Templates,
    /// Its own, and those that it is about to adopt.
    machines: Vec<Arc<Machine>>,
    /// How many unhealthy Machines its deployment lets it replace at once.
    most_in_flight: Option<i32>,
    /// The size of its deployment, which may give it a larger one while Machines are being deleted.
    deployment_size: Option<i32>,
    /// Why its version may not be launched.
    skew: Option<String>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// The last `spec.replicas`, in case the field is taken away.
    last_size: Option<i32>,
    /// Names whose creation has not been seen to succeed. They are tried again before any other,
    /// so a request that is still on its way cannot make a Machine too many.
    names: Vec<String>,
    /// The pass left work undone that no change will wake it for.
    unfinished: bool,
    cache_gap: CacheGap,
    /// The set's generation when its Machines were last read from the API server.
    read_afresh_at: Option<i64>,
}

/// What the cache may not show of a set's Machines, from the least to the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum CacheGap {
    None,
    /// The set is new to us or was paused, as in a restore. The watch may have yet to bring some.
    #[default]
    Arrivals,
    /// Not all deletions were answered, and a deployment must not count on those Machines.
    Deletions,
}

impl Reconciler for Controller {
    type Object = MachineSet;
    type Memory = Memory;

    const GAP: Duration = Duration::from_millis(250);

    fn deletion_rules(&self, object: &MachineSet) -> poolwright_engine::deletion::Rules {
        report::Conditioned::deletion_rules(object)
    }

    async fn reconcile(
        &self,
        pass: &Pass,
        mut set: Arc<MachineSet>,
        memory: &mut Memory,
    ) -> Result<Next, Error> {
        let engine = &self.0;
        engine.sets.view(pass.urgent(), &Key::of(&*set), |set| set.metadata.generation);
        let cluster = ClusterView::get(engine, pass, &Key::beside(&*set, &set.spec.cluster_name));
        if owner::is_paused(&*set, cluster.as_ref()) {
            memory.cache_gap = memory.cache_gap.max(CacheGap::Arrivals);
            return report::pause(&engine.sets, &set).await;
        }
        let is_short = |size| self.machines(pass, &set).len() < replicas::to_size(size);
        match memory.cache_gap {
            CacheGap::None => {}
            CacheGap::Arrivals if !set.spec.replicas.is_none_or(is_short) => {}
            CacheGap::Arrivals | CacheGap::Deletions => self.read_afresh(&set, memory).await?,
        }
        memory.cache_gap = CacheGap::None;
        let seen = self.observe(pass, &set, cluster).await;
        if meta::is_deleting(&*set) {
            return self.delete(pass, &set, seen).await;
        }

        let failure = match self.act(pass, &mut set, &seen, memory).await {
            Err(WriteFailure { error: stale @ Error::Stale { .. }, .. }) => return Err(stale),
            outcome => outcome.err(),
        };
        let seen = Observed { machines: self.machines(pass, &set), ..seen };
        let outcome = Outcome::Acted(failure.as_ref().map(|failure| &failure.error));
        let refusal = failure.as_ref().and_then(WriteFailure::refusal);
        let describe =
            |set: &mut _| status::describe(set, &seen, outcome, refusal, Timestamp::now());
        engine.sets.update_status(&set, describe).await?;
        let next = if std::mem::take(&mut memory.unfinished) {
            Next::After(Self::GAP)
        } else {
            seen.templates.retry()
        };
        failure.map_or(Ok(next), |failure| Err(failure.error))
    }
}

impl Controller {
    async fn observe(
        &self,
        pass: &Pass,
        set: &MachineSet,
        cluster: Option<ClusterView>,
    ) -> Observed {
        let limit = |deployment: &MachineDeployment| {
            let limit = deployment.spec.remediation.max_in_flight.as_ref()?;
            let desired = replicas::to_size(deployment.spec.replicas?);
            Some(replicas::to_count(size::Amount::from(limit).rounded_up(desired)))
        };
        let deployment =
            owner::controller_name(set, "MachineDeployment").map(|it| Key::beside(set, it));
        let view = |part: fn(&MachineDeployment) -> Option<i32>| {
            self.0.deployments.view(pass, deployment.as_ref()?, part)?
        };
        let (most_in_flight, deployment_size) = (view(limit), view(|it| it.spec.replicas));
        let templates = Templates::find(&self.0, pass, set).await;
        let skew = self.skew(pass, set).await;
        Observed {
            skew,
            cluster,
            unreachable: owner::why_unreachable(
                &self.0,
                pass,
                &Key::beside(set, &set.spec.cluster_name),
            ),
            templates,
            machines: self.machines(pass, set),
            most_in_flight,
            deployment_size,
        }
    }

    async fn skew(&self, pass: &Pass, set: &MachineSet) -> Option<String> {
        let version = set.spec.template.spec.version.as_deref()?;
        let workload =
            self.0.workload(pass, &Key::beside(set, &set.spec.cluster_name)).await.ok()?;
        let has_run_it = set.status.as_ref().is_some_and(|status| {
            status.versions.iter().any(|it| it.version == version)
                || set.is("MachinesCreated")
                    && status.observed_generation == set.metadata.generation
        });
        skew::fault(Some(version), &workload.version.get(pass), has_run_it, set.annotations())
    }

    async fn read_afresh(&self, set: &MachineSet, memory: &mut Memory) -> Result<(), Error> {
        let key = Key::of(set);
        let name = keys::label_value(&key.name);
        self.0.machines.refresh_labelled(&key.namespace, keys::SET_NAME_LABEL, &name).await?;
        memory.read_afresh_at = set.metadata.generation;
        Ok(())
    }

    fn machines(&self, pass: &Pass, set: &MachineSet) -> Vec<Arc<Machine>> {
        let (engine, key) = (&self.0, Key::of(set));
        let mut machines = owner::dependents(&engine.machines, pass, set, keys::SET_NAME_LABEL);
        machines.retain(|machine| is_controlled(machine));

        let selector = selector::parse(&set.spec.selector);
        // A restore may strip the owners, and each Machine must go back to its own.
        let is_spoken_for = |machine: &Machine| {
            let labels = machine.labels();
            let other_set = labels.get(keys::SET_NAME_LABEL).filter(|name| **name != key.name);
            other_set.is_some_and(|name| {
                engine.sets.view(pass, &Key::beside(set, name), |_| ()).is_some()
            }) || labels.contains_key(keys::POOL_NAME_LABEL)
                || labels.contains_key(keys::CONTROL_PLANE_LABEL)
        };
        let cluster = Key::beside(set, &set.spec.cluster_name);
        let strays = engine.machines.list(pass, Index::Uncontrolled(cluster));
        machines.extend(strays.into_iter().filter(|machine| {
            selector.as_ref().is_some_and(|selector| {
                !selector.selects_all() && selector.matches(machine.labels())
            }) && !meta::is_deleting(&**machine)
                && !is_spoken_for(machine)
        }));
        machines
    }

    /// Those that lost their owner and were deleted before it took them back. Their instances still count.
    fn leaving_strays(&self, pass: &Pass, set: &MachineSet) -> Vec<Arc<Machine>> {
        let cluster = Key::beside(set, &set.spec.cluster_name);
        let name = keys::label_value(&set.name_any());
        let mut strays = self.0.machines.list(pass, Index::Uncontrolled(cluster));
        strays.retain(|machine| {
            meta::is_deleting(&**machine)
                && machine.labels().get(keys::SET_NAME_LABEL) == Some(&name)
        });
        strays
    }

    async fn act(
        &self,
        pass: &Pass,
        set: &mut Arc<MachineSet>,
        seen: &Observed,
        memory: &mut Memory,
    ) -> Result<(), WriteFailure> {
        let engine = &self.0;
        memory.last_size = set.spec.replicas.or(memory.last_size);
        let before = set.metadata.generation;
        *set = engine.sets.update(set, |set| complete(set, seen, memory.last_size)).await?;
        let template_fields = TemplateFields::new(&**set, keys::SET_NAME_LABEL, &set.spec.template);
        let updated = template_fields.update(engine, &seen.machines).await;
        // Another set may win a stray, and a completed selector may find more. Count them again.
        let adopting = seen
            .machines
            .iter()
            .any(|machine| !is_controlled(machine) && !meta::is_paused(&**machine));
        if adopting || set.metadata.generation != before {
            return Ok(updated?);
        }

        if !seen.templates.pass_retention_on(&seen.machines).await? {
            memory.unfinished = true;
            return Ok(updated?);
        }
        let plan_for = |machines: &[Arc<Machine>]| {
            let counted = [machines, &self.leaving_strays(pass, set)].concat();
            scaling::plan(set, &counted, seen.most_in_flight)
        };
        let mut plan = plan_for(&seen.machines);
        if !plan.excess.is_empty() && memory.read_afresh_at != set.metadata.generation {
            // The autoscaler marks a Machine and then lowers the size, and the watch of Machines
            // may be the slower of the two.
            self.read_afresh(set, memory).await?;
            plan = plan_for(&self.machines(pass, set));
        }
        memory.cache_gap = CacheGap::Deletions;
        bulk::delete_machines(engine, &engine.sets, set, "Remediated", &plan.unhealthy).await?;
        bulk::delete_machines(engine, &engine.sets, set, "ScaledDown", &plan.excess).await?;
        memory.cache_gap = CacheGap::None;
        if status::creation_obstacle(set, seen).is_none() {
            // While one Machine's clones are refused, another Machine would fare no better.
            seen.templates
                .supply(engine, pass, set, &template_fields, &self.machines(pass, set))
                .await?;
            let staying = seen.machines.iter().filter(|it| !meta::is_deleting(&***it)).count();
            let needed =
                seen.deployment_size.map(|size| replicas::to_size(size).saturating_sub(staying));
            let missing = plan.missing.min(needed.unwrap_or(usize::MAX));
            self.create(pass, set, &seen.templates, &template_fields, missing, memory).await?;
        }
        seen.templates.share(engine, set, seen.cluster.as_ref()).await?;
        seen.templates.relabel(&template_fields, &seen.machines).await?;
        Ok(updated?)
    }

    async fn create(
        &self,
        pass: &Pass,
        set: &MachineSet,
        templates: &Templates,
        template_fields: &TemplateFields<'_>,
        count: usize,
        memory: &mut Memory,
    ) -> Result<(), WriteFailure> {
        let engine = &self.0;
        let is_free = |name: &String| engine.machines.peek(&Key::beside(set, name)).is_none();
        memory.names.retain(is_free);
        let fresh = std::iter::repeat_with(|| naming::name(set, &naming::random(&mut rand::rng())));
        memory.names.extend(fresh.take(count.saturating_sub(memory.names.len())).filter(is_free));

        let names = Vec::from_iter(memory.names.iter().take(count).cloned());
        let mut refused = false;
        // A few at a time, so that none waits long for its clones, and has to write that it does.
        let batches = async {
            for batch in names.chunks(bulk::AT_ONCE) {
                let machines = batch.iter().map(|name| clones::machine(set, template_fields, name));
                let created = bulk::write(machines.map(|it| engine.machines.create(it))).await;
                // A refusal is final, and may be about the name.
                refused = created.as_ref().is_err_and(|error| error.status() == Some(422));
                created.map_err(|error| {
                    WriteFailure::creating(Reason::MachineCreationFailed, error)
                })?;
                let made = |name: &String| engine.machines.peek(&Key::beside(set, name));
                let made = Vec::from_iter(batch.iter().filter_map(made));
                templates.supply(engine, pass, set, template_fields, &made).await?;
            }
            Ok(())
        };
        let outcome = batches.await;
        memory.names.retain(|name| !refused && is_free(name));
        bulk::tell_created(engine, &engine.sets, set, names);
        outcome
    }

    async fn delete(
        &self,
        pass: &Pass,
        set: &Arc<MachineSet>,
        mut seen: Observed,
    ) -> Result<Next, Error> {
        let engine = &self.0;
        // A Machine that has lost its owner reference, as in a restore, is known by its labels.
        let selector = selector::parse(&set.spec.selector);
        seen.machines = owner::dependents(&engine.machines, pass, &**set, keys::SET_NAME_LABEL);
        seen.machines.retain(|machine| {
            is_controlled(machine)
                || (machine.spec.cluster_name == set.spec.cluster_name
                    && selector.as_ref().is_some_and(|it| it.matches(machine.labels())))
        });
        let mut evidence = OrphanEvidence::new(&**set);
        evidence.add(&engine.machines, &seen.machines).await?;
        if evidence.is_orphaning() {
            return engine.orphan(&engine.sets, set).await;
        }
        if !seen.templates.pass_retention_on(&seen.machines).await? {
            return Ok(Next::After(Self::GAP));
        }
        TemplateFields::new(&**set, keys::SET_NAME_LABEL, &set.spec.template)
            .update(engine, &seen.machines)
            .await?;
        let deleted =
            bulk::delete_machines(engine, &engine.sets, set, "Deleting", &seen.machines).await;
        if let Progress::Waiting(message) = replicas::awaited(&seen.machines) {
            let outcome = Outcome::Deleting(Reason::WaitingForMachineDeletion, &message);
            let describe =
                |set: &mut _| status::describe(set, &seen, outcome, None, Timestamp::now());
            engine.sets.update_status(set, describe).await?;
        } else {
            engine.sets.set_finalizer(set, keys::MACHINE_SET_FINALIZER, false).await?;
        }
        deleted.map(|()| Next::OnChange)
    }
}

fn is_controlled(machine: &Machine) -> bool {
    owner::controller_of(machine).is_some()
}

/// Fills in the parts of a set's metadata and spec that are ours to set.
fn complete(set: &mut MachineSet, seen: &Observed, last_size: Option<i32>) {
    meta::add_finalizer(set, keys::MACHINE_SET_FINALIZER);
    owner::join_cluster(set, &set.spec.cluster_name.clone(), seen.cluster.as_ref());
    let name = set.name_any();
    selector::complete(&mut set.spec.selector, &mut set.spec.template, keys::SET_NAME_LABEL, &name);
    if set.spec.replicas.is_none() {
        let staying =
            replicas::count(seen.machines.iter().filter(|machine| !meta::is_deleting(&***machine)));
        let is_new =
            staying == 0 && set.status.as_ref().is_none_or(|status| status.replicas.is_none());
        set.spec.replicas = Some(size::default(set, last_size.or((!is_new).then_some(staying))));
    }
}
