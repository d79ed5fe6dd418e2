//! The parts of a MachinePool's metadata and spec that are ours to set.

use poolwright_api::{MachinePool, keys};
use poolwright_engine::{meta, size};

use super::Observed;
use crate::{
    owner,
    referenced::{
        Referenced,
        contract::{self, Role},
    },
    replicas,
};

pub(super) fn complete(pool: &mut MachinePool, seen: &Observed, last_size: Option<i32>) {
    meta::add_finalizer(pool, keys::MACHINE_POOL_FINALIZER);
    owner::join_cluster(pool, &pool.spec.cluster_name.clone(), seen.cluster.as_ref());
    let config = seen.bootstrap.as_ref().and_then(Referenced::active);
    if let Some(name) = config.and_then(contract::data_secret_name) {
        pool.spec.template.spec.bootstrap.data_secret_name = Some(name.to_owned());
    }
    if let Some(ids) = provider_ids(&seen.infrastructure).filter(|_| is_provisioned(pool, seen)) {
        pool.spec.provider_id_list = ids;
    }
    if pool.spec.replicas.is_none() {
        pool.spec.replicas = default_size(pool, seen, last_size);
    }
}

/// Whether the infrastructure has ever been ready. One sick instance does not undo that.
pub(super) fn is_provisioned(pool: &MachinePool, seen: &Observed) -> bool {
    let recorded =
        pool.status.as_ref().and_then(|status| status.initialization.infrastructure_provisioned);
    recorded == Some(true) || seen.infrastructure.has_been_ready(Role::Infrastructure)
}

/// The ids that the infrastructure lists, unless it counts instances and has yet to list them.
pub(super) fn provider_ids(infrastructure: &Referenced) -> Option<Vec<String>> {
    let object = infrastructure.active()?;
    let ids = contract::provider_ids(object);
    (!ids.is_empty() || contract::count(object, "/status/replicas") == Some(0)).then_some(ids)
}

/// `None` while the size is still to be learned: a guess could shrink a pool that exists already.
fn default_size(pool: &MachinePool, seen: &Observed, last_size: Option<i32>) -> Option<i32> {
    let infrastructure = seen.infrastructure.object()?;
    let reported = contract::count(infrastructure, "/status/size");
    if seen.bridged && meta::is_sized_outside(pool) {
        return reported;
    }
    if seen.bridged {
        // Even a pool that is new here may be old in the cloud, as after a restore.
        return Some(size::default(pool, Some(last_size.or(reported)?)));
    }
    let listed = replicas::count(&pool.spec.provider_id_list);
    let current = (listed > 0 || is_provisioned(pool, seen)).then_some(listed);
    Some(size::default(pool, last_size.or(current)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::samples;

    fn completed(pool: Value, infrastructure: Referenced) -> MachinePool {
        let mut pool = samples::group(pool);
        complete(&mut pool, &Observed::around(infrastructure), None);
        pool
    }

    #[test]
    fn ids_are_copied_once_the_infrastructure_has_been_ready() {
        for (was_ready, ready, ids, replicas, expected) in [
            (false, false, &["b"][..], 1, &["old"][..]),
            (false, true, &["b", "a"], 2, &["a", "b"]),
            (true, false, &["b"], 1, &["b"]),
            (true, true, &[], 3, &["old"]),
            (true, true, &[], 0, &[]),
        ] {
            let status = json!({"initialization": {"infrastructureProvisioned": was_ready}});
            let infrastructure = json!({"spec": {"providerIDList": ids}, "status": {"ready": ready, "replicas": replicas}});
            let pool = json!({"spec": {"providerIDList": ["old"]}, "status": status});
            assert_eq!(
                completed(pool, samples::found(infrastructure)).spec.provider_id_list,
                expected
            );
        }
    }

    #[test]
    fn a_size_that_the_cloud_knows_is_never_guessed() {
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: "50"}}});
        let sized = |size: i32| samples::found(json!({"status": {"size": size}}));
        for (bridged, pool, infrastructure, last_size, expected) in [
            (true, json!({}), samples::missing(), None, None),
            (true, json!({}), samples::found(json!({})), None, None),
            (true, json!({}), sized(100), None, Some(100)),
            (true, json!({}), sized(4), Some(3), Some(3)),
            (true, annotated(keys::AUTOSCALER_MAX_SIZE_ANNOTATION), sized(100), None, Some(50)),
            (true, annotated(keys::REPLICAS_MANAGED_BY_ANNOTATION), sized(0), Some(3), Some(0)),
            (false, json!({}), samples::found(json!({})), None, Some(1)),
            (
                false,
                json!({"spec": {"providerIDList": ["a", "b"]}}),
                samples::found(json!({})),
                None,
                Some(2),
            ),
        ] {
            let mut completed = samples::group(pool.clone());
            complete(
                &mut completed,
                &Observed { bridged, ..Observed::around(infrastructure) },
                last_size,
            );
            assert_eq!(completed.spec.replicas, expected, "{pool} {last_size:?}");
        }
    }
}
