//! An instance as EC2 describes it.

use std::{collections::HashMap, time::SystemTime};

use aws_sdk_ec2::{
    operation::describe_instances::builders::DescribeInstancesFluentBuilder,
    types::{self as ec2, InstanceLifecycleType, InstanceStateName},
};
use poolwright_proto::{Address, Instance, InstanceState, time};

use crate::{
    aws::{Aws, Failure, Selection, from_ec2_tags},
    config::given,
    tags::{self, Tags},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Ec2Instance {
    pub id: String,
    pub zone: String,
    pub instance_type: String,
    pub image: String,
    pub vpc: String,
    pub subnet: String,
    /// The ARN of its instance profile.
    pub profile: Option<String>,
    pub client_token: String,
    pub power: Power,
    /// EC2's words on the last change of state.
    pub state_reason: String,
    pub launched: Option<SystemTime>,
    pub spot: bool,
    pub addresses: Vec<Address>,
    pub tags: Tags,
    pub volumes: Vec<String>,
    /// The first network interface, and its security groups.
    pub interface: Option<(String, Vec<String>)>,
    pub metadata: Option<ec2::InstanceMetadataOptionsResponse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Power {
    #[default]
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl Ec2Instance {
    pub async fn describe(aws: &Aws, which: &Selection) -> Result<Vec<Self>, Failure> {
        let request = Self::request(aws, which);
        let page = |token| request.clone().set_next_token(token).send();
        let found =
            aws.pages("ec2:DescribeInstances", page, |it| (it.reservations, it.next_token)).await?;
        Ok(Self::all_in(found))
    }

    /// The same, if EC2 answers in one page. A list of many can lose an entry between pages.
    pub async fn describe_at_once(
        aws: &Aws,
        which: &Selection,
    ) -> Result<Option<Vec<Self>>, Failure> {
        let request = Self::request(aws, which);
        let page = aws.read("ec2:DescribeInstances", || request.clone().send()).await?;
        let is_whole = page.next_token.is_none_or(|next| next.is_empty());
        Ok(is_whole.then(|| Self::all_in(page.reservations.unwrap_or_default())))
    }

    fn request(aws: &Aws, which: &Selection) -> DescribeInstancesFluentBuilder {
        let request = aws.ec2.describe_instances().set_instance_ids(which.ids());
        request.set_filters(which.filters()).set_max_results(which.page_size(1000))
    }

    fn all_in(reservations: Vec<ec2::Reservation>) -> Vec<Self> {
        reservations.into_iter().filter_map(|it| it.instances).flatten().map(Self::from).collect()
    }

    /// The live instances that have a cluster's tag, whoever launched them.
    pub async fn of_cluster(aws: &Aws, cluster: &str) -> Result<Vec<Self>, Failure> {
        let tagged =
            Selection::matching("tag-key", [format!("{}{cluster}", tags::KUBERNETES_CLUSTER)]);
        Self::describe(aws, &tagged.and("instance-state-name", ["pending", "running"])).await
    }

    pub fn security_groups(&self) -> &[String] {
        self.interface.as_ref().map_or(&[], |(_, groups)| groups)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.power, Power::ShuttingDown | Power::Terminated)
    }

    pub fn report(&self) -> Instance {
        let state = match self.power {
            Power::Pending => InstanceState::Pending,
            Power::Running => InstanceState::Running,
            Power::Stopping | Power::Stopped => InstanceState::Stopped,
            Power::ShuttingDown | Power::Terminated => InstanceState::Terminating,
        };
        Instance {
            id: self.id.clone(),
            provider_id: provider_id(&self.zone, &self.id),
            state: state.into(),
            zone: self.zone.clone(),
            addresses: self.addresses.clone(),
            create_time: self.launched.map(time::to_timestamp),
            interruptible: self.spot,
            image_id: self.image.clone(),
            powered_off: self.power == Power::Stopped,
            ..Default::default()
        }
    }
}

pub(crate) fn provider_id(zone: &str, id: &str) -> String {
    if zone.is_empty() { String::new() } else { format!("aws:///{zone}/{id}") }
}

impl From<ec2::Instance> for Ec2Instance {
    fn from(found: ec2::Instance) -> Self {
        let addresses = [
            ("InternalIP", found.private_ip_address()),
            ("InternalIP", found.ipv6_address()),
            ("InternalDNS", found.private_dns_name()),
            ("ExternalIP", found.public_ip_address()),
            ("ExternalDNS", found.public_dns_name()),
        ];
        let address = |(kind, text): (&str, Option<&str>)| {
            Some(Address { r#type: kind.to_owned(), address: given(text?)? })
        };
        let first = found
            .network_interfaces()
            .iter()
            .find(|interface| interface.attachment().is_none_or(|it| it.device_index == Some(0)));
        let interface = first.and_then(|first| {
            let groups = first.groups().iter().filter_map(|group| group.group_id.clone());
            Some((first.network_interface_id.clone()?, groups.collect()))
        });
        // A volume that was attached later is a Pod's, and not ours to tag.
        let disks = found.block_device_mappings().iter().filter_map(|it| it.ebs());
        let disks = disks.filter(|disk| disk.delete_on_termination == Some(true));
        Self {
            addresses: addresses.into_iter().filter_map(address).collect(),
            volumes: disks.filter_map(|disk| disk.volume_id.clone()).collect(),
            interface,
            power: match found.state().and_then(|state| state.name()) {
                Some(InstanceStateName::Running) => Power::Running,
                Some(InstanceStateName::Stopping) => Power::Stopping,
                Some(InstanceStateName::Stopped) => Power::Stopped,
                Some(InstanceStateName::ShuttingDown) => Power::ShuttingDown,
                Some(InstanceStateName::Terminated) => Power::Terminated,
                _ => Power::Pending,
            },
            id: found.instance_id.unwrap_or_default(),
            zone: found.placement.and_then(|it| it.availability_zone).unwrap_or_default(),
            instance_type: found.instance_type.map(|it| it.as_str().to_owned()).unwrap_or_default(),
            image: found.image_id.unwrap_or_default(),
            client_token: found.client_token.unwrap_or_default(),
            subnet: found.subnet_id.unwrap_or_default(),
            profile: found.iam_instance_profile.and_then(|it| it.arn),
            vpc: found.vpc_id.unwrap_or_default(),
            state_reason: found.state_reason.and_then(|it| it.message).unwrap_or_default(),
            launched: found.launch_time.and_then(|at| at.try_into().ok()),
            spot: found.instance_lifecycle == Some(InstanceLifecycleType::Spot),
            tags: from_ec2_tags(found.tags),
            metadata: found.metadata_options,
        }
    }
}

/// The instances of a region, indexed so that a pool finds its own without scanning them all.
#[derive(Default)]
pub(crate) struct Ec2Instances {
    by_id: HashMap<String, Ec2Instance>,
    ids_by_owner: HashMap<String, Vec<String>>,
}

impl Ec2Instances {
    pub fn get(&self, id: &str) -> Option<&Ec2Instance> {
        self.by_id.get(id)
    }

    pub fn owned_by(&self, owner: &str) -> impl Iterator<Item = &Ec2Instance> {
        self.ids_by_owner.get(owner).into_iter().flatten().filter_map(|id| self.get(id))
    }

    pub fn all(&self) -> impl Iterator<Item = &Ec2Instance> {
        self.by_id.values()
    }
}

impl From<Vec<Ec2Instance>> for Ec2Instances {
    fn from(instances: Vec<Ec2Instance>) -> Self {
        let by_id: HashMap<_, _> = instances.into_iter().map(|it| (it.id.clone(), it)).collect();
        let mut ids_by_owner = HashMap::<_, Vec<_>>::new();
        for (id, instance) in &by_id {
            if let Some(owner) = instance.tags.get(tags::OWNER) {
                ids_by_owner.entry(owner.clone()).or_default().push(id.clone());
            }
        }
        Self { by_id, ids_by_owner }
    }
}
