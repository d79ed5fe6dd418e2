//! MachineHealthChecks.

use super::plain::{Plain, infrastructure};
use super::*;

const CHECK: &str = "MachineHealthCheck";

/// A check called "check", for which a Node that is unreachable for two seconds is unhealthy.
fn check(cluster: &str, patch: Value) -> Result<Manifest> {
    let unreachable = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 2});
    let spec = json!({"clusterName": cluster, "selector": {}, "checks": {"unhealthyNodeConditions": [unreachable]}});
    Manifest::from(object(CHECK, "check", spec)).with(CHECK, json!({"spec": patch}))
}

async fn check_none_is_replaced(t: &Test, machines: &[Value]) -> Result<()> {
    holds("no Machine is replaced", t.polls(2), async || {
        let now = t.list("Machine", "").await?;
        Ok(names(&now) == names(machines) && !now.iter().any(Object::is_deleting))
    })
    .await
}

#[test]
fn in_a_partition_remediation_stops_above_its_threshold_and_resumes_below_it() -> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(4).await?;
        machines[..3].iter().try_for_each(|machine| set_health(t, machine, Health::Unreachable))?;
        t.wait_for("MachineSet", &set, "has one left", |set| {
            set.number("/status/readyReplicas") == 1
        })
        .await?;
        t.apply(check(
            t.namespace(),
            json!({"remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": "25%"}}}),
        )?)
        .await?;
        let message =
            wait_reason(t, CHECK, "check", "RemediationAllowed", "TooManyUnhealthy").await?;
        assert!(
            message.starts_with("3 of 4 Machines are not healthy") && message.contains("allows 1"),
            "{message}"
        );
        wait_reason(t, "Machine", machines[0].name(), "HealthCheckSucceeded", "UnhealthyNode")
            .await?;
        wait_event(t, "check", "RemediationRestricted").await?;
        check_none_is_replaced(t, &machines).await?;

        let hook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";
        t.annotate("Machine", machines[0].name(), hook, Some("")).await?;
        machines[1..3].iter().try_for_each(|machine| set_health(t, machine, Health::Ready))?;
        wait_reason(t, "Machine", machines[0].name(), "OwnerRemediated", "MachineDeleting").await?;
        t.annotate("Machine", machines[0].name(), hook, None).await?;
        t.wait_gone("Machine", machines[0].name()).await?;
        t.wait_running("MachineSet", &set, 4).await?;
        t.wait_for(CHECK, "check", "finds all healthy", |check| {
            check.number("/status/currentHealthy") == 4
        })
        .await?;
        assert_eq!(t.sandbox.kubelets().launched(&set).len(), 5);
        t.wait_quiet().await
    })
}

#[test]
fn a_pools_unhealthy_or_annotated_machines_are_replaced_and_an_exempt_one_is_not() -> Result<()> {
    shared(async |t| {
        let pool = t.named("pool");
        // Replacements may leave the zones uneven, and AWS would then replace one more.
        let still = json!({"spec": {"suspendProcesses": {"processes": {"azRebalance": true}}}});
        t.apply(t.cluster(Cloud::Aws)?).await?;
        t.apply(t.pool(Cloud::Aws, &pool, 3)?.with("AWSMachinePool", still)?).await?;
        let machines = t.wait_running("MachinePool", &pool, 3).await?;
        let [dead, asked, exempt] = &machines[..] else { bail!("not three") };
        t.annotate("Machine", asked.name(), "cluster.x-k8s.io/remediate-machine", Some("")).await?;
        t.annotate("Machine", exempt.name(), "cluster.x-k8s.io/skip-remediation", Some("")).await?;
        set_health(t, exempt, Health::Unreachable)?;
        set_health(t, dead, Health::Unreachable)?;
        t.apply(check(&t.cluster_name(Cloud::Aws), json!({}))?).await?;
        t.wait_gone("Machine", dead.name()).await?;

        set_health(t, exempt, Health::Ready)?;
        t.wait_gone("Machine", asked.name()).await?;
        assert!(names(&t.wait_running("MachinePool", &pool, 3).await?).contains(&exempt.name()));
        assert_eq!(t.sandbox.aws().history(&pool).len(), 5);
        Ok(())
    })
}

#[test]
fn nothing_is_remediated_while_the_workload_cluster_is_unreachable() -> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(1).await?;
        let mend = cut_off(t).await?;
        set_health(t, &machines[0], Health::Unreachable)?;
        t.apply(check(t.namespace(), json!({"checks": {"nodeStartupTimeoutSeconds": 0}}))?).await?;
        wait_reason(t, CHECK, "check", "RemediationAllowed", "ClusterUnreachable").await?;
        check_none_is_replaced(t, &machines).await?;
        mend().await?;
        t.wait_replaced("MachineSet", &set, &machines).await.map(drop)
    })
}

