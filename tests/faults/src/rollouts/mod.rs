//! Bad and good changes, each on ten nodes whose workload fills them and has no disruption budget.

mod table;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use futures::{StreamExt, stream};
use poolwright_sandbox::{
    CRASH_ANNOTATION, Cloud, Manager, Object, Options, Sandbox, Scope, Workload, holds, wait,
    wait_some,
};
use serde_json::{Value, json};

pub use self::table::{Change, Way};
use self::table::{Settings, TEAM, TOLERATED, newer_image};
use crate::{Invariant, Verdict};

const NODES: usize = 10;
const AT_ONCE: usize = 10;

/// Each change on each of these ways.
pub fn all(ways: &[Way]) -> Vec<(Way, Change)> {
    let changes = Change::value_variants().iter();
    changes.flat_map(|change| ways.iter().map(|way| (*way, *change))).collect()
}

/// Plays the cases in one sandbox. With upstream's core manager, ours runs in infrastructure mode.
pub async fn play(cases: &[(Way, Change)], upstream_core: Option<Manager>) -> Result<Vec<Verdict>> {
    let options = Options {
        aws: true,
        azure: false,
        audit_bodies: false,
        // On a busy machine core would lose a shorter one.
        core_args: vec!["--lease-duration=300s".to_owned()],
        upstream_core,
        ..Options::default()
    };
    let sandbox = &Sandbox::start(options).await?;
    let verdicts = stream::iter(cases.iter().enumerate()).map(async |(number, &(way, change))| {
        let scope = sandbox.scope(&format!("change{number:03}"));
        let case = Case { sandbox, scope, way, change };
        let (mut violations, mut report) =
            (Vec::new(), format!("{change:?} on {way:?} in {}\n", case.name()));
        if let Err(error) = Box::pin(case.play()).await {
            violations.push(Invariant::WorkloadKept.broken(format!("{error:#}")));
            report += &sandbox.report(case.name()).await;
        }
        let undrained = sandbox.kubelets().check_drained(case.name()).err();
        violations.extend(undrained.map(|error| Invariant::Drained.broken(error.to_string())));
        // Its polls would slow the others, and so would its deletion.
        let _ = case.scope.patch("Cluster", case.name(), json!({"spec": {"paused": true}})).await;
        (
            number,
            Verdict { violations, report, drained: sandbox.kubelets().endings(case.name()).len() },
        )
    });
    let mut verdicts: Vec<_> =
        sandbox.guard(async { Ok(verdicts.buffer_unordered(AT_ONCE).collect().await) }).await?;
    verdicts.sort_by_key(|(number, _)| *number);
    Ok(verdicts.into_iter().map(|(_, verdict)| verdict).collect())
}

struct Case<'a> {
    sandbox: &'a Sandbox,
    scope: Scope,
    way: Way,
    change: Change,
}

