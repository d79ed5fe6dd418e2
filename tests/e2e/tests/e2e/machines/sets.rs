//! MachineSets.

use super::plain::{self, Plain};
use super::*;

const SET: &str = "MachineSet";

#[test]
fn a_set_on_a_plain_crd_clones_counts_passes_edits_on_and_leaves_nothing() -> Result<()> {
    shared(async |t| {
        let (plain, set) = (Plain::start(t).await?, t.named("set"));
        let metadata = json!({"labels": {"tier": "a"}, "annotations": {"note": "a"}});
        let template = json!({"metadata": metadata, "spec": {"minReadySeconds": 3}});
        let spec = json!({"spec": {"replicas": null, "template": template}});
        t.apply(plain.group(SET, &set, 0).with(SET, spec)?).await?;
        t.wait_running(SET, &set, 1).await?;
        let mark = t.sandbox.audit().mark();
        t.scale(SET, &set, 3).await?;
        let done = |set: &Value| set.number("/status/availableReplicas") == 3;
        t.wait_for(SET, &set, "has all available", done).await?;
        let mut writes = t.writes_since(mark)?;
        writes
            .retain(|write| write.verb != "create" && write.resource.starts_with("plainmachines"));
        assert!(writes.is_empty(), "clones are not complete from the start: {writes:?}");

        let old = t.get("cluster.x-k8s.io/v1beta1/MachineSet", &set).await?;
        assert!(
            ["MachinesCreated", "Resized", "MachinesReady"].iter().all(|type_| old.is(type_)),
            "{old}"
        );
        assert_eq!(old.number("/status/fullyLabeledReplicas"), 3);
        assert_eq!(
            old.text("/status/selector"),
            format!("{CLUSTER_LABEL}={},group={set}", t.namespace())
        );
        assert_eq!(old["spec"]["template"]["metadata"]["labels"][CLUSTER_LABEL], t.namespace());
        for kind in [SET, "PlainMachineTemplate", "KubeadmConfigTemplate"] {
            let object = t.get(kind, &set).await?;
            assert!(
                has_owner(&object, "Cluster") && object.label(CLUSTER_LABEL) == t.namespace(),
                "{object}"
            );
        }
        let machines = t.wait_running(SET, &set, 3).await?;
        let clone = t.get("PlainMachine", machines[0].name()).await?;
        assert_eq!(
            (clone.label("tier"), clone.annotation("note"), clone.number("/spec/cores")),
            ("a", "a", 2)
        );
        assert_eq!(clone.annotation("cluster.x-k8s.io/cloned-from-name"), set);

        let metadata = json!({"labels": {"tier": null}, "annotations": {"note": "b"}});
        t.patch(SET, &set, json!({"spec": {"template": {"metadata": metadata}}})).await?;
        for kind in ["Machine", "PlainMachine", "KubeadmConfig"] {
            let edited =
                |object: &Value| (object.label("tier"), object.annotation("note")) == ("", "b");
            t.wait_for(kind, machines[0].name(), "has the edit", edited).await?;
        }
        t.wait_quiet().await?;

        t.delete(SET, &set).await?;
        t.wait_gone(SET, &set).await?;
        for kind in ["Machine", "PlainMachine", "KubeadmConfig"] {
            assert_eq!(t.list(kind, "").await?.len(), 0, "{kind}");
        }
        assert_eq!((t.nodes().await?.len(), t.sandbox.kubelets().launched(&set).len()), (0, 3));
        Ok(())
    })
}

