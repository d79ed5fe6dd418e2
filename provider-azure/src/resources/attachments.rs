//! The interfaces, public addresses and disks of a resource group, read once for all its machines.

use std::{sync::Arc, time::Duration};

use poolwright_provider_kit::{Owner, Result, SharedRead};
use serde_json::Value;
use tokio::time::Instant;

use super::vm::Provisioning;
use crate::{
    arm::{Arm, Attachment, ReadKey},
    id::Name,
    json::{items, text},
    tags::Tags,
};

/// A sweep waits this long, so that the machines that end together share its lists.
const GATHERING: Duration = Duration::from_millis(300);

pub struct Attachments(SharedRead<ReadKey, Vec<Attached>>);

/// What matters of an interface, a public address or a disk.
#[derive(Clone, Debug)]
pub struct Attached {
    pub name: String,
    pub tags: Tags,
    pub provisioning: Provisioning,
    /// Whether a VM or an interface holds it.
    pub in_use: bool,
    pub addresses: Vec<String>,
    /// The ids of an interface's public addresses.
    pub public_ips: Vec<String>,
}

impl Attached {
    pub fn from_json(resource: &Value) -> Self {
        let configurations = items(resource, "/properties/ipConfigurations");
        let each = |pointer| configurations.iter().map(move |it| text(it, pointer));
        let given = |text: &&str| !text.is_empty();
        let addresses =
            each("/properties/privateIPAddress").chain([text(resource, "/properties/ipAddress")]);
        let holders =
            ["/managedBy", "/properties/virtualMachine/id", "/properties/ipConfiguration/id"];
        Self {
            name: text(resource, "/name").to_owned(),
            tags: Tags::from_json(resource.get("tags")),
            provisioning: Provisioning::parse(text(resource, "/properties/provisioningState")),
            in_use: holders.iter().any(|pointer| !text(resource, pointer).is_empty()),
            addresses: addresses.filter(given).map(str::to_owned).collect(),
            public_ips: each("/properties/publicIPAddress/id")
                .filter(given)
                .map(str::to_owned)
                .collect(),
        }
    }
}

impl Attachments {
    pub fn new() -> Self {
        Self(SharedRead::new(1024))
    }

    pub async fn list(
        &self,
        arm: &Arm,
        kind: Attachment,
        max_age: Duration,
    ) -> Result<Arc<Vec<Attached>>> {
        let read =
            || async { Ok(arm.attachments(kind).await?.iter().map(Attached::from_json).collect()) };
        self.0.get(arm.key(&kind.collection(arm.group())), max_age, read).await
    }

    /// Deletes what `owner`'s VMs have left behind, and says what there still is.
    ///
    /// Azure deletes most of it with the VM, but not if the VM was adopted, or was never made.
    pub async fn sweep(&self, arm: &Arm, owner: &Owner) -> Result<Vec<String>> {
        let (asked, mut remaining) = (Instant::now(), Vec::new());
        tokio::time::sleep(GATHERING).await;
        for kind in Attachment::ALL {
            // Listing disks is costly, and they are much older than their VM's end.
            let max_age = asked.elapsed() + Duration::from_secs((kind == Attachment::Disk).into());
            let all = self.list(arm, kind, max_age).await?;
            for left in all.iter().filter(|it| it.tags.is_owned_by(owner)) {
                if left.provisioning != Provisioning::Deleting && !left.in_use {
                    arm.delete_attachment(kind, &Name::parse("name", &left.name)?).await?;
                }
                remaining.push(format!("{kind} {}", left.name));
            }
        }
        Ok(remaining)
    }
}