impl Case<'_> {
    fn name(&self) -> &str {
        self.scope.namespace()
    }

    async fn play(&self) -> Result<()> {
        let (old, web) = self.prepare().await?;
        let (name, change, mut launched) = (self.name().to_owned(), self.change, 0);
        self.sandbox.kubelets().afflict(move |host| {
            (host.pool.contains(&name) && host.image == newer_image()).then(|| launched += 1)?;
            change.ailment(launched)
        });
        self.scope
            .apply(self.way.manifest(self.name(), NODES, "second", &change.settings())?)
            .await?;
        if change.is_bad() { self.halts(&web).await } else { self.completes(&old, &web).await }
    }

    async fn prepare(&self) -> Result<(Vec<Value>, Workload)> {
        let (scope, name) = (&self.scope, self.name());
        scope.create_namespace().await?;
        let mut cluster = Cloud::Aws.cluster(name)?;
        if self.sandbox.options().upstream_core.is_some() {
            let reference = scope.play_control_plane(name, true).await?;
            cluster = cluster.with("Cluster", json!({"spec": {"controlPlaneRef": reference}}))?;
        }
        scope.apply(cluster).await?;
        scope.apply(self.way.manifest(name, NODES, "first", &Settings::default())?).await?;
        let old = scope.wait_running(self.way.owner(), name, NODES).await?;

        // Only times differ from the defaults.
        let mut policy = match self.change.is_bad() {
            true => json!({"soak": "15s", "workloadTimeout": "20s"}),
            false => json!({"workloadTimeout": "60s"}),
        };
        policy["clusterName"] = json!(name);
        if self.change == Change::NeverJoins {
            policy["joinTimeout"] = json!("20s");
        }
        if self.change == Change::ThreeEditsAtOnce {
            // The sandbox's soak is shorter, and would cut the wait for the rest of a commit.
            policy["soak"] = json!("5s");
        }
        let symptom =
            json!({"type": "ReadonlyFilesystem", "status": "True", "timeoutSeconds": 600});
        let check = json!({"clusterName": name, "selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": name}}, "checks": {"unhealthyNodeConditions": [symptom]}});
        scope.apply(object("poolwright.dev/v1alpha1", "DisruptionPolicy", policy)).await?;
        scope.apply(object("cluster.x-k8s.io/v1beta2", "MachineHealthCheck", check)).await?;
        let web = scope.unprotected("web", NODES, web_pod("app:1")).await?;

        let mut other = scope.deployment("other", 3, json!({}));
        let template = &mut other["spec"]["template"];
        match self.change {
            Change::BesideCrashLoop => {
                template["metadata"]["annotations"] = json!({CRASH_ANNOTATION: ""});
                scope.apply(other).await?;
            }
            Change::BesideJobAndBarePod => {
                template["spec"]["restartPolicy"] = json!("Never");
                scope.apply(object("v1", "Pod", template["spec"].clone())).await?;
                scope
                    .apply(object(
                        "batch/v1",
                        "Job",
                        json!({"parallelism": 3, "template": template}),
                    ))
                    .await?;
            }
            _ => {}
        }
        Ok((old, web))
    }

    /// The halt's message. Upstream's core writes a deployment's status, so there it is in the Events.
    async fn halt(&self) -> Result<Option<String>> {
        let events = self.scope.events(self.name()).await?;
        let stalled = events.iter().find(|event| event["reason"] == "RolloutStalled");
        Ok(stalled.map(|event| event.text("/message").to_owned()))
    }

    async fn halts(&self, web: &Workload) -> Result<()> {
        let message = wait_some("the rollout halts", async || self.halt().await).await?;
        ensure!(message.contains(self.change.cause()), "it halted for another cause: {message}");
        if self.sandbox.options().upstream_core.is_none() {
            let owner = self
                .scope
                .wait_for(self.way.owner(), self.name(), "is Stalled", |it| it.is("Stalled"))
                .await?;
            ensure!(
                !owner.is("Ready") && owner.is("RollingOut"),
                "it looks healthy: {}",
                owner["status"]
            );
        }
        let kubelets = self.sandbox.kubelets();
        let mut most_lost = if self.change == Change::ThirdNodeBad { 3 } else { 0 };
        if self.way == Way::Refresh {
            // AWS has picked an old instance for each new one, and never takes a pick back.
            most_lost = kubelets.launched(self.name()).len() - NODES;
            wait("AWS holds no instance", async || {
                let history = self.sandbox.aws().history(self.name());
                Ok(history.iter().all(|it| it.life.dismissed.is_none() || it.life.ended.is_some())
                    && kubelets.running(self.name()).len() == NODES)
            })
            .await?;
        }
        wait("the workload is whole again", async || Ok(web.serving() == NODES)).await?;
        holds("it stays whole", Duration::from_secs(8), async || Ok(web.serving() == NODES))
            .await?;
        ensure!(web.lowest() >= NODES - 1, "the workload fell to {} Pods", web.lowest());

        let endings = kubelets.endings(self.name());
        let first = &kubelets.launched(self.name())[..NODES];
        let lost = endings
            .iter()
            .filter(|it| first.iter().any(|old| old.provider_id == it.host.provider_id))
            .count();
        ensure!(lost <= most_lost, "{lost} old nodes have gone");
        Ok(())
    }

    async fn completes(&self, old: &[Value], web: &Workload) -> Result<()> {
        let (scope, kubelets) = (&self.scope, self.sandbox.kubelets());
        let pods = if self.change == Change::DuringAppScaleIn { NODES / 2 } else { NODES };
        let is_app_changed =
            [Change::DuringAppRollout, Change::DuringAppScaleIn].contains(&self.change);
        if is_app_changed {
            wait("the first Pod has moved", async || Ok(web.disruptions() > 0)).await?;
            let image = if self.change == Change::DuringAppRollout { "app:2" } else { "app:1" };
            scope.apply(scope.deployment("web", pods, web_pod(image))).await?;
        }
        let halt = async {
            loop {
                if let Some(message) = self.halt().await? {
                    bail!("a good change was halted: {message}");
                }
                tokio::time::sleep(Duration::from_secs(3)).await;
            }
        };
        tokio::select! {
            replaced = scope.wait_replaced(self.way.owner(), self.name(), old) => drop(replaced?),
            failure = halt => return failure,
        }
        ensure!(self.halt().await?.is_none(), "it was halted on the way");
        wait("the workload is whole", async || Ok(web.serving() == pods)).await?;
        ensure!(
            is_app_changed || web.lowest() >= NODES - 1,
            "the workload fell to {} Pods",
            web.lowest()
        );
        let history = self.sandbox.aws().history(self.name());
        let launches = history.iter().filter(|it| !it.launched_while_rebalancing).count();
        ensure!(
            launches <= 2 * NODES,
            "{launches} launches of {}",
            kubelets.launched(self.name()).len()
        );
        Ok(())
    }
}

/// A Pod that fills a node.
fn web_pod(image: &str) -> Value {
    json!({"spec": {
        "nodeSelector": {TEAM: "web"},
        "tolerations": [{"key": TOLERATED, "operator": "Exists"}],
        "containers": [{"name": "app", "image": image, "resources": {"requests": {"memory": "5Gi"}}}],
    }})
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "other"}, "spec": spec})
}
