//! What upstream's core leaves out for a pool, and the bridge does.

use poolwright_aws_sim::REGION;

use super::*;
use crate::accidents::{check_untouched, delete_as, forget_identity};

const KIND: &str = "AWSMachinePool";
const DEPARTURE: &str = "poolwright.dev/departure";

/// Runs a test on a pool of `replicas`, once for each drainer.
fn with_pool(
    replicas: usize,
    body: impl AsyncFn(&Test, &str, Vec<Value>) -> Result<()>,
) -> Result<()> {
    [Drainer::Upstream, Drainer::Poolwright].into_iter().try_for_each(|drainer| {
        under_upstream(Options { azure: false, ..Options::default() }, async |t| {
            let name = t.named("pool");
            apply_cluster(t, Cloud::Aws, drainer).await?;
            t.apply(steady_pool(t, Cloud::Aws, &name, replicas)?).await?;
            let machines = t.wait_running(POOL, &name, replicas).await?;
            body(t, &name, machines).await.with_context(|| format!("{drainer:?} drains"))
        })
    })
}

fn instance_of(machine: &Value) -> &str {
    machine.text("/spec/providerID").rsplit('/').next().unwrap_or_default()
}

async fn wait_gone_with_its_node(t: &Test, machine: &Value) -> Result<()> {
    t.wait_gone("Machine", machine.name()).await?;
    t.wait_gone("Node", node_of(machine)).await
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_budget_holds_a_machine_until_the_templates_timeout_or_the_end_of_its_instance() -> Result<()> {
    with_pool(2, async |t, pool, machines| {
        t.allow_undrained();
        let [first, second] = &machines[..] else { bail!("not two Machines") };
        for machine in &machines {
            let on_it = json!({"kubernetes.io/hostname": node_of(machine)});
            t.workload_on(machine.name(), 1, 1, on_it).await?;
        }
        let is_draining =
            |machine: &Value| !machine["status"]["deletion"]["nodeDrainStartTime"].is_null();

        t.delete("Machine", first.name()).await?;
        t.wait_for("Machine", first.name(), "is draining", is_draining).await?;
        t.wait_says(KIND, pool, first.name()).await?;
        holds("the budget holds it", t.polls(2), async || {
            Ok(t.sandbox.kubelets().endings(pool).is_empty())
        })
        .await?;
        assert!(t.sandbox.aws().end_by_accident(instance_of(first)));
        wait_gone_with_its_node(t, first).await?;

        let timeout = json!({"deletion": {"nodeDrainTimeoutSeconds": 3}});
        t.patch(POOL, pool, json!({"spec": {"template": {"spec": timeout}}})).await?;
        t.wait_for("Machine", second.name(), "has the timeout", |machine| {
            machine["spec"]["deletion"]["nodeDrainTimeoutSeconds"] == 3
        })
        .await?;
        t.delete("Machine", second.name()).await?;
        wait_gone_with_its_node(t, second).await?;
        t.wait_running(POOL, pool, 2).await.map(drop)
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn unhealthy_vanished_and_deleted_machines_are_replaced_within_the_pools_budget() -> Result<()> {
    with_pool(3, async |t, pool, machines| {
        let unreachable = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 1});
        t.apply(json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "MachineHealthCheck",
            "metadata": {"name": "check"},
            "spec": {
                "clusterName": t.cluster_name(Cloud::Aws),
                "selector": {"matchLabels": {"cluster.x-k8s.io/pool-name": pool}},
                "checks": {"unhealthyNodeConditions": [unreachable]},
            },
        }))
        .await?;
        t.sandbox
            .kubelets()
            .set_health(machines[0].text("/spec/providerID"), Health::Unreachable)?;
        wait_gone_with_its_node(t, &machines[0]).await?;
        t.delete("MachineHealthCheck", "check").await?;

        assert!(t.sandbox.aws().end_by_accident(instance_of(&machines[1])));
        wait_gone_with_its_node(t, &machines[1]).await?;
        let machines = t.wait_running(POOL, pool, 3).await?;

        // With no successor that joins, deleting every Machine must take no node away.
        t.patch(KIND, pool, Cloud::Aws.image_patch(Image::Broken)).await?;
        t.wait_says(KIND, pool, "WaitingForJoin").await?;
        for machine in &machines {
            t.delete("Machine", machine.name()).await?;
            t.wait_for("Machine", machine.name(), "waits for its pool", |machine| {
                machine.annotation(DEPARTURE).starts_with("WaitingForPoolBudget")
            })
            .await?;
        }
        holds("the three still serve", t.polls(2), async || {
            let nodes = t.nodes().await?;
            Ok(nodes.iter().filter(|node| node["spec"]["unschedulable"] != true).count() == 3)
        })
        .await?;
        t.patch(KIND, pool, Cloud::Aws.image_patch(Image::Newer)).await?;
        t.wait_replaced(POOL, pool, &machines).await.map(drop)
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_machine_that_has_lost_its_infrastructure_object_is_still_drained() -> Result<()> {
    under_upstream(Options { azure: false, ..Options::default() }, async |t| {
        let name = t.named("md");
        apply_cluster(t, Cloud::Aws, Drainer::Upstream).await?;
        t.apply(deployment(t, Cloud::Aws, &name, 1)?).await?;
        let machine = t.wait_running(DEPLOYMENT, &name, 1).await?.remove(0);
        let mut web = t.workload("web", 1, 1).await?;

        let infrastructure = machine.text("/spec/infrastructureRef/name");
        t.annotate("AWSMachine", infrastructure, "cluster.x-k8s.io/paused", Some("")).await?;
        t.wait_condition("AWSMachine", infrastructure, "Paused", "True").await?;
        t.patch("AWSMachine", infrastructure, json!({"metadata": {"finalizers": null}})).await?;
        t.delete("AWSMachine", infrastructure).await?;
        t.delete("Machine", machine.name()).await?;
        t.wait_for("Machine", machine.name(), "names the budget", |machine| {
            machine.annotation(DEPARTURE).contains("web")
        })
        .await?;
        assert_eq!(web.serving(), 1);
        web.set_min_available(0).await?;
        wait_gone_with_its_node(t, &machine).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_size_managed_outside_is_copied_and_a_retained_pool_keeps_its_nodes() -> Result<()> {
    with_pool(1, async |t, pool, _| {
        t.annotate(POOL, pool, "cluster.x-k8s.io/replicas-managed-by", Some("autoscaler")).await?;
        t.patch(KIND, pool, json!({"spec": {"deletionPolicy": "Retain"}})).await?;
        t.wait_quiet().await?;
        let grow = json!({"AutoScalingGroupName": pool, "DesiredCapacity": 2});
        t.sandbox.aws().region(REGION).console("autoscaling:UpdateAutoScalingGroup", grow)?;
        t.wait_running(POOL, pool, 2).await?;
        let web = t.workload("web", 2, 0).await?;

        t.delete(POOL, pool).await?;
        t.wait_gone(POOL, pool).await?;
        wait("the Machines and members are gone", async || {
            let members = t.list("AWSMachinePoolMachine", "").await?;
            Ok(members.is_empty() && t.list("Machine", "").await?.is_empty())
        })
        .await?;
        t.wait_quiet().await?;
        assert_eq!((t.nodes().await?.len(), t.sandbox.kubelets().running(pool).len()), (2, 2));
        assert_eq!(web.disruptions(), 0);
        Ok(())
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn deleted_copies_and_orphaned_groups_leave_their_instances() -> Result<()> {
    with_pool(2, async |t, pool, _| {
        let name = t.named("md");
        t.apply(deployment(t, Cloud::Aws, &name, 1)?).await?;
        let mut copy = t.wait_running(DEPLOYMENT, &name, 1).await?.remove(0);
        forget_identity(&mut copy);
        copy["metadata"]["name"] = json!("copy");
        t.apply(copy).await?;
        t.delete("Machine", "copy").await?;
        t.wait_gone("Machine", "copy").await?;
        t.wait_quiet().await?;
        check_untouched(t, 3).await.context("a copy was deleted")?;

        for (kind, name) in [(POOL, pool), (DEPLOYMENT, &name)] {
            delete_as(t, kind, name, "orphan").await?;
            t.wait_gone(kind, name).await?;
        }
        t.wait_quiet().await?;
        check_untouched(t, 3).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_pool_counts_a_machine_that_changes_when_nothing_else_does() -> Result<()> {
    with_pool(1, async |t, pool, machines| {
        let wait_ready = async |count: i64| {
            let counts = |it: &Value| it["status"]["readyReplicas"] == count;
            t.wait_for(POOL, pool, &format!("counts {count} as ready"), counts).await.map(drop)
        };
        let gated = json!({"readinessGates": [{"conditionType": "Blessed"}]});
        t.patch(POOL, pool, json!({"spec": {"template": {"spec": gated}}})).await?;
        wait_ready(0).await?;
        t.wait_quiet().await?;

        let machine = t.get("Machine", machines[0].name()).await?;
        let mut conditions = machine.items("/status/conditions").to_vec();
        conditions.push(json!({
            "type": "Blessed",
            "status": "True",
            "reason": "Blessed",
            "message": "",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        }));
        t.patch_status("Machine", machine.name(), json!({"conditions": conditions})).await?;
        wait_ready(1).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_drain_follows_upstreams_rules_and_evicts_no_pod_in_a_loop() -> Result<()> {
    with_pool(1, async |t, _, machines| crate::drains::check_awkward_pods(t, &machines[0]).await)
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn repair_by_default_sits_out_a_partition_and_replaces_a_stopped_instance() -> Result<()> {
    under_upstream(Options { aws: false, ..Options::default() }, async |t| {
        apply_cluster(t, Cloud::Azure, Drainer::Upstream).await?;
        crate::repair::partition_and_stop(t).await
    })
}
