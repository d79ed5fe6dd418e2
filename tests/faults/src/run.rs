//! One pool or deployment, from its creation through edits to its deletion.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result};
use poolwright_sandbox::{Cloud, Manifest, Object, TOKEN_ANNOTATION, Workload, wait};
use poolwright_sim_kit::{Announcement, Effect, Shortage};
use serde_json::json;
use tokio::time::sleep;

use crate::check::{Allowance, Checker, Goal, Invariant, Verdict, Violation};
use crate::cluster::TestCluster;
use crate::tenant::Workers;
use crate::wire::Line;
use crate::{Accident, Bug, Fault, Image, Kind, Rig};

/// Enough for the two minutes for which the AWS provider doubts a creation whose reply it lost.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);

/// It is near enough for a drain to begin at once, and no run lasts as long.
const WARNING: Duration = Duration::from_mins(19);

/// What a user does, or a cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Applies the manifest, with this size.
    Create(usize),
    /// Sets the replicas.
    Scale(usize),
    /// Starts a rollout.
    Boot(Image),
    /// Fills the Nodes with a Deployment that has no budget, and whose Pods crash on
    /// [`Image::Crashing`]. The run must be at rest.
    RunWorkload,
    /// Applies a DisruptionPolicy that lets one node go at a time, with or without a freeze.
    SetPolicy {
        /// Whether it has a freeze that covers the run.
        is_frozen: bool,
    },
    /// Deletes the first Machine, if there is one.
    DeleteMachine,
    /// Has the cloud announce that it will soon retire the first instance, if there is one.
    Notice,
    /// Has [`Edit::Create`] ask for an instance type that is always short, with a fallback.
    RunShort,
    /// Gives a pool's bootstrap Secret new data.
    RotateToken,
    /// Lets no Pod be evicted unless more than so many run, until the deletion.
    SetBudget(usize),
    /// Does what nobody meant.
    Accident(Accident),
    /// Deletes the pool or deployment.
    Delete,
    /// Deletes the namespace. The run must be at rest.
    DeleteNamespace,
}

/// A Cluster with one pool or deployment. Once a run has failed, its steps do nothing.
pub struct Run<'r> {
    pub(crate) cluster: TestCluster<'r>,
    pub(crate) kind: Kind,
    pub(crate) goal: Goal,
    pub(crate) allowances: Vec<Allowance>,
    /// Makes what [`Edit::Create`] applies, from the run's name and size.
    pub(crate) manifest: fn(Kind, &str, usize) -> Result<Manifest>,
    /// The kind of that manifest's bootstrap configs.
    pub(crate) config_kind: &'static str,
    /// What [`Accident::LoseObjects`] has saved.
    pub(crate) backup: Manifest,
    /// What [`Edit::RunWorkload`] has started.
    pub(crate) workload: Option<Workload>,
    /// The providerIDs that [`Edit::Notice`] has picked.
    pub(crate) noticed: Vec<String>,
    pub(crate) namespace_deleted_at: Option<SystemTime>,
    /// How long it may take to settle.
    pub patience: Duration,
    /// With the state of the objects at that time.
    failure: Option<(Violation, String)>,
}

