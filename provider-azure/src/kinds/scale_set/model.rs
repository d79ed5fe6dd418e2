//! The scale set that a spec asks for, as Azure's JSON.

use poolwright_provider_kit::{Error, Result, short_digest};
use serde_json::{Value, json};

use super::{
    choices::Choices,
    found::{CHOICES, DATA, HISTORY, SHAPE, ScaleSet, image_of, shape},
    history::{History, Label},
    inherit::{keep_what_is_not_ours, switch_off_what_was_dropped},
    instance_mix::sizes_of,
};
use crate::{
    config::{
        CONFIG,
        pool::{Mode, PoolConfig, TEMPLATE},
        vm::Eviction,
    },
    json::{fingerprint, text, without_nulls},
    launch::{Launch, lockout::Lockout},
    resources::image_reference::{floats, image_name},
    role::Role,
    tags::{self, Marks, Tags},
};

pub struct Model {
    pub launch: Launch,
    pub role: Role,
    /// The scale set's JSON, without its capacity, tags or secrets.
    pub body: Value,
    /// A digest of everything that a VM is made from, except its bootstrap data.
    pub settings: String,
    /// The size and the image version in `body` follow from these, and are no part of `settings`.
    pub choices: Choices,
    /// How many sizes Azure has refused during this call.
    pub refusals: u32,
    /// The VMs' profile as the spec states it, with the names that a single VM's disks would have.
    stated: Value,
}

impl Model {
    pub fn new(mut launch: Launch, config: &PoolConfig) -> Result<Self> {
        let flexible = config.mode() == Mode::Flexible;
        let delete_option = flexible.then_some("Delete");
        let mut profile = launch.profile(delete_option, Eviction::Delete);
        profile["osProfile"]["computerNamePrefix"] = launch.host_name().into();
        profile["networkProfile"] = json!({
            "networkApiVersion": flexible.then_some("2020-11-01"),
            "networkInterfaceConfigurations": interfaces(&launch, delete_option),
        });
        let extensions = launch
            .extensions()
            .into_iter()
            .map(|it| json!({"name": it.name, "properties": it.properties}));
        profile["extensionProfile"] = json!({"extensions": extensions.collect::<Vec<_>>()});
        profile["scheduledEventsProfile"] = json!(config.template.notice.minutes.map(|minutes| {
            json!({"terminateNotificationProfile": {"enable": true, "notBeforeTimeout": format!("PT{minutes}M")}})
        }));

        let (identity, capabilities) = (launch.managed_identity(), launch.capabilities());
        let stated = profile.clone();
        // Azure refuses names for the disks of a scale set.
        drop_disk_names(&mut profile);
        let suffix = |index| format!("{TEMPLATE}.dataDisks[{index}].nameSuffix");
        launch.ignored_fields.extend((0..launch.vm.data_disks.len()).map(suffix));
        let settings = digest(&launch, &profile);
        profile["storageProfile"]["diskControllerType"] = json!(launch.disk_controller());
        if launch.vm.spot.is_some() && config.template.notice.minutes.is_some() {
            let field = format!("{TEMPLATE}.terminateNotificationTimeout");
            launch.objection =
                Some(Error::invalid(field, "spot VMs cannot have a termination notice; remove it"));
        }
        let zone_balance = config.set.zone_balance.filter(|_| launch.zones.len() > 1);
        if config.set.zone_balance == Some(true) && zone_balance.is_none() {
            launch.ignored_fields.push(format!("{CONFIG}.zoneBalance"));
        }
        let body = without_nulls(json!({
            "location": launch.location.as_str(),
            "extendedLocation": launch.edge_zone,
            "zones": Some(&launch.zones).filter(|zones| !zones.is_empty()),
            "sku": {"name": launch.size.name, "tier": "Standard"},
            "plan": launch.image.plan,
            "identity": identity,
            "properties": {
                "orchestrationMode": config.mode().name(),
                "singlePlacementGroup": false,
                // Azure must neither start spare VMs that join and vanish, nor restart any undrained.
                "overprovision": (!flexible).then_some(false),
                "upgradePolicy": (!flexible).then(|| json!({"mode": "Manual"})),
                "platformFaultDomainCount": config.set.platform_fault_domain_count.or(flexible.then_some(1)),
                "zoneBalance": zone_balance,
                "additionalCapabilities": capabilities,
                "virtualMachineProfile": profile,
            },
        }));
        let (role, choices) = (Role::of(&launch)?, Choices::default());
        // The role and the choices each take a tag, and there is one to spare.
        let has_choices = !launch.fallback_sizes.is_empty() || floats(&launch.image.reference);
        if role.id().is_some() && has_choices && launch.tags.is_full() {
            let message = "there is room for 35 tags, with the cluster's, beside a role and a fallback or an image of latest; remove one";
            launch.objection = Some(Error::invalid(format!("{CONFIG}.additionalTags"), message));
        }
        Ok(Self { role, launch, body, settings, choices, refusals: 0, stated })
    }

