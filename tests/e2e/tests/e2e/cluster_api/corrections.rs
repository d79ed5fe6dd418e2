//! A deployment whose template changes again while Poolwright holds its deleted Machines.

use super::*;

/// Points the deployment at a new machine template with this image.
async fn boot(t: &Test, name: &str, suffix: &str, image: Image) -> Result<()> {
    let template = format!("{name}-{suffix}");
    let ami = json!({"spec": {"template": {"spec": {"ami": {"id": Cloud::Aws.image_id(image)}}}}});
    let templates = t.set(Cloud::Aws, &template, 0)?.without("MachineSet");
    t.apply(templates.with("AWSMachineTemplate", ami)?).await?;
    let spec = json!({"infrastructureRef": {"name": template}});
    t.patch(DEPLOYMENT, name, json!({"spec": {"template": {"spec": spec}}})).await
}

async fn wait_launched(t: &Test, name: &str, instances: usize) -> Result<()> {
    let has = async || Ok(t.sandbox.kubelets().launched(name).len() == instances);
    wait(&format!("{instances} instances have been launched"), has).await
}

async fn wait_held(t: &Test, machine: &Value) -> Result<()> {
    let is_held = |it: &Value| it.annotation("poolwright.dev/departure").contains("has soaked");
    t.wait_for("Machine", machine.name(), "is held", is_held).await.map(drop)
}

/// Runs a test on two working Machines that are held, and a broken one that fills the surge.
fn with_no_room(body: impl AsyncFnOnce(&Test, &str, &[Value]) -> Result<()>) -> Result<()> {
    under_upstream(Options { azure: false, ..Options::default() }, async |t| {
        let name = t.named("md");
        apply_cluster(t, Cloud::Aws, Drainer::Upstream).await?;
        t.apply(deployment(t, Cloud::Aws, &name, 2)?).await?;
        let old = t.wait_running(DEPLOYMENT, &name, 2).await?;
        boot(t, &name, "broken", Image::Broken).await?;
        wait_launched(t, &name, 3).await?;
        for machine in &old {
            t.delete("Machine", machine.name()).await?;
            wait_held(t, machine).await?;
        }
        let has_noticed = |it: &Value| it["status"]["availableReplicas"] == 0;
        t.wait_for(DEPLOYMENT, &name, "counts none as available", has_noticed).await?;
        body(t, &name, &old).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_correction_gets_the_place_of_the_broken_machine() -> Result<()> {
    with_no_room(async |t, name, old| {
        boot(t, name, "good", Image::Newer).await?;
        t.wait_replaced(DEPLOYMENT, name, old).await?;
        assert_eq!(t.sandbox.kubelets().launched(name).len(), 5);
        Ok(())
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_second_bad_change_takes_no_working_node() -> Result<()> {
    with_no_room(async |t, name, old| {
        boot(t, name, "broken-too", Image::Broken).await?;
        wait_launched(t, name, 4).await?;
        for machine in old {
            assert_ne!(t.get("Node", node_of(machine)).await?["spec"]["unschedulable"], true);
        }
        Ok(())
    })
}
