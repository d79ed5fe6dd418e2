//! Reads a scale set and its VMs.

use std::time::Instant;

use poolwright_proto::Reason;
use poolwright_provider_kit::{Error, Result};

use super::{ScaleSets, found::ScaleSet, key};
use crate::{
    arm::{error::Fault, headroom::rest_after},
    call::Call,
    config::pool::Mode,
    resources::vm::{self, Provisioning, Vm},
};

/// The fewest VMs that Azure is taken to put on a page.
const VMS_PER_PAGE: usize = 100;

pub struct Observed {
    pub set: ScaleSet,
    /// Why its last operation failed.
    pub fault: Option<Fault>,
    pub reads_left: Option<u32>,
}

impl ScaleSets {
    pub(super) async fn observe(&self, call: &Call) -> Result<Option<Observed>> {
        let Some(set) = owned(call).await? else { return Ok(None) };
        if let Some(rest) = self.memory.rest_left(key(call), Instant::now()) {
            let message = "waiting for Azure's limit on lists of a scale set of this size";
            return Err(Error::because(Reason::Throttled, message).retry_after(rest));
        }
        let Some(set) = self.with_vms(call, set).await? else { return Ok(None) };
        let fault = self.fault_of(call, &set).await;
        Ok(Some(Observed { set, fault, reads_left: call.arm.reads_left() }))
    }

    /// Why the scale set's last operation failed, if it did and the reason can be had.
    pub(super) async fn fault_of(&self, call: &Call, set: &ScaleSet) -> Option<Fault> {
        let Call { arm, place, .. } = call;
        if set.provisioning() != Provisioning::Failed {
            return None;
        }
        let fault = match set.mode() {
            Mode::Uniform => vm::fault_in(&arm.scale_set_statuses(&place.name).await.ok()?),
            Mode::Flexible => {
                arm.operation_fault(&self.memory.last_operation(key(call))?).await.ok()?
            }
        };
        fault.filter(|fault| !fault.is_preemption())
    }

    /// `None` if the scale set has gone meanwhile.
    pub(super) async fn with_vms(&self, call: &Call, set: ScaleSet) -> Result<Option<ScaleSet>> {
        let Call { arm, place, .. } = call;
        let vms: Option<Vec<_>> = match set.mode() {
            Mode::Uniform => arm
                .uniform_vms(&place.name)
                .await?
                .map(|vms| vms.into_iter().map(Vm::from_uniform).collect()),
            Mode::Flexible => Some(
                arm.flexible_vms(&place.name).await?.into_iter().map(Vm::from_single).collect(),
            ),
        };
        let Some(mut set) = vms.map(|vms| set.with_vms(vms)) else { return Ok(None) };
        if set.provisioning() == Provisioning::Updating && set.size() > set.live_count() {
            // The capacity was read first, and may count VMs whose deletion ended before the list.
            let Some(later) = owned(call).await? else { return Ok(None) };
            set.body["sku"]["capacity"] = later.body["sku"]["capacity"].clone();
        }
        self.memory.note_read(key(call), &mut set, Instant::now());
        self.memory
            .rest_until(key(call), Instant::now() + rest_after(arm.reads_left(), pages(&set)));
        Ok(Some(set))
    }
}

/// How many reads a list of its VMs costs.
pub fn pages(set: &ScaleSet) -> u32 {
    set.vms.len().div_ceil(VMS_PER_PAGE).max(1) as u32
}

/// The scale set, without its VMs, if it is the pool's.
pub async fn owned(call: &Call) -> Result<Option<ScaleSet>> {
    Ok(call
        .arm
        .scale_set(&call.place.name)
        .await?
        .map(ScaleSet::new)
        .filter(|set| set.tags.is_owned_by(&call.owner)))
}
