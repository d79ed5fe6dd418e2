//! A MachineSet's whole life on each cloud.

use poolwright_e2e::*;

fn grows_shrinks_and_goes(cloud: Cloud) -> Result<()> {
    shared(async |t| {
        let set = t.running_set(cloud, 0).await?;
        t.scale("MachineSet", &set, 20).await?;
        t.wait_running("MachineSet", &set, 20).await?;

        let web = t.workload("web", 12, 10).await?;
        t.scale("MachineSet", &set, 5).await?;
        t.wait_running("MachineSet", &set, 5).await?;
        assert_eq!(t.sandbox.kubelets().running(&set).len(), 5);
        assert!(web.disruptions() >= 3, "too few Pods moved to try the budget");
        web.check_budget()?;

        web.remove().await?;
        t.delete("MachineSet", &set).await?;
        wait("the Machines are gone", async || Ok(t.list("Machine", "").await?.is_empty())).await?;
        t.wait_gone("MachineSet", &set).await?;
        assert_eq!(
            t.sandbox.aws().history(&set).len() + t.sandbox.azure().launches(&set).len(),
            20
        );
        assert_eq!(t.nodes().await?, [Value::Null; 0]);
        t.check_clouds_empty()
    })
}

#[test]
fn ec2_instances_launch_once_and_leave_within_the_budget() -> Result<()> {
    grows_shrinks_and_goes(Cloud::Aws)
}

#[test]
fn azure_vms_launch_once_and_leave_within_the_budget() -> Result<()> {
    grows_shrinks_and_goes(Cloud::Azure)
}

#[test]
fn a_machine_that_is_deleted_before_it_knows_its_instance_leaves_no_node() -> Result<()> {
    shared(async |t| {
        let set = t.running_set(Cloud::Aws, 2).await?;
        let machines = t.machines("MachineSet", &set).await?;
        let [one, other] = [0, 1].map(|index| machines[index].name());
        let cluster = machines[0].text("/spec/clusterName");
        t.patch("Cluster", cluster, json!({"spec": {"paused": true}})).await?;
        for (kind, name) in [("Machine", one), ("Machine", other), ("AWSMachine", other)] {
            t.wait_condition(kind, name, "Paused", "True").await?;
            t.patch(kind, name, json!({"spec": {"providerID": null}})).await?;
        }
        t.scale("MachineSet", &set, 0).await?;
        for name in [one, other] {
            t.delete("Machine", name).await?;
        }
        t.patch("Cluster", cluster, json!({"spec": {"paused": false}})).await?;

        wait("the Machines are gone", async || Ok(t.list("Machine", "").await?.is_empty())).await?;
        assert_eq!(t.nodes().await?, [Value::Null; 0]);
        Ok(())
    })
}
