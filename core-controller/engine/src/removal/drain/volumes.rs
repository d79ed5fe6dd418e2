//! Waiting for a drained Node's volumes to detach.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::VolumeAttachment,
};
use kube::{Api, ResourceExt};

use super::{pod::Pod, pods, pods_on};
use crate::{Cache, Cached, Error, Index, Key, Node, Pass, Progress, Workload, meta};

impl Cached for VolumeAttachment {
    fn lookup_id(&self) -> Option<String> {
        Some(self.spec.node_name.clone())
    }
}

/// Whether a Node's volumes have detached, but for those of the Pods that stay on it.
pub async fn volumes(workload: &Workload, pass: &Pass, node: &Node) -> Result<Progress, Error> {
    let cache =
        workload.attachments.get_or_init(|| Cache::start(workload.client.clone(), (), None));
    cache.synced().await?;
    let attachments = cache.list(pass, Index::Id(node.name_any()));
    if attachments.is_empty() && node.status.volumes_attached.is_empty() {
        return Ok(Progress::Done);
    }

    let mut staying = Vec::new();
    for claim in pods_on(workload, node).await?.iter().flat_map(claims) {
        staying.extend(volume_of(workload, claim).await?);
    }
    let awaited = awaited(node, &attachments, &staying);
    Ok(match awaited.is_empty() {
        true => Progress::Done,
        false => Progress::Waiting(format!(
            "waiting for {} to detach from Node {}",
            meta::list("volume", awaited),
            node.name_any()
        )),
    })
}

/// A Node stops reporting a volume as its detaching begins, and the VolumeAttachment goes when that
/// has ended. Volumes that no CSI driver attached show on the Node alone.
fn awaited(
    node: &Node,
    attachments: &[Arc<VolumeAttachment>],
    staying: &[PersistentVolume],
) -> BTreeSet<String> {
    let attached: BTreeSet<String> = (attachments.iter())
        .filter_map(|attachment| attachment.spec.source.persistent_volume_name.clone())
        .filter(|name| !staying.iter().any(|volume| volume.metadata.name.as_ref() == Some(name)))
        .collect();
    let name_on_node = |volume: &PersistentVolume| {
        let csi = volume.spec.as_ref()?.csi.as_ref()?;
        Some(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle))
    };
    // If a staying volume's name on the Node is unknown, any entry there may be it.
    match staying.iter().map(name_on_node).collect::<Option<Vec<_>>>() {
        Some(staying) if attached.is_empty() => (node.status.volumes_attached.iter())
            .map(|volume| volume.name.clone())
            .filter(|name| !staying.contains(name))
            .collect(),
        _ => attached,
    }
}

fn claims(pod: &Pod) -> Vec<Key> {
    let spec = pod.spec.as_ref().filter(|_| !pods::is_finished(pod));
    let volumes = spec.into_iter().flat_map(|spec| spec.volumes.iter().flatten());
    let names = volumes.filter_map(|volume| match &volume.persistent_volume_claim {
        Some(claim) => Some(claim.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
    });
    names.map(|name| Key::beside(pod, &name)).collect()
}

async fn volume_of(workload: &Workload, claim: Key) -> Result<Option<PersistentVolume>, Error> {
    let claims =
        Api::<PersistentVolumeClaim>::namespaced(workload.client.clone(), &claim.namespace);
    let found = claims.get_opt(&claim.name).await;
    let found =
        found.map_err(|error| Error::request("read", "PersistentVolumeClaim", claim, error))?;
    let Some(name) = found.and_then(|claim| claim.spec?.volume_name) else { return Ok(None) };
    let volume = Api::<PersistentVolume>::all(workload.client.clone()).get_opt(&name).await;
    volume.map_err(|error| Error::request("read", "PersistentVolume", Key::global(name), error))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn wait_for(on_node: &[&str], attached: &[&str], staying: &[&str]) -> Vec<String> {
        let reported =
            |name| json!({"name": format!("kubernetes.io/csi/d^{name}"), "devicePath": ""});
        let node =
            json!({"status": {"volumesAttached": Vec::from_iter(on_node.iter().map(reported))}});
        let attachment = |name| json!({"spec": {"source": {"persistentVolumeName": name}}});
        let volume = |name| json!({"metadata": {"name": name}, "spec": {"csi": {"driver": "d", "volumeHandle": name}}});
        let attachments: Vec<_> =
            attached.iter().map(|name| from_value(attachment(name)).unwrap()).collect();
        let staying: Vec<_> =
            staying.iter().map(|name| from_value(volume(name)).unwrap()).collect();
        Vec::from_iter(awaited(&from_value(node).unwrap(), &attachments, &staying))
    }

    #[test]
    fn the_volumes_of_pods_that_stay_are_not_awaited() {
        assert_eq!(wait_for(&["data", "logs"], &["data", "logs"], &["logs"]), ["data"]);
        assert!(wait_for(&["logs"], &["logs"], &["logs"]).is_empty());
    }

    #[test]
    fn a_volume_is_awaited_while_either_source_shows_it() {
        assert_eq!(wait_for(&[], &["data"], &[]), ["data"]);
        assert_eq!(wait_for(&["data"], &[], &[]), ["kubernetes.io/csi/d^data"]);
    }
}
