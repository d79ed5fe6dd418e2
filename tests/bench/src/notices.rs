//! How soon Nodes are emptied when the cloud takes a fifth of a fleet back at once.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::fleet::{Fleet, until};
use crate::measurement::Drains;
use crate::stage::Stage;

/// What AWS gives.
const WARNING: Duration = Duration::from_secs(120);
const REST_OF_THE_PAGES: Duration = Duration::from_millis(200);
const PODS_PER_NODE: usize = 3;
const REQUESTS_AT_ONCE: usize = 16;
/// Core sets it in the write that cordons.
const CORDONED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Returns once the fleet is whole again.
pub(crate) async fn interrupt(stage: &Stage, fleet: &Fleet) -> Result<Drains> {
    let doomed: HashSet<_> = {
        let mut cloud = stage.cloud.lock();
        cloud.is_spot = true;
        cloud.hosts().step_by(5).map(|host| host.name.clone()).collect()
    };
    let pods = Api::namespaced(fleet.scope.client(), fleet.scope.namespace());
    fill(&pods, &doomed).await?;

    // Just after a list is the worst moment: the notices wait longest for the next.
    let lists = || stage.cloud.lock().lists;
    let before = lists();
    until(|| lists() > before).await;
    sleep(REST_OF_THE_PAGES).await;
    let started = Instant::now();
    let deadline = SystemTime::now() + WARNING;
    stage.cloud.lock().deadlines.extend(doomed.iter().map(|name| (name.clone(), deadline)));

    let nodes = Api::all(fleet.scope.client());
    let (cordoned, (evicting, emptied)) =
        tokio::try_join!(cordons(nodes, doomed.len(), started), ends(pods, doomed.len(), started))?;
    until(|| stage.cloud.lock().hosts().all(|host| !doomed.contains(&host.name))).await;
    fleet.ready().await;
    Ok(Drains { cordoned, evicting, emptied, whole: started.elapsed().as_secs_f64() })
}

async fn fill(pods: &Api<Pod>, nodes: &HashSet<String>) -> Result<()> {
    let places = nodes.iter().flat_map(|node| (0..PODS_PER_NODE).map(move |it| Ok((node, it))));
    let create = async |(node, number): (&String, usize)| {
        let pod = serde_json::from_value(json!({
            "metadata": {"name": format!("{node}-{number}")},
            "spec": {"nodeName": node, "containers": [{"name": "web", "image": "web"}]},
        }))?;
        pods.create(&PostParams::default(), &pod).await?;
        Ok(())
    };
    stream::iter(places).try_for_each_concurrent(REQUESTS_AT_ONCE, create).await
}

/// When the last of so many Nodes was cordoned.
async fn cordons(nodes: Api<Node>, count: usize, started: Instant) -> Result<f64> {
    let config = watcher::Config::default().labels(CORDONED_LABEL);
    let (mut events, mut seen) = (pin!(watcher(nodes, config).applied_objects()), HashSet::new());
    while seen.len() < count {
        seen.insert(events.try_next().await?.context("the watch ended")?.name_any());
    }
    Ok(started.elapsed().as_secs_f64())
}

/// Plays kubelets whose Pods stop at once. Returns when the last Node had its first eviction, and
/// when the last Pod was gone.
async fn ends(pods: Api<Pod>, nodes: usize, started: Instant) -> Result<(f64, f64)> {
    let (mut seen, mut first_evictions) = (HashSet::new(), HashMap::new());
    let events = watcher(pods.clone(), watcher::Config::default()).applied_objects();
    let evicted = events.try_filter_map(|pod| {
        let is_news = pod.metadata.deletion_timestamp.is_some() && seen.insert(pod.name_any());
        if is_news {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
            first_evictions.entry(node).or_insert_with(|| started.elapsed());
        }
        std::future::ready(Ok(is_news.then(|| pod.name_any())))
    });
    let stop = async |name: String| {
        pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
        anyhow::Ok(())
    };
    evicted.take(nodes * PODS_PER_NODE).err_into().try_for_each_concurrent(None, stop).await?;
    let evicting = first_evictions.into_values().max().unwrap_or_default();
    Ok((evicting.as_secs_f64(), started.elapsed().as_secs_f64()))
}
