//! The gate on the one path out: whether an instance's Node has been drained.

use kube::ResourceExt;
use poolwright_api::Machine;
use poolwright_engine::{Error, Mode, contract, drain};

use crate::job::Job;

const RECHECK_DRAIN: std::time::Duration = std::time::Duration::from_secs(2);

/// Moves along the departure of an instance whose object is being deleted, and returns what it
/// waits for. `None` means that the instance may end.
pub(crate) async fn advance(
    job: &Job<'_>,
    machine: Option<&Machine>,
    provider_id: &str,
) -> Result<Option<Wait>, Error> {
    if let Some(machine) = machine {
        job.engine.machines.delete(machine).await?;
        return Ok((!job.engine.is_released(machine)).then(|| Wait::for_machine(machine)));
    }

    // No Machine has drained the Node, so that is done here.
    let cluster = match &job.cluster {
        _ if provider_id.is_empty() => return Ok(None),
        Some(cluster) => cluster,
        None if job.is_deleting() => return Ok(None),
        None => {
            return Ok(Some(Wait {
                message: "its Node cannot be drained without its Cluster".to_owned(),
                recheck: None,
            }));
        }
    };
    let workload = match job.engine.workload(job.pass, &cluster.key).await {
        Ok(workload) => workload,
        Err(_) if cluster.deleting => return Ok(None),
        Err(unreachable) => {
            return Ok(Some(Wait {
                message: format!("its Node cannot be drained: {unreachable}"),
                recheck: None,
            }));
        }
    };
    let Some(node) = workload.confirmed_node(job.pass, provider_id).await? else { return Ok(None) };
    Ok(match drain::step(&workload, &node).await? {
        drain::Progress::Done => None,
        drain::Progress::Waiting(message) => Some(Wait { message, recheck: Some(RECHECK_DRAIN) }),
    })
}

/// Deletes the Node of an instance that has ended, unless its Machine is sure to. Upstream's core
/// leaves the Nodes that it has not drained, and a Machine without the providerID cannot find its.
pub(crate) async fn delete_node(
    job: &Job<'_>,
    machine: Option<&Machine>,
    provider_id: &str,
) -> Result<(), Error> {
    let is_machines_job = machine.is_some_and(|it| it.spec.provider_id.is_some())
        && job.engine.settings.mode == Mode::Standalone;
    if let Some(cluster) = job.cluster.as_ref().filter(|_| !is_machines_job)
        && let Ok(workload) = job.engine.workload(job.pass, &cluster.key).await
        && let Some(node) = workload.node(job.pass, provider_id)
    {
        workload.nodes.delete(&node).await?;
    }
    Ok(())
}

pub(crate) struct Wait {
    pub(crate) message: String,
    /// Pods are not watched, so a drain of our own is looked at again after this long.
    pub(crate) recheck: Option<std::time::Duration>,
}

impl Wait {
    pub(crate) fn for_machine(machine: &Machine) -> Self {
        let detail = contract::deleting(machine)
            .map(|(reason, message)| if message.is_empty() { reason } else { message });
        Self {
            message: format!(
                "Machine {}: {}",
                machine.name_any(),
                detail.unwrap_or("its drain is starting")
            ),
            recheck: None,
        }
    }
}
