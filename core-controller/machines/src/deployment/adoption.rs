//! A deployment that has no set yet takes over the sets that its selector matches.
//!
//! One that has a set adopts no more. It would scale the newcomer to zero, and so take away nodes
//! that have been running beside its own.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, core::SelectorExt};
use poolwright_api::{MachineDeployment, MachineSet, keys};
use poolwright_engine::{Engine, Error, Index, Key, Pass, meta};

use super::sets;
use crate::{owner, selector};

pub(super) async fn adopt(
    engine: &Engine,
    pass: &Pass,
    deployment: &Arc<MachineDeployment>,
) -> Result<(), Error> {
    // A restore may strip the owners, and each set must go back to its own.
    let is_spoken_for = |set: &MachineSet| {
        set.labels().get(keys::DEPLOYMENT_NAME_LABEL).is_some_and(|name| {
            engine.deployments.view(pass, &Key::beside(set, name), |_| ()).is_some()
        })
    };
    let uncontrolled =
        Index::Uncontrolled(Key::beside(&**deployment, &deployment.spec.cluster_name));
    let (now, mut has_current) = (Timestamp::now(), false);
    for set in engine.sets.list(pass, uncontrolled) {
        let is_free = !is_spoken_for(&set) && engine.watches(&*set) && !meta::is_paused(&*set);
        // A second set with the deployment's template would be scaled to zero for nothing.
        let is_current = sets::is_current_set(deployment, &set, now);
        if selects(deployment, &set) && is_free && !(is_current && has_current) {
            has_current |= is_current;
            let controller = owner::as_controller(&**deployment);
            engine.sets.update(&set, |set| owner::take_control(set, controller)).await?;
            let note = format!("adopted MachineSet {}", set.name_any());
            engine.tell(&engine.deployments, deployment, "SetAdopted", note);
        }
    }
    Ok(())
}

/// A selector that names only the Cluster would take every set in it, so it takes none.
fn selects(deployment: &MachineDeployment, set: &MachineSet) -> bool {
    let mut own = deployment.spec.selector.clone();
    own.match_labels.get_or_insert_default().remove(keys::CLUSTER_NAME_LABEL);
    selector::parse(&own).is_some_and(|own| !own.selects_all() && own.matches(set.labels()))
        && set.spec.cluster_name == deployment.spec.cluster_name
        && !meta::is_deleting(set)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples;

    #[test]
    fn only_a_set_of_its_cluster_that_it_asks_for_is_selected() {
        let (web, cluster) = (json!({"tier": "web"}), json!({keys::CLUSTER_NAME_LABEL: "c"}));
        for (wanted, patch, expected) in [
            (&web, json!({}), true),
            (&json!({"tier": "web", keys::CLUSTER_NAME_LABEL: "c"}), json!({}), true),
            (&json!({"tier": "db"}), json!({}), false),
            (&json!({}), json!({}), false),
            (&cluster, json!({"metadata": {"labels": cluster}}), false),
            (&web, json!({"spec": {"clusterName": "other"}}), false),
            (&web, json!({"metadata": {"deletionTimestamp": samples::at(1)}}), false),
        ] {
            let deployment = samples::group(json!({"spec": {"selector": {"matchLabels": wanted}}}));
            let set: MachineSet = samples::group(json!({"metadata": {"labels": web}}));
            let set = samples::patched(json!(set), patch.clone());
            assert_eq!(selects(&deployment, &set), expected, "{wanted} and {patch}");
        }
    }
}
