//! Finds a machine's instances as they are now, in one request with the others that ask meanwhile.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use poolwright_provider_kit::{Result, SharedRead};

use super::Session;
use crate::{
    aws::{MACHINE_READS, Selection},
    resources::Ec2Instance,
    tags,
};

/// EC2 takes 200 values in a request's filters.
const OWNERS_AT_ONCE: usize = 100;

type ByOwner = HashMap<String, Vec<Ec2Instance>>;

pub(super) struct MachineReads {
    /// The owners that the next read is for.
    asking: Mutex<BTreeSet<String>>,
    reads: SharedRead<(), ByOwner>,
}

impl Default for MachineReads {
    fn default() -> Self {
        Self { asking: Mutex::default(), reads: SharedRead::new(1) }
    }
}

impl Session {
    /// The owner's instances that EC2 still lists, from a read that begins after this call.
    pub async fn instances_now(&self, owner: &str) -> Result<Vec<Ec2Instance>> {
        let MachineReads { asking, reads } = &self.machine_reads;
        asking.lock().insert(owner.to_owned());
        let read = || {
            let owners = Vec::from_iter(std::mem::take(&mut *asking.lock()));
            self.read_together(owners)
        };
        match reads.get((), Duration::ZERO, read).await?.get(owner) {
            Some(instances) => Ok(instances.clone()),
            None => Ok(Ec2Instance::describe(self, &owned_by([owner])).await?),
        }
    }

    /// Has an entry for each owner of which EC2's answer is sure.
    async fn read_together(&self, owners: Vec<String>) -> Result<ByOwner> {
        self.pacers.acquire(MACHINE_READS).await?;
        let mut by_owner = ByOwner::new();
        for owners in owners.chunks(OWNERS_AT_ONCE) {
            let which = owned_by(owners.iter().map(String::as_str));
            if let Some(found) = Ec2Instance::describe_at_once(self, &which).await? {
                let entry = |owner: &String| {
                    let own = found.iter().filter(|it| it.tags.get(tags::OWNER) == Some(owner));
                    (owner.clone(), own.cloned().collect())
                };
                by_owner.extend(owners.iter().map(entry));
            }
        }
        Ok(by_owner)
    }
}

fn owned_by<'a>(owners: impl IntoIterator<Item = &'a str>) -> Selection {
    Selection::matching(&format!("tag:{}", tags::OWNER), owners)
}