#[test]
fn a_node_of_a_new_cluster_is_repaired_though_it_failed_before_it_could_be_seen() -> Result<()> {
    shared(async |t| {
        let (plain, set) = (Plain::start(t).await?, t.named("set"));
        t.wait_condition("Cluster", t.namespace(), "RemoteConnectionProbe", "True").await?;
        let mend = cut_off(t).await?;
        t.apply(json!({
            "apiVersion": "poolwright.dev/v1alpha1",
            "kind": "DisruptionPolicy",
            "metadata": {"name": "policy"},
            "spec": {"clusterName": t.namespace(), "repairTimeout": "1s"},
        }))
        .await?;
        t.apply(plain.group("MachineSet", &set, 1)).await?;
        let has_joined = async || {
            let machines = t.list("Machine", "").await?;
            let has_id = machines.iter().any(|it| !it.text("/spec/providerID").is_empty());
            Ok(has_id && t.nodes().await?.len() == 1)
        };
        wait("its Node joins", has_joined).await?;
        let machines = t.list("Machine", "").await?;
        set_health(t, &machines[0], Health::Unreachable)?;
        t.wait_condition("Node", t.nodes().await?[0].name(), "Ready", "Unknown").await?;
        mend().await?;
        t.wait_replaced("MachineSet", &set, &machines).await.map(drop)
    })
}

#[test]
fn replacements_that_never_join_back_off_and_say_so() -> Result<()> {
    shared(async |t| {
        let (plain, set) = (Plain::start(t).await?, t.named("set"));
        let broken = json!({"spec": {"template": {"spec": {"broken": true}}}});
        t.apply(plain.group("MachineSet", &set, 1).with("PlainMachineTemplate", broken)?).await?;
        t.wait_says("MachineSet", &set, "WaitingForNode").await?;
        t.apply(check(t.namespace(), json!({"checks": {"nodeStartupTimeoutSeconds": 2}}))?).await?;
        let message = wait_reason(t, CHECK, "check", "BackingOff", "ReplacementsFailing").await?;
        let machines = t.list("Machine", "").await?;
        assert!(message.contains(machines[0].name()), "{message}");
        check_none_is_replaced(t, &machines).await?;

        t.delete(CHECK, "check").await?;
        let unjudged = |machine: &Value| machine.condition("HealthCheckSucceeded").is_null();
        t.wait_for("Machine", machines[0].name(), "has lost its verdict", unjudged).await?;
        assert!(t.sandbox.kubelets().launched(&set).len() <= 2);
        Ok(())
    })
}

#[test]
fn a_template_ref_gives_an_unhealthy_machine_a_request_until_it_is_well() -> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let (_, machines) = plain.running_set(1).await?;
        let (machine, name) = (&machines[0], machines[0].name());
        let spec = json!({"template": {"spec": {"retries": 3}}});
        let template = infrastructure("PlainRebootTemplate", "reboot", spec);
        let reference = json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "name": "reboot"});
        t.apply(check(t.namespace(), json!({"remediation": {"templateRef": reference}}))?).await?;
        wait_reason(t, CHECK, "check", "RemediationAllowed", "DoesNotExist").await?;

        t.apply(template).await?;
        set_health(t, machine, Health::Unreachable)?;
        wait_reason(t, "Machine", name, "ExternallyRemediated", "WaitingForRemediation").await?;
        let request = t.get("PlainReboot", name).await?;
        assert!(request["spec"]["retries"] == 3 && has_owner(&request, "Machine"), "{request}");

        set_health(t, machine, Health::Ready)?;
        t.wait_gone("PlainReboot", name).await?;
        let is_well = |it: &Value| it.is("Ready") && it.condition("ExternallyRemediated").is_null();
        assert!(!t.wait_for("Machine", name, "is well", is_well).await?.is_deleting());

        // By mistake, it names the template whose clone is the Machine's own infrastructure.
        let wrong = json!({"kind": "PlainMachineTemplate", "name": "nothing"});
        t.patch(CHECK, "check", json!({"spec": {"remediation": {"templateRef": wrong}}})).await?;
        wait_reason(t, CHECK, "check", "RemediationAllowed", "DoesNotExist").await?;
        t.wait_quiet().await?;
        assert!(!t.get("PlainMachine", name).await?.is_deleting());
        Ok(())
    })
}

#[test]
fn the_dead_machine_of_a_superseded_set_is_replaced_from_the_new_template() -> Result<()> {
    shared(async |t| {
        let (plain, name, kind) = (Plain::start(t).await?, t.named("md"), "MachineDeployment");
        t.apply(plain.group(kind, &name, 2)).await?;
        let old = t.wait_running(kind, &name, 2).await?;
        let freeze = json!({"from": "2000-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"});
        t.apply(json!({
            "apiVersion": "poolwright.dev/v1alpha1",
            "kind": "DisruptionPolicy",
            "metadata": {"name": "policy"},
            "spec": {"clusterName": t.namespace(), "repairTimeout": "1s", "freezes": [freeze]},
        }))
        .await?;
        t.wait_condition("DisruptionPolicy", "policy", "Open", "False").await?;
        t.patch(kind, &name, json!({"spec": {"template": {"spec": {"version": "v1.34.4"}}}}))
            .await?;
        wait_reason(t, kind, &name, "RollingOut", "WaitingForWindow").await?;

        set_health(t, &old[0], Health::Unreachable)?;
        t.wait_gone("Machine", old[0].name()).await?;
        let now = t.wait_running(kind, &name, 2).await?;
        let successor = now.iter().find(|it| it.name() != old[1].name()).context("no successor")?;
        assert_eq!(successor["spec"]["version"], "v1.34.4");
        assert_eq!(t.sandbox.kubelets().launched(&name).len(), 3);
        Ok(())
    })
}