#[test]
fn a_set_names_what_keeps_it_from_making_machines_and_leaves_no_stray_clone() -> Result<()> {
    shared(async |t| {
        const DISABLED: &str = "cluster.x-k8s.io/disable-machine-create";
        let (plain, set) = (Plain::start(t).await?, t.named("set"));
        let wait_for = async |reason| wait_reason(t, SET, &set, "MachinesCreated", reason).await;
        let template = |name, cores| {
            plain::infrastructure(
                "PlainMachineTemplate",
                name,
                json!({"template": {"spec": {"cores": cores}}}),
            )
        };
        let refer_to = |kind, name| json!({"spec": {"template": {"spec": {"infrastructureRef": plain::reference(kind, name)}}}});

        t.apply(plain.group(SET, &set, 3).with(SET, refer_to("UnheardOfTemplate", "x"))?).await?;
        assert!(wait_for("KindNotInstalled").await?.contains("UnheardOfTemplate"));
        t.patch(SET, &set, refer_to("PlainMachineTemplate", "large")).await?;
        assert_eq!(wait_for("DoesNotExist").await?, "PlainMachineTemplate large does not exist");
        t.annotate(SET, &set, DISABLED, Some("")).await?;
        t.apply(template("large", 99)).await?;
        wait_for("CreationDisabled").await?;
        assert_eq!(t.list("Machine", "").await?.len(), 0);

        t.annotate(SET, &set, DISABLED, None).await?;
        let message = wait_for("InfrastructureTemplateCloningFailed").await?;
        assert!(
            message.contains("cannot create PlainMachine") && message.contains("spec.cores"),
            "{message}"
        );
        wait_event(t, &set, "ReconcileFailed").await?;
        holds("one Machine tries the template, and owns the only clone", t.polls(1), async || {
            let (machines, configs) =
                (t.list("Machine", "").await?, t.list("KubeadmConfig", "").await?);
            Ok(machines.len() == 1
                && names(&configs) == names(&machines)
                && has_owner(&configs[0], "Machine"))
        })
        .await?;

        t.patch(SET, &set, refer_to("PlainMachineTemplate", &set)).await?;
        let machines = t.wait_running(SET, &set, 3).await?;
        assert_eq!(names(&t.list("KubeadmConfig", "").await?), names(&machines));
        assert_eq!(t.sandbox.kubelets().launched(&set).len(), 3);
        Ok(())
    })
}

#[test]
fn a_deleted_machine_counts_until_it_has_gone_even_if_it_has_lost_its_owner() -> Result<()> {
    shared(async |t| {
        const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(1).await?;
        let name = machines[0].name();
        t.annotate("Machine", name, HOOK, Some("")).await?;
        t.delete("Machine", name).await?;
        t.wait_says("Machine", name, "WaitingForPreDrainHook").await?;
        t.patch("Machine", name, json!({"metadata": {"ownerReferences": null}})).await?;
        holds("it gets no successor", t.polls(2), async || {
            Ok(t.list("Machine", "").await?.len() == 1)
        })
        .await?;
        t.annotate("Machine", name, HOOK, None).await?;
        t.wait_replaced(SET, &set, &machines).await.map(drop)
    })
}

#[test]
fn matching_machines_are_adopted_when_they_appear_and_those_of_others_are_not() -> Result<()> {
    shared(async |t| {
        let (plain, set) = (Plain::start(t).await?, t.named("set"));
        let held =
            json!({"metadata": {"annotations": {"cluster.x-k8s.io/disable-machine-create": ""}}});
        t.apply(plain.group(SET, &set, 1).with(SET, held)?).await?;
        let set_object = t.wait_says(SET, &set, "CreationDisabled").await?;
        let other = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": t.namespace(), "controller": true,
            "uid": set_object["metadata"]["ownerReferences"][0]["uid"]});
        for (name, group, owners) in [
            ("taken", &*set, json!([other])),
            ("unlike", "x", json!([])),
            ("stray", &set, json!([])),
        ] {
            let name = t.named(name);
            let spec = json!({"clusterName": t.namespace(), "bootstrap": {"dataSecretName": ""}, "infrastructureRef": plain::reference("PlainMachine", &name)});
            let mut machine = object("Machine", &name, spec);
            machine["metadata"] =
                json!({"name": name, "labels": {"group": group}, "ownerReferences": owners});
            t.apply(json!([machine, plain::infrastructure("PlainMachine", &name, json!({}))]))
                .await?;
        }
        assert_eq!(names(&t.wait_running(SET, &set, 1).await?), [t.named("stray")]);

        t.sandbox
            .kubectl(&["delete", "machineset", &set, "--cascade=orphan", "-n", t.namespace()])
            .await?;
        let machines = t.list("Machine", "").await?;
        assert!(machines.len() == 3 && !machines.iter().any(Object::is_deleting));
        Ok(())
    })
}

