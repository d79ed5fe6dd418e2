//! A cloud in memory, whose instances run as soon as they are asked for.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use poolwright_provider_kit::Owner;
use poolwright_provider_kit::proto::{
    Address, Instance, InstanceState, ListInstancesResponse, Notice, NoticeKind, time,
};
use tokio::sync::{mpsc, watch};

use crate::nodes::Host;

pub(crate) struct Cloud {
    groups: HashMap<Owner, Group>,
    /// How many instances have ever been launched.
    pub(crate) launched: usize,
    /// How often a group has been listed.
    pub(crate) lists: u64,
    /// Counts the calls that would write to a real cloud.
    pub(crate) writes: watch::Sender<u64>,
    /// Whether it has core ask for notices between polls, as AWS does for spot instances.
    pub(crate) is_spot: bool,
    /// When it would take an instance back, by id.
    pub(crate) deadlines: HashMap<String, SystemTime>,
    boot: mpsc::UnboundedSender<Host>,
}

#[derive(Default)]
struct Group {
    /// The Kubernetes version, which is all that an instance can be outdated by.
    version: String,
    hosts: Vec<Host>,
}

impl Cloud {
    pub(crate) fn new(boot: mpsc::UnboundedSender<Host>) -> Self {
        let (groups, writes, deadlines) = Default::default();
        Self { groups, launched: 0, lists: 0, writes, is_spot: false, deadlines, boot }
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.groups.values().flat_map(|group| &group.hosts)
    }

    /// The ids of a group's instances, if it exists.
    pub(crate) fn ids(&self, owner: &Owner) -> Option<Vec<String>> {
        Some(self.groups.get(owner)?.hosts.iter().map(|host| host.name.clone()).collect())
    }

    /// Makes the group if need be, ends the named instances, and launches up to `size`. Returns the
    /// revision of its settings.
    pub(crate) fn shape(
        &mut self,
        owner: Owner,
        version: Option<String>,
        ended: &[String],
        size: usize,
    ) -> String {
        let cluster = owner.to_pool().cluster;
        let group = self.groups.entry(owner).or_default();
        if let Some(version) = version {
            group.version = version;
        }
        let ended: HashSet<_> = ended.iter().collect();
        group.hosts.retain(|host| !ended.contains(&host.name));
        group.hosts.resize_with(size, || {
            let host = Host::new(self.launched, cluster.clone(), &group.version);
            self.launched += 1;
            let _ = self.boot.send(host.clone());
            host
        });
        group.version.clone()
    }

    pub(crate) fn remove(&mut self, owner: &Owner) {
        self.groups.remove(owner);
    }

    pub(crate) fn list(&self, owner: &Owner) -> Option<ListInstancesResponse> {
        let group = self.groups.get(owner)?;
        let instance = |host: &Host| Instance {
            id: host.name.clone(),
            provider_id: host.provider_id(),
            state: InstanceState::Running.into(),
            outdated: host.version != group.version,
            zone: "zone-a".to_owned(),
            addresses: vec![Address { r#type: "InternalIP".to_owned(), address: host.address() }],
            notice: self.deadlines.get(&host.name).map(|deadline| Notice {
                kind: NoticeKind::Interruption.into(),
                deadline: Some(time::to_timestamp(*deadline)),
                message: "marked-for-termination".to_owned(),
            }),
            ..Default::default()
        };
        Some(ListInstancesResponse {
            instances: group.hosts.iter().map(instance).collect(),
            size: group.hosts.len().try_into().unwrap_or(i32::MAX),
            revision: group.version.clone(),
            notice_poll_after: self.is_spot.then(|| time::to_duration(Duration::from_secs(10))),
            ..Default::default()
        })
    }
}
