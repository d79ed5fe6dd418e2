//! Deleting a Machine.

use super::plain::{self, Plain};
use super::*;

const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";
const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";

async fn wait_step(t: &Test, machine: &Value, reason: &str) -> Result<String> {
    wait_reason(t, "Machine", machine.name(), "Deleting", reason).await
}

fn is_running(t: &Test, machine: &Value) -> bool {
    !t.sandbox.kubelets().running(machine.name()).is_empty()
}

/// A Pod that is bound to the Machine's Node.
fn pod(name: &str, machine: &Value) -> Value {
    let spec =
        json!({"nodeName": node_of(machine), "containers": [{"name": "app", "image": "app"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// A bound claim whose volume is attached to the Machine's Node. All three have this name.
fn attached_volume(t: &Test, name: &str, machine: &Value) -> Value {
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    json!([
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
            "accessModes": modes, "capacity": size, "csi": {"driver": "example.com", "volumeHandle": name},
            "claimRef": {"namespace": t.namespace(), "name": name},
        }},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": {
            "accessModes": modes, "resources": {"requests": size}, "volumeName": name,
        }},
        {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": {
            "attacher": "example.com", "nodeName": node_of(machine), "source": {"persistentVolumeName": name},
        }},
    ])
}

#[test]
fn deletion_goes_through_hooks_drain_and_volumes_before_the_instance_and_then_the_node()
-> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(1).await?;
        let (machine, data, logs) = (&machines[0], t.named("data"), t.named("logs"));
        t.apply(attached_volume(t, &data, machine)).await?;
        t.apply(attached_volume(t, &logs, machine)).await?;
        t.apply(pod("app", machine)).await?;
        let mut agent =
            json!({"metadata": {"labels": {"app": "agent"}}, "spec": pod("", machine)["spec"]});
        agent["spec"]["volumes"] =
            json!([{"name": "logs", "persistentVolumeClaim": {"claimName": logs}}]);
        let spec = json!({"selector": {"matchLabels": {"app": "agent"}}, "template": agent});
        t.apply(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})).await?;
        wait("both Pods exist", async || Ok(t.list("Pod", "").await?.len() == 2)).await?;

        t.patch(
            "Machine",
            machine.name(),
            json!({"metadata": {"annotations": {PRE_DRAIN: "", PRE_TERMINATE: ""}}}),
        )
        .await?;
        let mark = t.sandbox.audit().mark();
        t.scale("MachineSet", &set, 0).await?;
        assert!(wait_step(t, machine, "WaitingForPreDrainHook").await?.contains(PRE_DRAIN));
        assert_ne!(t.get("Node", node_of(machine)).await?["spec"]["unschedulable"], true);

        t.annotate("Machine", machine.name(), PRE_DRAIN, None).await?;
        let message = wait_step(t, machine, "WaitingForVolumeDetach").await?;
        assert!(message.contains(&data) && !message.contains(&logs), "{message}");
        let (node, pods) = (t.get("Node", node_of(machine)).await?, t.list("Pod", "").await?);
        assert_eq!(node["spec"]["unschedulable"], true);
        assert_eq!(
            node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"],
            ""
        );
        assert!(
            matches!(&pods[..], [pod] if has_owner(pod, "DaemonSet") && !pod.is_deleting()),
            "{pods:?}"
        );

        t.delete("VolumeAttachment", &data).await?;
        wait_step(t, machine, "WaitingForPreTerminateHook").await?;
        assert!(is_running(t, machine));
        t.annotate("Machine", machine.name(), PRE_TERMINATE, None).await?;
        t.wait_gone("Machine", machine.name()).await?;
        let deletes = t.writes_since(mark)?.into_iter().filter(|write| write.verb == "delete");
        assert_eq!(
            Vec::from_iter(deletes.map(|write| write.resource)),
            ["machines", "plainmachines", "kubeadmconfigs", "nodes"]
        );
        t.delete("VolumeAttachment", &logs).await
    })
}

#[test]
fn a_budget_holds_even_an_unreachable_node_until_a_timeout_or_an_annotation_says_otherwise()
-> Result<()> {
    shared(async |t| {
        t.allow_undrained();
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(2).await?;
        t.workload("web", 2, 2).await?;
        set_health(t, &machines[0], Health::Unreachable)?;
        t.delete("MachineSet", &set).await?;
        for machine in &machines {
            let holds_a_pod = format!("PodDisruptionBudget web holds Pod {}/web-", t.namespace());
            t.wait_says("Machine", machine.name(), &holds_a_pod).await?;
        }
        let mark = t.sandbox.audit().mark();
        holds("both stay", t.polls(2), async || {
            Ok(machines.iter().all(|machine| is_running(t, machine)))
        })
        .await?;
        let mut writes = t.writes_since(mark)?;
        writes.retain(|write| write.resource == "machines/status");
        assert!(writes.len() <= 2, "the message is not stable: {writes:?}");

        t.annotate(
            "Machine",
            machines[1].name(),
            "machine.cluster.x-k8s.io/exclude-node-draining",
            Some(""),
        )
        .await?;
        t.wait_gone("Machine", machines[1].name()).await?;
        assert!(is_running(t, &machines[0]));
        let deletion = json!({"nodeDrainTimeoutSeconds": 1});
        t.patch(
            "MachineSet",
            &set,
            json!({"spec": {"template": {"spec": {"deletion": deletion}}}}),
        )
        .await?;
        t.wait_gone("MachineSet", &set).await?;
        wait_event(t, machines[0].name(), "DeletionTimeout").await
    })
}