#[test]
fn scale_down_takes_the_marked_then_the_unhealthy_and_no_more_however_health_flaps() -> Result<()> {
    shared(async |t| {
        const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";
        let plain = Plain::start(t).await?;
        let (set, machines) = plain.running_set(4).await?;
        let [kept, sick, marked, also_kept] = &machines[..] else { bail!("not four") };
        t.annotate("Machine", marked.name(), "cluster.x-k8s.io/delete-machine", Some("")).await?;
        t.annotate("Machine", marked.name(), HOOK, Some("")).await?;
        t.scale(SET, &set, 3).await?;
        t.wait_for("Machine", marked.name(), "is being deleted", Object::is_deleting).await?;

        set_health(t, sick, Health::NotReady)?;
        t.wait_says(SET, &set, &format!("Machine {} (and 1 more) is not ready", sick.name()))
            .await?;
        holds("only one is deleted", t.polls(1), async || {
            let machines = t.machines(SET, &set).await?;
            Ok(machines.len() == 4
                && machines.iter().filter(|machine| machine.is_deleting()).count() == 1)
        })
        .await?;

        t.scale(SET, &set, 2).await?;
        t.annotate("Machine", marked.name(), HOOK, None).await?;
        assert_eq!(names(&t.wait_running(SET, &set, 2).await?), [kept.name(), also_kept.name()]);
        wait_event(t, &set, "ScaledDown").await
    })
}

#[test]
fn a_pause_holds_everything_and_restored_objects_keep_their_instances() -> Result<()> {
    shared(async |t| {
        let (set, cluster) = (t.running_set(Cloud::Aws, 2).await?, t.cluster_name(Cloud::Aws));
        let machines = t.machines(SET, &set).await?;
        t.annotate(SET, &set, PAUSED, Some("")).await?;
        t.wait_condition(SET, &set, "Paused", "True").await?;
        t.scale(SET, &set, 1).await?;
        holds("none goes", t.polls(1), async || {
            Ok(!t.list("Machine", "").await?.iter().any(Object::is_deleting))
        })
        .await?;
        t.scale(SET, &set, 2).await?;
        t.patch("Cluster", &cluster, json!({"spec": {"paused": true}})).await?;
        t.annotate(SET, &set, PAUSED, None).await?;
        t.wait_quiet().await?;
        let writes = t.sandbox.cloud_writes(&set).len();

        let mut backup = Vec::new();
        for kind in ["AWSMachine", "KubeadmConfig", "Machine", SET] {
            backup.extend(t.list(kind, "").await?);
        }
        for object in &backup {
            let kind = object.text("/kind");
            assert!(object.is("Paused") || kind == "KubeadmConfig", "{object}");
            t.patch(
                kind,
                object.name(),
                json!({"metadata": {"finalizers": null, "ownerReferences": null}}),
            )
            .await?;
            t.delete(kind, object.name()).await?;
        }
        for object in backup.iter().rev() {
            let kept = &object["metadata"];
            let metadata = json!({"name": kept["name"], "labels": kept["labels"], "annotations": kept["annotations"]});
            t.apply(json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})).await?;
        }
        t.patch("Cluster", &cluster, json!({"spec": {"paused": false}})).await?;

        assert_eq!(names(&t.wait_running(SET, &set, 2).await?), names(&machines));
        t.wait_quiet().await?;
        assert_eq!(t.sandbox.cloud_writes(&set).len(), writes);
        Ok(())
    })
}

#[test]
fn retain_in_the_template_protects_the_machines_that_exist_already() -> Result<()> {
    shared(async |t| {
        let set = t.running_set(Cloud::Aws, 1).await?;
        let retain = json!({"spec": {"template": {"spec": {"deletionPolicy": "Retain"}}}});
        t.patch("AWSMachineTemplate", &set, retain).await?;
        let machine = t.machines("MachineSet", &set).await?.remove(0);
        t.wait_for("AWSMachine", machine.name(), "is retained", |clone| {
            clone["spec"]["deletionPolicy"] == "Retain"
        })
        .await?;
        t.delete("MachineSet", &set).await?;
        t.wait_gone("MachineSet", &set).await?;
        t.wait_gone("AWSMachine", machine.name()).await?;
        assert_eq!((t.sandbox.aws().instances(&set).len(), t.nodes().await?.len()), (1, 1));
        t.sandbox.aws().end_by_accident(machine.text("/spec/providerID"));
        t.delete("Node", node_of(&machine)).await
    })
}
