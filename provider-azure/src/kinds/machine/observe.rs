//! Reads machines: all of a resource group at once, unless the caller wants the very latest.

use std::{collections::HashMap, sync::Arc, time::Duration};

use azure_mgmt_compute::models::InstanceViewStatus;
use poolwright_proto::Address;
use poolwright_provider_kit::{Result, SharedRead};

use super::found::Machine;
use crate::{
    arm::{Arm, Attachment, ReadKey, headroom::poll_after},
    call::Call,
    id::{Name, name_in},
    resources::{
        attachments::{Attached, Attachments},
        vm::{Power, Provisioning, Vm},
    },
    tags,
};

/// What each VM in a list adds to the pause between two looks. Azure allows a subscription five
/// pages of VMs a second, and a look reads two lists.
const PAUSE_FOR_EACH_VM: Duration = Duration::from_millis(20);
/// How old a list may be that only tells how many VMs there are.
const COUNT_MAX_AGE: Duration = Duration::from_secs(60);

/// Things by their lower-case name or id, and how many reads Azure said were left.
struct Listed<T> {
    by_key: HashMap<String, T>,
    reads_left: Option<u32>,
}

impl<T> Listed<T> {
    /// How soon to look again at something that is changing.
    fn pause(&self) -> Duration {
        let count = self.by_key.len().try_into().unwrap_or(u32::MAX);
        poll_after(self.reads_left, 1).max(PAUSE_FOR_EACH_VM * count)
    }
}

impl Listed<Machine> {
    fn owned(&self, call: &Call) -> Option<&Machine> {
        let named = self.by_key.get(&call.place.name.as_str().to_lowercase());
        named.filter(|it| it.vm.tags.is_owned_by(&call.owner))
    }
}

pub struct Observer {
    machines: SharedRead<ReadKey, Listed<Machine>>,
    statuses: SharedRead<ReadKey, Listed<Vec<InstanceViewStatus>>>,
}

pub struct Observed {
    pub machine: Machine,
    pub addresses: Vec<Address>,
    /// How soon to look again, if it is changing.
    pub pause: Duration,
}

impl Observer {
    pub fn new() -> Self {
        Self { machines: SharedRead::new(1024), statuses: SharedRead::new(64) }
    }

    /// The call's machine, if it exists and is the caller's.
    pub async fn observe(
        &self,
        call: &Call,
        attachments: &Attachments,
        max_age: Duration,
    ) -> Result<Option<Observed>> {
        let (listed, pause) =
            if max_age.is_zero() { Default::default() } else { self.listed(call, max_age).await? };
        // A list may lag, so only Azure's answer about the VM itself says that it is absent.
        // The list of statuses sometimes lacks a power state too.
        let is_whole = |vm: &Vm| vm.power != Power::Unknown || vm.provisioning.is_moving();
        let (machine, pause) = match listed.filter(|machine| is_whole(&machine.vm)) {
            Some(machine) => (machine, pause),
            None => match owned(call).await? {
                Some(machine) => (machine, pause.max(poll_after(call.arm.reads_left(), 1))),
                None => return Ok(None),
            },
        };
        let mut addresses = Vec::new();
        let mut add = |kind: &str, of: &Attached| {
            addresses.extend(
                of.addresses
                    .iter()
                    .map(|address| Address { r#type: kind.to_owned(), address: address.clone() }),
            );
        };
        // Nothing answers at the addresses of a VM that has yet to start.
        let is_new =
            machine.vm.provisioning == Provisioning::Creating && machine.vm.power != Power::Running;
        for name in machine.interfaces.iter().filter(|_| !is_new) {
            let Some(nic) =
                find(&call.arm, attachments, Attachment::Interface, name, max_age).await?
            else {
                continue;
            };
            add("InternalIP", &nic);
            for id in &nic.public_ips {
                let ip = find(&call.arm, attachments, Attachment::PublicIp, name_in(id), max_age)
                    .await?;
                ip.iter().for_each(|ip| add("ExternalIP", ip));
            }
        }
        Ok(Some(Observed { machine, addresses, pause }))
    }

    /// Whether a recent list shows that the machine's deletion only has to be waited for, and how
    /// soon to ask again. A list that fails shows nothing.
    pub async fn is_going(&self, call: &Call) -> (bool, Duration) {
        let Ok(recent) = self.recent(&call.arm).await else { return Default::default() };
        let is_going = recent.owned(call).is_some_and(|Machine { vm, .. }| {
            let has_role =
                [tags::ROLE, tags::FORMER_ROLE].iter().any(|it| vm.tags.get(it).is_some());
            !vm.is_live() && !has_role
        });
        (is_going, recent.pause())
    }

    /// The machine if the lists have it, and how soon they should be read again.
    async fn listed(&self, call: &Call, max_age: Duration) -> Result<(Option<Machine>, Duration)> {
        let Call { arm, place, .. } = call;
        // One that is not listed yet is read by itself, so newer lists would be wasted on it.
        if max_age < Duration::from_secs(1) {
            let recent = self.recent(arm).await?;
            if recent.owned(call).is_none() {
                return Ok((None, recent.pause()));
            }
        }
        let statuses = self.statuses.get(arm.key(""), max_age, || async {
            let views = arm.vm_statuses().await?.into_iter();
            let views = views.filter_map(|vm| {
                Some((vm.resource.id?.to_lowercase(), vm.properties?.instance_view?.statuses))
            });
            Ok(Listed { by_key: views.collect(), reads_left: arm.reads_left() })
        });
        let (machines, statuses) = futures::try_join!(self.machines(arm, max_age), statuses)?;

        let id =
            arm.group().resource(format_args!("Microsoft.Compute/virtualMachines/{}", place.name));
        let found = machines.owned(call).cloned().zip(statuses.by_key.get(&id.to_lowercase()));
        let machine = found.map(|(machine, statuses)| Machine {
            vm: machine.vm.with_statuses(statuses),
            ..machine
        });
        Ok((machine, machines.pause().max(statuses.pause())))
    }

    /// The group's machines, as fresh as their number allows.
    async fn recent(&self, arm: &Arm) -> Result<Arc<Listed<Machine>>> {
        let pause = self.machines(arm, COUNT_MAX_AGE).await?.pause();
        self.machines(arm, pause / 2).await
    }

    async fn machines(&self, arm: &Arm, max_age: Duration) -> Result<Arc<Listed<Machine>>> {
        let read = || async {
            let machines = arm.vms().await?.into_iter().map(Machine::new);
            let by_key =
                machines.map(|machine| (machine.vm.handle.to_lowercase(), machine)).collect();
            Ok(Listed { by_key, reads_left: arm.reads_left() })
        };
        self.machines.get(arm.key(arm.group().name.as_str()), max_age, read).await
    }
}

/// The call's machine as it is now, if it is the caller's.
pub async fn owned(call: &Call) -> Result<Option<Machine>> {
    Ok(call
        .arm
        .vm(&call.place.name)
        .await?
        .map(Machine::new)
        .filter(|machine| machine.vm.tags.is_owned_by(&call.owner)))
}

async fn find(
    arm: &Arm,
    shared: &Attachments,
    kind: Attachment,
    name: &str,
    max_age: Duration,
) -> Result<Option<Attached>> {
    let name = Name::parse("name", name)?;
    if !max_age.is_zero()
        && let Some(listed) =
            shared.list(arm, kind, max_age).await?.iter().find(|it| name.is(&it.name))
    {
        return Ok(Some(listed.clone()));
    }
    Ok(arm.attachment(kind, &name).await?.as_ref().map(Attached::from_json))
}
