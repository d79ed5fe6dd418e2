//! Backups, applied as the manual says and as they come.

use super::*;
use crate::reader::{Reader, blocks};

/// In the order in which `kubectl get` prints them.
const KINDS: [&str; 11] = [
    "AWSCluster",
    "AWSMachinePoolMachine",
    "AWSMachinePool",
    "AWSMachine",
    "AWSMachineTemplate",
    "Cluster",
    "KubeadmConfig",
    "MachineDeployment",
    "MachinePool",
    "Machine",
    "MachineSet",
];

async fn set_paused(t: &Test, paused: bool) -> Result<()> {
    t.patch("Cluster", &t.cluster_name(Cloud::Aws), json!({"spec": {"paused": paused}})).await?;
    t.wait_quiet().await
}

async fn all_objects(t: &Test) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for kind in KINDS {
        objects.extend(t.list(kind, "").await?);
    }
    Ok(objects)
}

/// As when the management cluster is lost. The Cluster must be paused.
async fn lose_all_objects(t: &Test) -> Result<()> {
    let mut objects = all_objects(t).await?;
    objects.sort_by_key(|object| object["kind"] == "Cluster");
    for object in &objects {
        let loose = json!({"metadata": {"finalizers": null, "ownerReferences": null}});
        t.patch(object.text("/kind"), object.name(), loose).await?;
    }
    for object in &objects {
        t.delete(object.text("/kind"), object.name()).await?;
        t.wait_gone(object.text("/kind"), object.name()).await?;
    }
    Ok(())
}

#[test]
fn a_backup_with_stale_owner_references_keeps_the_fleet() -> Result<()> {
    shared(async |t| {
        let fleet = running_fleet(t, Cloud::Aws).await?;
        let mut backup = all_objects(t).await?;
        backup.iter_mut().for_each(forget_identity);
        set_paused(t, true).await?;
        lose_all_objects(t).await?;

        // Paused, core cannot mend a reference before the garbage collector comes upon it.
        let cluster = backup.iter_mut().find(|object| object["kind"] == "Cluster");
        cluster.context("no Cluster")?["spec"]["paused"] = json!(true);
        backup.sort_by_key(|object| object["kind"] != "Cluster");
        t.apply(Value::from(backup)).await?;
        wait("all that holds an instance has been put back", async || {
            let objects = all_objects(t).await?;
            let is_back =
                |it: &Value| !it.is_deleting() && it["metadata"]["ownerReferences"].is_null();
            // An object is absent for a moment while it is being put back.
            let kinds = ["AWSMachinePool", "AWSMachine", "MachineSet", "Machine"];
            let counts = kinds.map(|kind| objects.iter().filter(|it| it["kind"] == kind).count());
            Ok(objects.iter().all(is_back) && counts == [1, 1, 1, 3])
        })
        .await?;

        // The garbage collector has taken the objects that have no finalizer.
        t.apply(fleet).await?;
        set_paused(t, false).await?;
        wait_fleet_running(t).await?;
        check_untouched(t, 3).await
    })
}

#[test]
fn a_crash_in_the_middle_of_a_put_back_loses_no_object() -> Result<()> {
    alone(Options { azure: false, ..Options::default() }, async |t| {
        running_fleet(t, Cloud::Aws).await?;
        let config = t.get("KubeadmConfig", &t.named("mp")).await?;
        let mut objects = t.list("Machine", "cluster.x-k8s.io/set-name").await?;
        objects.push(t.get("MachinePool", &t.named("mp")).await?);
        // The extra finalizer stops each put-back after core has let the old object go.
        for object in &objects {
            let (kind, mut metadata) = (object.text("/kind"), object["metadata"].clone());
            metadata["ownerReferences"][0]["uid"] = json!("stale");
            let finalizers = json!([metadata["finalizers"][0], "example.com/hold"]);
            let stale =
                json!({"ownerReferences": metadata["ownerReferences"], "finalizers": finalizers});
            t.patch(kind, object.name(), json!({"metadata": stale})).await?;
            let is_let_go =
                |it: &Value| it["metadata"]["finalizers"] == json!(["example.com/hold"]);
            t.wait_for(kind, object.name(), "is let go", is_let_go).await?;
        }
        t.sandbox.service("core")?.process.kill();
        for object in &objects {
            let (kind, name) = (object.text("/kind"), object.name());
            t.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
            t.wait_gone(kind, name).await?;
        }

        t.sandbox.restart_core().await?;
        wait_fleet_running(t).await?;
        t.wait_quiet().await?;
        for object in &objects {
            let again = t.get(object.text("/kind"), object.name()).await?;
            assert_eq!(again["spec"], object["spec"]);
        }
        let kept = t.get("KubeadmConfig", &t.named("mp")).await?;
        assert_eq!(kept["metadata"]["uid"], config["metadata"]["uid"]);
        let saved = t
            .sandbox
            .scope("poolwright-system")
            .list("ConfigMap", "poolwright.dev/put-back")
            .await?;
        assert_eq!(saved, Vec::<Value>::new());
        check_untouched(t, 3).await
    })
}

#[test]
fn the_manuals_backup_and_restore_keep_the_fleet() -> Result<()> {
    alone(Options { azure: false, ..Options::default() }, async |t| {
        running_fleet(t, Cloud::Aws).await?;
        let reader = Reader { t, env: t.sandbox.write_env()? };
        let run = async |start: &str| {
            let (folder, steps) =
                (t.sandbox.folder().join("run"), blocks("backup.md", &[start])?.concat());
            reader.types(&format!("cd {}; NS={}\n{steps}", folder.display(), t.namespace())).await
        };
        run("kubectl get").await?;
        set_paused(t, true).await?;
        lose_all_objects(t).await?;
        for secret in t.list("Secret", "").await? {
            t.delete("Secret", secret.name()).await?;
            t.wait_gone("Secret", secret.name()).await?;
        }
        run("fresh=").await?;
        wait_fleet_running(t).await?;
        t.wait_quiet().await?;
        check_untouched(t, 3).await
    })
}

#[test]
fn groups_that_have_lost_their_owner_references_still_end_their_instances() -> Result<()> {
    shared(async |t| {
        running_fleet(t, Cloud::Aws).await?;
        set_paused(t, true).await?;
        for object in all_objects(t).await? {
            let disowned = json!({"metadata": {"ownerReferences": null}});
            t.patch(object.text("/kind"), object.name(), disowned).await?;
        }
        t.delete("MachinePool", &t.named("mp")).await?;
        t.delete("MachineDeployment", &t.named("md")).await?;
        set_paused(t, false).await?;
        t.wait_gone("MachinePool", &t.named("mp")).await?;
        t.wait_gone("MachineDeployment", &t.named("md")).await?;
        t.check_clouds_empty()
    })
}
