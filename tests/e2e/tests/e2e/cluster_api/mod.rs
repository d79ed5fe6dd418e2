//! Poolwright beside the real programs of Cluster API. Each is named by a variable, without which
//! its tests are skipped.

mod autoscaler;
mod clusterctl;
mod corrections;
mod kubeadm;
mod making_up;
mod moving;
mod under_core;

use poolwright_e2e::*;

const POOL: &str = "MachinePool";
const DEPLOYMENT: &str = "MachineDeployment";
const OUR_GROUP: &str = "infrastructure.poolwright.dev";

/// One of upstream's managers, with its folder in upstream's source.
fn manager(variable: &str, folder: &str) -> Result<Manager> {
    let (program, source) = (from_env(variable)?, from_env("POOLWRIGHT_CAPI_SOURCE")?);
    Ok(Manager { program, config: source.join(folder).join("config"), args: Vec::new() })
}

/// Runs a test with upstream's core in charge, and ours in infrastructure mode.
pub fn under_upstream(options: Options, body: impl AsyncFnOnce(&Test) -> Result<()>) -> Result<()> {
    let core = manager("POOLWRIGHT_CAPI_CORE", "core")?;
    alone(Options { upstream_core: Some(core), ..options }, body)
}

/// Who would drain a Cluster's Nodes, if Poolwright did not come first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drainer {
    /// The control plane says that it is managed outside.
    Upstream,
    /// It does not, and has no Machines, so upstream skips every drain.
    Poolwright,
}

/// Plays the control plane provider of a Cluster, and returns the reference to its object.
pub async fn control_plane(t: &Test, cluster: &str, drainer: Drainer) -> Result<Value> {
    t.play_control_plane(cluster, drainer == Drainer::Upstream).await
}

/// Applies the example Cluster of a cloud, with a control plane.
async fn apply_cluster(t: &Test, cloud: Cloud, drainer: Drainer) -> Result<()> {
    let reference = control_plane(t, &t.cluster_name(cloud), drainer).await?;
    t.apply(t.cluster(cloud)?.with("Cluster", json!({"spec": {"controlPlaneRef": reference}}))?)
        .await
}

/// The example MachinePool, in which the cloud launches nothing of its own accord.
fn steady_pool(t: &Test, cloud: Cloud, name: &str, replicas: usize) -> Result<Manifest> {
    let pool = t.pool(cloud, name, replicas)?;
    match cloud {
        Cloud::Aws => pool.with(cloud.pool_kind(), crate::pool_rollouts::no_rebalancing()),
        _ => Ok(pool),
    }
}

/// The example MachineSet as a MachineDeployment.
fn deployment(t: &Test, cloud: Cloud, name: &str, replicas: usize) -> Result<Manifest> {
    t.set(cloud, name, replicas)?.with("MachineSet", json!({"kind": DEPLOYMENT}))
}

/// The same objects in our own API groups.
fn in_our_group(manifest: &Manifest) -> Result<Manifest> {
    let text = json!(manifest.objects()).to_string();
    let text = text.replace("infrastructure.cluster.x-k8s.io", OUR_GROUP);
    let text = text.replace("controlplane.cluster.x-k8s.io", "controlplane.poolwright.dev");
    Ok(serde_json::from_str::<Value>(&text)?.into())
}

fn node_of(machine: &Value) -> &str {
    machine.text("/status/nodeRef/name")
}

fn sorted(objects: &[Value], pointer: &str) -> Vec<String> {
    let mut values = Vec::from_iter(objects.iter().map(|object| object.text(pointer).to_owned()));
    values.sort();
    values
}