impl<'r> Run<'r> {
    /// Makes the Cluster, and waits until it is ready. `seed` decides which requests go wrong.
    pub async fn begin(rig: &'r Rig, kind: Kind, seed: u64) -> Result<Self> {
        let mut cluster = TestCluster::prepare(rig, seed).await?;
        let name = cluster.name().to_owned();
        cluster.note(&format!("{kind:?} in {name}"));
        cluster.create(kind.cluster(&name)?).await?;
        cluster.run_pods_on(Workers { kind, owner: kind.owner(), name });
        Ok(Self {
            cluster,
            kind,
            goal: Goal::Gone,
            allowances: vec![Allowance::at_rest(0)],
            manifest: |kind, run, size| kind.manifest(run, run, size),
            config_kind: "KubeadmConfig",
            backup: Manifest::default(),
            workload: None,
            noticed: Vec::new(),
            namespace_deleted_at: None,
            patience: PATIENCE,
            failure: None,
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.cluster.name()
    }

    /// Has the proxies play a bug from now on.
    pub fn plant(&self, bug: Bug) {
        self.cluster.line.plant(bug);
    }

    /// Puts these faults in force, and ends all others.
    pub fn suffer(&mut self, faults: &[Fault]) {
        self.cluster.note(&format!("faults {faults:?}"));
        self.cluster.line.set_faults(faults);
        let (sandbox, name) = (&self.cluster.rig.sandbox, self.name());
        sandbox.azure().lag_lists(name, faults.contains(&Fault::ListsLag));
        for cloud in [sandbox.aws().faults(), sandbox.azure().faults()] {
            cloud.clear(name);
            for fault in faults {
                if let Fault::CloudThrottles(times) = *fault {
                    let (action, resource, effect) = (String::new(), name.into(), Effect::Throttle);
                    cloud.add(poolwright_sim_kit::Fault {
                        action,
                        resource,
                        skip: 0,
                        times,
                        effect,
                    });
                }
            }
        }
    }

    /// Makes an edit, as soon as the API server takes it.
    pub async fn edit(&mut self, edit: Edit) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        self.cluster.note(&format!("{edit:?}"));
        self.goal = self.goal.after(edit);
        let allowance = self.allowances.last().map(|last| last.widened(edit));
        self.allowances.extend(allowance);
        let mut machine = None;
        wait(&format!("{} takes {edit:?}", self.name()), async || {
            self.send(edit, &mut machine).await.map(|()| true)
        })
        .await
    }

    /// `machine` keeps the choice of a victim, so that a second try deletes no second one.
    async fn send(&mut self, edit: Edit, machine: &mut Option<String>) -> Result<()> {
        let (scope, kind, name) = (&self.cluster.scope, self.kind, self.name());
        match edit {
            Edit::Create(size) => scope.apply((self.manifest)(kind, name, size)?).await,
            Edit::Scale(size) => scope.scale(kind.owner(), name, size).await,
            Edit::Boot(image) if kind.is_pool() => {
                scope.patch(kind.cloud().pool_kind(), name, kind.image_patch(image)).await
            }
            Edit::Boot(image) => {
                let templates = kind.templates(name, name, image)?;
                scope.apply(&templates).await?;
                let named = json!({"name": templates.objects()[0].name()});
                let mut spec = json!({"infrastructureRef": named, "version": kind.version(image)});
                // On Azure, a kubeadm template names a Secret that belongs to its machine template.
                if self.config_kind == "KubeadmConfig" {
                    spec["bootstrap"] = json!({"configRef": named});
                }
                scope.patch(kind.owner(), name, json!({"spec": {"template": {"spec": spec}}})).await
            }
            Edit::RunWorkload => {
                let image = kind.image_id(Image::Crashing);
                self.workload = Some(self.cluster.run_workload(self.goal.size(), image).await?);
                Ok(())
            }
            Edit::SetPolicy { is_frozen } => {
                let freeze =
                    json!({"from": "2020-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"});
                let freezes = Vec::from_iter(is_frozen.then_some(freeze));
                self.cluster.set_policy(json!({"maxDisrupted": 1, "freezes": freezes})).await
            }
            Edit::DeleteMachine => {
                if machine.is_none() {
                    *machine = scope.list("Machine", "").await?.first().map(|it| it.name().into());
                }
                let Some(machine) = machine else { return Ok(()) };
                scope.delete("Machine", machine).await
            }
            Edit::Notice => {
                let sandbox = &self.cluster.rig.sandbox;
                let hosts = sandbox.kubelets().running(name);
                let Some(id) = hosts.into_iter().next().map(|it| it.provider_id) else {
                    return Ok(());
                };
                let cloud = sandbox.operator(&id);
                cloud.announce(&id, Announcement::Retirement, WARNING).map_err(Error::msg)?;
                self.noticed.push(id);
                Ok(())
            }
            Edit::RunShort => {
                let (sandbox, scarce) = (&self.cluster.rig.sandbox, kind.scarce_type());
                let shortage = Shortage { instance_type: scarce.to_owned(), spot_only: false };
                let [aws, azure] = sandbox.operators();
                let cloud = if kind.cloud() == Cloud::Azure { azure } else { aws };
                self.manifest = |kind, run, size| {
                    kind.manifest(run, run, size)?.with(&kind.infrastructure(), kind.scarce_patch())
                };
                cloud.run_short(&shortage, true).map_err(Error::msg)
            }
            Edit::RotateToken => {
                let token = self.allowances.len().to_string();
                scope.annotate("KubeadmConfig", name, TOKEN_ANNOTATION, Some(&token)).await
            }
            Edit::SetBudget(min_available) => self.cluster.set_budget(min_available).await,
            Edit::Accident(accident) => self.cause(accident).await,
            Edit::Delete => {
                self.cluster.remove_budget().await?;
                self.cluster.remove_workload().await?;
                scope.delete(kind.owner(), name).await
            }
            Edit::DeleteNamespace => {
                self.cluster.remove_budget().await?;
                self.cluster.remove_workload().await?;
                scope.delete("Namespace", name).await?;
                self.namespace_deleted_at = Some(SystemTime::now());
                Ok(())
            }
        }
    }

    /// Waits until the run has come to its goal, and nothing has been written for a moment.
    pub async fn settle(&mut self) {
        self.settle_unless(Duration::from_millis(500), |_| false).await;
    }

    /// The same, and nothing is written while core polls the cloud three times.
    pub async fn rest(&mut self) {
        let between_polls = self.cluster.rig.sandbox.options().poll_interval * 3 / 4;
        self.settle_unless(3 * between_polls, |_| false).await;
    }

    pub(crate) async fn settle_unless(&mut self, quiet: Duration, stop: fn(&Line) -> bool) {
        let deadline = Instant::now() + self.patience;
        let mut last = (self.cluster.line.writes(), Instant::now());
        while self.failure.is_none() && !stop(&self.cluster.line) {
            sleep(Duration::from_millis(300)).await;
            if self.cluster.line.writes() != last.0 {
                last = (self.cluster.line.writes(), Instant::now());
            }
            // These only say when the checker's dearer look is worth taking.
            let is_late = Instant::now() > deadline;
            let is_busy = last.1.elapsed() < Duration::from_secs(1);
            if !is_late && (is_busy || !Checker(self).may_have_settled()) {
                continue;
            }
            match Checker(self).settled(quiet).await {
                Ok(()) => {
                    self.cluster.note("settled");
                    let at_rest = self.allowances.last().map(|it| it.settled(self.goal.size()));
                    return self.allowances.extend(at_rest);
                }
                Err(violation) if is_late || violation.invariant == Invariant::NothingLeaks => {
                    self.failure = Some(self.cluster.failure(violation).await);
                }
                Err(_) => last.1 = Instant::now(),
            }
        }
    }

    /// Whether it has settled each time that it should.
    pub fn is_well(&self) -> bool {
        self.failure.is_none()
    }

    /// Waits until the cloud has something of it.
    pub async fn wait_for_the_cloud(&self) -> Result<()> {
        let exists = async || Ok(!self.cluster.rig.sandbox.leftovers(self.name()).is_empty());
        wait("the cloud has something", exists).await
    }

    /// Waits until one of its instances has ended.
    pub async fn wait_for_an_ending(&self) -> Result<()> {
        let kubelets = self.cluster.rig.sandbox.kubelets();
        wait("an instance ends", async || Ok(!kubelets.endings(self.name()).is_empty())).await
    }

    /// Waits until a Pod runs on one of its instances.
    pub async fn wait_for_a_pod(&self) -> Result<()> {
        wait("a Pod runs", async || {
            let hosts = self.cluster.rig.sandbox.kubelets().running(self.name());
            Ok(hosts.iter().any(|host| self.cluster.tenancies.has(&host.provider_id)))
        })
        .await
    }

    /// Judges all that has happened. `launches` is how many instances it may have launched in all.
    pub async fn verdict(self, launches: Option<usize>) -> Result<Verdict> {
        let violations = Checker(&self).history(launches);
        self.cluster.verdict(violations, self.failure).await
    }
}
