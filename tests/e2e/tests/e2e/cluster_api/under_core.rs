//! Whole lives of pools and deployments, with upstream's core in charge.

use futures::future::try_join_all;

use super::*;

/// Brings two nodes up, rolls them under a disruption budget, and deletes them under Pods.
async fn life(t: &Test, kind: &str, name: &str, manifest: Manifest) -> Result<()> {
    let selector = json!({"labels": {"node.cluster.x-k8s.io/group": name}});
    t.apply(manifest.with(kind, json!({"spec": {"template": {"metadata": selector}}}))?).await?;
    let old = t.wait_running(kind, name, 2).await?;
    let mut web = t.workload_on(name, 3, 2, selector["labels"].clone()).await?;

    t.patch(kind, name, json!({"spec": {"template": {"spec": {"version": "v1.34.4"}}}})).await?;
    t.wait_replaced(kind, name, &old).await?;
    assert!(web.disruptions() >= 3, "{name}: the drains evicted {} Pods", web.disruptions());
    assert_eq!(t.sandbox.kubelets().launched(name).len(), 4, "{name}");

    web.set_min_available(0).await?;
    t.delete(kind, name).await?;
    t.wait_gone(kind, name).await
}

async fn check_nothing_is_left(t: &Test) -> Result<()> {
    wait("no Machine or Node is left", async || {
        Ok(t.list("Machine", "").await?.is_empty() && t.nodes().await?.is_empty())
    })
    .await?;
    t.check_clouds_empty()
}

fn pools_and_deployments(drainer: Drainer) -> Result<()> {
    under_upstream(Options::default(), async |t| {
        let mut groups = Vec::new();
        for cloud in [Cloud::Aws, Cloud::Azure] {
            apply_cluster(t, cloud, drainer).await?;
            let [mp, md] = ["mp", "md"].map(|it| t.named(&format!("{}-{it}", cloud.name())));
            groups.push((POOL, steady_pool(t, cloud, &mp, 2)?, mp));
            groups.push((DEPLOYMENT, deployment(t, cloud, &md, 2)?, md));
        }
        try_join_all(groups.iter().map(|(kind, it, name)| life(t, kind, name, it.clone()))).await?;
        check_nothing_is_left(t).await?;

        // Only our drain says when it cordoned.
        let writes = t.writes_since(Mark::default())?;
        let by_us = |write: &Write| !write.body.annotation("poolwright.dev/cordoned-at").is_empty();
        let cordons = writes.iter().filter(|write| by_us(write)).count();
        assert!(cordons >= 16, "we cordoned {cordons} of 16 Nodes");
        Ok(())
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn pools_and_deployments_come_up_roll_and_go_drained_by_us_before_upstream_would() -> Result<()> {
    pools_and_deployments(Drainer::Upstream)
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn pools_and_deployments_are_drained_by_us_where_upstream_sees_no_control_plane() -> Result<()> {
    pools_and_deployments(Drainer::Poolwright)
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn a_node_that_cannot_be_reached_when_its_instance_ends_is_deleted_later() -> Result<()> {
    under_upstream(Options::default(), async |t| {
        let (name, secret) = (t.named("md"), format!("{}-kubeconfig", t.cluster_name(Cloud::Aws)));
        apply_cluster(t, Cloud::Aws, Drainer::Poolwright).await?;
        t.apply(deployment(t, Cloud::Aws, &name, 1)?).await?;
        let machine = t.wait_running(DEPLOYMENT, &name, 1).await?.remove(0);
        t.allow_undrained();
        let no_drain = "machine.cluster.x-k8s.io/exclude-node-draining";
        let no_volumes = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
        for annotation in [no_drain, no_volumes] {
            t.annotate("Machine", machine.name(), annotation, Some("")).await?;
        }
        let data = t.get("Secret", &secret).await?["data"].take();
        t.patch("Secret", &secret, json!({"stringData": {"value": "no kubeconfig"}})).await?;

        t.delete(DEPLOYMENT, &name).await?;
        t.wait_says("AWSMachine", machine.name(), "cannot reach the Node: ").await?;
        t.patch("Secret", &secret, json!({"data": data})).await?;
        check_nothing_is_left(t).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE)]
#[test]
fn our_own_groups_serve_an_eks_cluster_whose_deletion_drains() -> Result<()> {
    let options =
        Options { azure: false, bootstrap_stand_in: false, group: OUR_GROUP, ..Options::default() };
    under_upstream(options, async |t| {
        let (workers, managed) = (t.named("workers"), t.named("managed"));
        t.apply(in_our_group(&t.cluster(Cloud::Eks)?)?).await?;
        t.apply(in_our_group(&crate::joining::workers(t, Cloud::Eks, &workers, 2)?)?).await?;
        t.apply(in_our_group(&t.pool(Cloud::Eks, &managed, 1)?)?).await?;
        t.wait_running(POOL, &workers, 2).await?;
        t.wait_running(POOL, &managed, 1).await?;
        let web = t.workload("web", 3, 0).await?;
        t.wait_quiet().await?;
        t.check_at_rest(3).await?;

        // Upstream drains nothing of a Cluster that is being deleted.
        t.delete("Cluster", &t.cluster_name(Cloud::Eks)).await?;
        t.wait_gone("Cluster", &t.cluster_name(Cloud::Eks)).await?;
        assert!(web.disruptions() >= 3);
        check_nothing_is_left(t).await
    })
}
