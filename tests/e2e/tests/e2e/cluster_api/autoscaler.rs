//! cluster-autoscaler, with its Cluster API provider.

use std::path::Path;
use std::process::Command;

use futures::future::try_join_all;

use super::*;

const GROUP_LABEL: &str = "node.cluster.x-k8s.io/group";

fn start(t: &Test, program: &Path) -> Result<()> {
    let mut command = Command::new(program);
    command.env_clear().arg("--kubeconfig").arg(t.sandbox.kubeconfig()).args([
        &format!("--address={}", free_address()?),
        "--cloud-provider=clusterapi",
        "--leader-elect=false",
        "--scan-interval=1s",
        "--scale-down-unneeded-time=3s",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=1s",
        "--node-delete-delay-after-taint=0s",
        "--kube-client-qps=100",
        "--v=2",
    ]);
    t.sandbox.spawn("autoscaler", command).map(drop)
}

/// Leaves the size to the autoscaler, and tells it nothing of a node but its label.
fn autoscaled(manifest: Manifest, kind: &str, name: &str) -> Result<Manifest> {
    let annotations = json!({
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "0",
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "5",
        "capacity.cluster-autoscaler.kubernetes.io/labels": format!("{GROUP_LABEL}={name}"),
    });
    let spec = json!({"replicas": null, "template": {"metadata": {"labels": {GROUP_LABEL: name}}}});
    manifest.with(kind, json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

/// A Pod that takes most of a node of two CPUs.
fn pod(group: &str, number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("{group}-{number}")},
        "spec": {
            "nodeSelector": {GROUP_LABEL: group},
            "containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1500m"}}}],
        },
    })
}

async fn grows_and_shrinks(t: &Test, kind: &str, name: &str, manifest: Manifest) -> Result<()> {
    t.apply(autoscaled(manifest, kind, name)?).await?;
    t.wait_for(kind, name, "starts empty", |group| group["spec"]["replicas"] == 0).await?;
    let pods = [0, 1, 2].map(|number| pod(name, number));
    t.apply(json!(pods)).await?;
    let mut hosts = Vec::new();
    for pod in &pods {
        let pod = t.wait_for("Pod", pod.name(), "runs", |pod| pod.is("Ready")).await?;
        hosts.push(pod.text("/spec/nodeName").to_owned());
    }
    let machines = t.wait_running(kind, name, 3).await?;

    // Neither the oldest nor the newest, so that no order of core's own would pick it.
    let launched = t.sandbox.kubelets().launched(name);
    let idle = &launched[1].hostname;
    let (_, pod) = hosts.iter().zip(&pods).find(|(host, _)| *host == idle).context("no Pod")?;
    t.delete("Pod", pod.name()).await?;
    let left = t.wait_running(kind, name, 2).await?;

    let mut expected = sorted(&machines, "/status/nodeRef/name");
    expected.retain(|node| node != idle);
    assert_eq!(sorted(&left, "/status/nodeRef/name"), expected);
    let kubelets = t.sandbox.kubelets();
    assert_eq!((kubelets.launched(name).len(), kubelets.running(name).len()), (3, 2));
    Ok(())
}

async fn all_grow_and_shrink(t: &Test, program: &Path) -> Result<()> {
    start(t, program)?;
    let [aws, azure, single] = ["aws-mp", "azure-mp", "aws-md"].map(|name| t.named(name));
    let steady = crate::pool_rollouts::no_rebalancing();
    let groups = [
        (POOL, &aws, t.pool(Cloud::Aws, &aws, 0)?.with(Cloud::Aws.pool_kind(), steady)?),
        (POOL, &azure, t.pool(Cloud::Azure, &azure, 0)?),
        (DEPLOYMENT, &single, deployment(t, Cloud::Aws, &single, 0)?),
    ];
    try_join_all(groups.map(|(kind, name, it)| grows_and_shrinks(t, kind, name, it)))
        .await
        .map(drop)
}

#[test]
fn it_grows_pools_and_deployments_from_zero_and_the_node_that_it_chose_goes() -> Result<()> {
    let Some(program) = from_env("POOLWRIGHT_AUTOSCALER") else { return Ok(()) };
    alone(Options::default(), async |t| {
        t.apply(t.cluster(Cloud::Aws)?).await?;
        t.apply(t.cluster(Cloud::Azure)?).await?;
        all_grow_and_shrink(t, &program).await
    })
}

#[test]
fn it_does_the_same_under_upstreams_core() -> Result<()> {
    let Some(program) = from_env("POOLWRIGHT_AUTOSCALER") else { return Ok(()) };
    under_upstream(Options::default(), async |t| {
        apply_cluster(t, Cloud::Aws, Drainer::Upstream).await?;
        apply_cluster(t, Cloud::Azure, Drainer::Upstream).await?;
        all_grow_and_shrink(t, &program).await
    })
}