#[test]
fn evicted_pods_that_a_silent_node_never_removes_do_not_block_for_ever() -> Result<()> {
    shared(async |t| {
        t.allow_undrained();
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(1).await?;
        let mut pod = pod("app", &machines[0]);
        pod["spec"]["terminationGracePeriodSeconds"] = 2.into();
        t.apply(pod).await?;
        t.wait_condition("Pod", "app", "Ready", "True").await?;
        set_health(t, &machines[0], Health::Unreachable)?;
        t.annotate("Machine", machines[0].name(), PRE_TERMINATE, Some("")).await?;
        t.scale("MachineSet", &set, 0).await?;
        wait_step(t, &machines[0], "WaitingForPreTerminateHook").await?;
        assert!(t.get("Pod", "app").await?.is_deleting());
        t.annotate("Machine", machines[0].name(), PRE_TERMINATE, None).await
    })
}

#[test]
fn a_vanished_instance_fails_its_machine_which_is_replaced_and_needs_no_drain() -> Result<()> {
    shared(async |t| {
        let set = t.running_set(Cloud::Aws, 1).await?;
        let machine = t.machines("MachineSet", &set).await?.remove(0);
        t.workload("web", 1, 1).await?;
        // Repair may else replace it in the moment that it fails.
        let no_repair = "cluster.x-k8s.io/skip-remediation";
        t.annotate("Machine", machine.name(), no_repair, Some("")).await?;
        t.sandbox.aws().end_by_accident(machine.text("/spec/providerID"));
        t.wait_for("Machine", machine.name(), "has failed", |it| {
            it["status"]["phase"] == "Failed" && it.condition("Ready")["reason"] == "InstanceGone"
        })
        .await?;

        t.annotate("Machine", machine.name(), no_repair, None).await?;
        t.wait_gone("Machine", machine.name()).await?;
        assert_eq!(t.find("Node", node_of(&machine)).await?, None);
        t.wait_running("MachineSet", &set, 1).await?;
        assert_eq!(t.sandbox.aws().history(&set).len(), 2);
        Ok(())
    })
}

#[test]
fn an_unreachable_cluster_holds_a_deletion_until_it_answers_even_if_it_is_deleted_itself()
-> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(2).await?;
        t.annotate("Machine", machines[0].name(), "cluster.x-k8s.io/delete-machine", Some(""))
            .await?;
        let mend = cut_off(t).await?;
        t.scale("MachineSet", &set, 1).await?;
        assert!(wait_step(t, &machines[0], "DrainingNode").await?.contains(&t.named("kubeconfig")));
        holds("it stays", t.polls(1), async || Ok(is_running(t, &machines[0]))).await?;
        mend().await?;
        t.wait_running("MachineSet", &set, 1).await?;

        let mend = cut_off(t).await?;
        t.delete("Cluster", t.namespace()).await?;
        wait_step(t, &machines[1], "DrainingNode").await?;
        holds("it stays", t.polls(1), async || Ok(is_running(t, &machines[1]))).await?;
        mend().await?;
        t.wait_gone("Cluster", t.namespace()).await?;
        assert_eq!(t.nodes().await?, Vec::<Value>::new());
        t.check_clouds_empty()
    })
}

#[test]
fn a_machine_neither_takes_nor_deletes_the_node_of_another_namespaces_machine() -> Result<()> {
    shared(async |t| {
        let plain = Plain::start(t).await?;
        let machine = plain.running_set(1).await?.1.remove(0);
        let other = t.within(&t.named("other"));
        other.create_namespace().await?;
        let mut copy = plain::infrastructure(
            "PlainMachine",
            "copy",
            json!({"providerID": machine["spec"]["providerID"]}),
        );
        copy["status"] = json!({"ready": true});
        let spec = json!({"clusterName": "copy", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": plain::reference("PlainMachine", "copy")});
        other
            .apply(json!([
                object("Cluster", "copy", json!({"paused": false})),
                copy,
                object("Machine", "copy", spec)
            ]))
            .await?;
        other
            .wait_says(
                "Machine",
                "copy",
                &format!("belongs to Machine {}/{}", t.namespace(), machine.name()),
            )
            .await?;

        other.delete("Cluster", "copy").await?;
        other.wait_says("Machine", "copy", "cannot drain the Node").await?;
        other
            .annotate("Machine", "copy", "machine.cluster.x-k8s.io/exclude-node-draining", Some(""))
            .await?;
        other.wait_gone("Cluster", "copy").await?;
        let node = t.get("Node", node_of(&machine)).await?;
        assert_eq!(node.annotation("cluster.x-k8s.io/cluster-namespace"), t.namespace());
        assert_ne!(node["spec"]["unschedulable"], true);
        Ok(())
    })
}
