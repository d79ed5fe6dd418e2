//! What the calls of one identity in one region share: the clients, and their recent reads.

mod cache;
mod channels;
mod hook_audits;
mod inventory;
mod lookups;
mod machine_reads;
mod notices;
mod shortages;

use std::ops::Deref;

use tokio::time::Instant;

pub(crate) use self::cache::Sessions;
use self::{
    channels::Channels,
    hook_audits::HookAudits,
    inventory::Inventory,
    lookups::{Lookup, Lookups},
    machine_reads::MachineReads,
    notices::NoticeReads,
    shortages::Shortages,
};
use crate::aws::Aws;

/// An [`Aws`] with caches. Its own methods may answer from a recent read, and those of `Aws` never do.
pub(crate) struct Session {
    aws: Aws,
    inventory: Inventory,
    lookups: Lookups,
    machine_reads: MachineReads,
    channels: Channels,
    notices: NoticeReads,
    pub shortages: Shortages,
    pub hook_audits: HookAudits,
    /// What was written before this is not among the recent writes.
    pub opened: Instant,
    /// By EKS cluster and instance profile.
    pub node_roles: Lookup<(String, String), Option<RoleAndEntry>>,
}

/// The ARN of a role, and the type of its access entry if it has one.
type RoleAndEntry = (String, Option<String>);

impl Session {
    fn new(aws: Aws) -> Self {
        Self {
            aws,
            inventory: Inventory::default(),
            lookups: Lookups::default(),
            machine_reads: MachineReads::default(),
            channels: Channels::default(),
            notices: NoticeReads::default(),
            shortages: Shortages::default(),
            opened: Instant::now(),
            hook_audits: HookAudits::default(),
            node_roles: Lookup::default(),
        }
    }
}

impl Deref for Session {
    type Target = Aws;

    fn deref(&self) -> &Aws {
        &self.aws
    }
}