    /// Fills in from an existing scale set what the spec leaves open. If the spec then describes VMs
    /// that the set has, however it was spelled for them, the model takes their revision.
    pub fn fit(&mut self, found: &ScaleSet) {
        let mut named = self.stated.clone();
        let policy = &found.profile()["evictionPolicy"];
        if self.launch.vm.spot.as_ref().is_some_and(|it| it.eviction_policy.is_none())
            && !policy.is_null()
        {
            named["evictionPolicy"] = policy.clone();
            self.body["properties"]["virtualMachineProfile"]["evictionPolicy"] = policy.clone();
        }
        let mut unnamed = named.clone();
        drop_disk_names(&mut unnamed);
        self.settings = digest(&self.launch, &unnamed);

        let stated = self.launch.vm.os_disk.disk_size_gb;
        let current = found.profile()["storageProfile"]["osDisk"]["diskSizeGB"].as_i64();
        let current = current.and_then(|size| i32::try_from(size).ok());
        for spelled in [stated, None, current] {
            for mut profile in [unnamed.clone(), named.clone()] {
                profile["storageProfile"]["osDisk"]["diskSizeGB"] = json!(spelled);
                let settings = digest(&self.launch, &profile);
                let label = Label::of(&self.revision_of(&settings));
                let mut earlier = found
                    .live()
                    .filter(|vm| found.history.era_of(vm).is_some_and(|era| era.label == label));
                let actual = match found.revision().starts_with(&settings) {
                    true => Some(current),
                    false => earlier.next().map(|vm| vm.os_disk_gb),
                };
                if let Some(actual) =
                    actual.filter(|it| stated.is_none_or(|_| stated == spelled || stated == *it))
                {
                    self.settings = settings;
                    // Azure would keep the size of a change that is being undone.
                    if let (None, Some(size)) = (stated, actual) {
                        let profile = &mut self.body["properties"]["virtualMachineProfile"];
                        profile["storageProfile"]["osDisk"]["diskSizeGB"] = size.into();
                    }
                    return;
                }
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let is_flexible =
            text(&self.body, "/properties/orchestrationMode") == Mode::Flexible.name();
        let requested = self.launch.image_version.as_deref();
        let deleted =
            requested.filter(|_| self.choices.required_version() != requested).map(|version| {
                format!(
                    "version {version} of the image is gone, so new VMs boot {}",
                    image_name(image_of(&self.body))
                )
            });
        let of_launch = self.launch.warnings(is_flexible, false).into_iter();
        of_launch.chain(self.role.warning()).chain(deleted).collect()
    }

    /// Fails if no scale set may be made from it.
    pub fn check_as_new(&self) -> Result<()> {
        self.role.check()?;
        self.launch.check_as_new()
    }

    /// Comes from content alone, so that undoing a change brings the old revision back.
    pub fn revision(&self) -> String {
        self.revision_of(&self.settings)
    }

    /// Whether `found` would launch another size than the one that has been chosen.
    pub fn changes_size_of(&self, found: &ScaleSet) -> bool {
        self.choices.preferred_size.is_some() && sizes_of(&self.body) != sizes_of(&found.body)
    }

    /// Whether `found` would launch another version of the image than the one that has been chosen.
    pub fn changes_version_of(&self, found: &ScaleSet) -> bool {
        self.choices.image.is_some()
            && image_name(image_of(&self.body)) != image_name(image_of(&found.body))
    }

    fn revision_of(&self, settings: &str) -> String {
        let bootstrap = self.launch.bootstrap.as_ref().map_or("", |bootstrap| &bootstrap.revision);
        format!("{settings}-{}", short_digest(bootstrap, 12))
    }

    pub fn data_digest(&self) -> String {
        short_digest(self.launch.custom_data().unwrap_or_default(), 12)
    }

    /// The tags in `found`, with the spec's tags and the owner tag applied. It does not change the
    /// tags that describe the model.
    pub fn tags_over(&self, found: &Tags) -> Tags {
        let mut tags = found.updated_with(&self.launch.tags, &self.launch.owner);
        self.role.record_in(&mut tags);
        tags
    }

    /// Records in `tags` that the scale set has this revision.
    pub fn stamp(&self, tags: &mut Tags) {
        let launch = &self.launch;
        let extensions = launch.extensions().into_iter().map(|extension| extension.name);
        let parts =
            extensions.chain(launch.user_assigned.clone()).chain(launch.outbound_pool.clone());
        tags.record(tags::PARTS, Marks::of(parts).as_str());
        tags.record(tags::REVISION, &self.revision());
    }

    /// The request that makes the scale set, or with `found` replaces its model.
    pub fn request(
        &self,
        found: Option<&ScaleSet>,
        capacity: i32,
        mut tags: Tags,
        lockout: &Lockout,
    ) -> Value {
        let mut body = self.body.clone();
        let profile = &mut body["properties"]["virtualMachineProfile"];
        match found {
            None => {
                self.launch.add_secrets(profile, lockout);
                tags.record(HISTORY, &History::beginning(self.launch.zones.len()).to_tag());
            }
            Some(found) => {
                let mut lockout = lockout.keeping(found.ssh_key());
                // Adopted VMs could not be folded into a model with another key.
                if found.revision() == self.revision() && !found.ssh_key().is_empty() {
                    lockout.ssh_key = found.ssh_key().to_owned();
                }
                self.launch.add_secrets(profile, &lockout);
                keep_what_is_not_ours(&mut body, found);
                switch_off_what_was_dropped(&mut body, found);
            }
        }
        self.stamp(&mut tags);
        tags.record(CHOICES, &self.choices.to_tag());
        tags.record(SHAPE, &shape(&body));
        tags.record(DATA, &self.data_digest());
        body["tags"] = tags.to_json();
        body["sku"]["capacity"] = capacity.into();
        body
    }

    /// The patch that gives `found` the model's custom data and choices, and leaves the rest alone.
    pub fn data_patch(&self, found: &ScaleSet, capacity: i32, mut tags: Tags) -> Value {
        let mut after = found.body.clone();
        if self.changes_size_of(found) {
            after["sku"]["name"] = self.body["sku"]["name"].clone();
        }
        let image = self.changes_version_of(found).then(|| image_of(&self.body));
        if let Some(image) = image {
            after["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"] =
                image.clone();
        }
        tags.record(SHAPE, &shape(&after));
        tags.record(DATA, &self.data_digest());
        json!({
            "sku": {"name": after["sku"]["name"], "capacity": capacity},
            "tags": tags.to_json(),
            "properties": {"virtualMachineProfile": {
                "osProfile": {"customData": self.launch.custom_data()},
                "storageProfile": image.map(|image| json!({"imageReference": image})),
            }},
        })
    }
}

fn digest(launch: &Launch, profile: &Value) -> String {
    let (identity, capabilities) = (launch.managed_identity(), launch.capabilities());
    fingerprint(&json!([launch.size.name, launch.image.plan, identity, capabilities, profile]))
}

fn drop_disk_names(profile: &mut Value) {
    for disk in profile["storageProfile"]["dataDisks"].as_array_mut().into_iter().flatten() {
        disk["name"].take();
    }
}

fn interfaces(launch: &Launch, delete_option: Option<&str>) -> Vec<Value> {
    let interface = |(index, nic): (usize, &crate::launch::Interface)| {
        json!({"name": format!("{}-nic-{index}", launch.place.name), "properties": {
            "primary": index == 0,
            "enableIPForwarding": true,
            "enableAcceleratedNetworking": nic.accelerated,
            "deleteOption": delete_option,
            "ipConfigurations": nic.ip_configurations(launch.outbound_pool.as_deref().filter(|_| index == 0)),
        }})
    };
    launch.interfaces.iter().enumerate().map(interface).collect()
}
