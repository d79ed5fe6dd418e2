//! The kinds of pool and machine that runs use, and their manifests.

use anyhow::Result;
use poolwright_azure_sim::{COMMUNITY_IMAGES, GOOD_IMAGE_ID, SUBSCRIPTION_ID};
use poolwright_sandbox::{self as sandbox, Cloud, HOLD_ANNOTATION, KUBERNETES_VERSION, Manifest};
use serde_json::{Value, json};

/// What a run's instances belong to. Machine sets are rolled by a MachineDeployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// An Auto Scaling group that core rolls.
    Group,
    /// An Auto Scaling group that an instance refresh rolls, and whose zones AWS may even out.
    RefreshedGroup,
    /// An EKS node group.
    NodeGroup,
    /// A machine set of EC2 instances.
    Ec2Set,
    /// A Uniform scale set.
    Uniform,
    /// A Flexible scale set.
    Flexible,
    /// A machine set of Azure VMs.
    VmSet,
}

/// What instances boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// The one that a run starts with, which its Kubernetes version picks.
    First,
    /// Another good one.
    Second,
    /// One whose instances never join.
    Broken,
    /// One on whose instances Pods crash.
    Crashing,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::Group,
        Self::RefreshedGroup,
        Self::NodeGroup,
        Self::Ec2Set,
        Self::Uniform,
        Self::Flexible,
        Self::VmSet,
    ];

    pub(crate) fn cloud(self) -> Cloud {
        match self {
            Self::Group | Self::RefreshedGroup | Self::Ec2Set => Cloud::Aws,
            Self::NodeGroup => Cloud::Eks,
            Self::Uniform | Self::Flexible | Self::VmSet => Cloud::Azure,
        }
    }

    pub(crate) fn is_pool(self) -> bool {
        !matches!(self, Self::Ec2Set | Self::VmSet)
    }

    /// The kind of the object that has the replicas.
    pub(crate) fn owner(self) -> &'static str {
        if self.is_pool() { "MachinePool" } else { "MachineDeployment" }
    }

    /// The kind of each Machine's infrastructure object.
    pub(crate) fn member(self) -> String {
        match self.is_pool() {
            true => format!("{}Machine", self.cloud().pool_kind()),
            false => self.cloud().machine_kind().to_owned(),
        }
    }

    /// How far above its size a rollout may go. EKS adds two for each of the three zones, but no
    /// more than the size.
    pub(crate) fn surge(self, size: usize) -> usize {
        if self == Self::NodeGroup { size.clamp(1, 6) } else { 1 }
    }

    pub(crate) fn image_id(self, image: Image) -> String {
        match (image, self.cloud()) {
            (Image::First, Cloud::Azure) => {
                let (gallery, version) = (COMMUNITY_IMAGES, &KUBERNETES_VERSION[1..]);
                format!("{gallery}/capi-ubun2-2404/Versions/{version}")
            }
            (Image::First, _) => poolwright_aws_sim::image_id(KUBERNETES_VERSION, "x86_64"),
            (Image::Crashing, Cloud::Azure) => GOOD_IMAGE_ID.to_owned(),
            (Image::Crashing, _) => poolwright_aws_sim::image_id("v1.34.2", "x86_64"),
            (Image::Second, cloud) => cloud.image_id(sandbox::Image::Newer),
            (Image::Broken, cloud) => cloud.image_id(sandbox::Image::Broken),
        }
    }

    /// That of the image's kubelet. Upstream's core calls no Machine up to date that declares another.
    pub(crate) fn version(self, image: Image) -> &'static str {
        match (image, self) {
            (Image::Second, Self::Ec2Set) => "v1.34.4",
            _ => KUBERNETES_VERSION,
        }
    }

    /// How a spec names an image. A node group cannot change between EKS's images and others, so
    /// it names even its first.
    fn image_field(self, image: Image) -> Value {
        match image {
            Image::First if self != Self::NodeGroup => Value::Null,
            _ => json!({"id": self.image_id(image)}),
        }
    }

    /// A run's Cluster. On AWS it has a region to itself, so that every call can be told to be its.
    pub(crate) fn cluster(self, run: &str) -> Result<Manifest> {
        // The stand-in's kubeconfig would lead past the proxy.
        let hold = json!({"metadata": {"annotations": {HOLD_ANNOTATION: "kubeconfig"}}});
        let cluster = self.cloud().cluster(run)?.with("Cluster", hold)?;
        let region = json!({"spec": {"region": region(run)}});
        match self.cloud() {
            Cloud::Aws => cluster.with("AWSCluster", region),
            Cloud::Eks => cluster.with("AWSManagedControlPlane", region),
            Cloud::Azure => Ok(cluster),
        }
    }

    /// A pool or deployment in a run's Cluster, with all that it refers to.
    pub(crate) fn manifest(self, run: &str, name: &str, size: usize) -> Result<Manifest> {
        let owner = json!({"kind": self.owner(), "spec": {"replicas": size}});
        if !self.is_pool() {
            let set = self.cloud().set(run, name)?.only("MachineSet").with("MachineSet", owner)?;
            let templates = self.templates(run, name, Image::First)?;
            return Ok(Value::from([templates.objects(), set.objects()].concat()).into());
        }
        let kind = self.cloud().pool_kind();
        let pool = (self.cloud().pool(run, name)?.with("MachinePool", owner)?)
            .with(kind, json!({"spec": self.settings(run)}))?
            .with(kind, self.image_patch(Image::First))?;
        if self != Self::NodeGroup {
            return Ok(pool);
        }
        // An image of one's own needs bootstrap data.
        let config = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": name});
        let spec = json!({"bootstrap": {"dataSecretName": null, "configRef": config}});
        let pool = pool.with("MachinePool", json!({"spec": {"template": {"spec": spec}}}))?;
        let config = Cloud::Aws.pool(run, name)?.only("KubeadmConfig");
        Ok(Value::from([pool.objects(), config.objects()].concat()).into())
    }

    /// What makes this kind of the example. An identity gives Azure one more thing to leak.
    fn settings(self, run: &str) -> Value {
        let role = json!({
            "definitionID": "/providers/Microsoft.Authorization/roleDefinitions/acdd72a7-3385-48ef-bd42-f606fba81ae7",
            "scope": format!("/subscriptions/{SUBSCRIPTION_ID}/resourceGroups/{run}"),
        });
        match self {
            Self::Group | Self::NodeGroup | Self::Ec2Set => json!({}),
            Self::RefreshedGroup => {
                let rebalancing = json!({"processes": {"azRebalance": false}});
                json!({"rollout": null, "refreshPreferences": {}, "suspendProcesses": rebalancing})
            }
            Self::Uniform | Self::VmSet => {
                json!({"identity": "SystemAssigned", "systemAssignedIdentityRole": role})
            }
            Self::Flexible => json!({"orchestrationMode": "Flexible"}),
        }
    }

    /// The patch that gives a pool's infrastructure object an image.
    pub(crate) fn image_patch(self, image: Image) -> Value {
        let image = self.image_field(image);
        match self.cloud() {
            Cloud::Aws | Cloud::Eks => json!({"spec": {"awsLaunchTemplate": {"ami": image}}}),
            Cloud::Azure => json!({"spec": {"template": {"image": image}}}),
        }
    }

    /// An instance type that only the runs with a shortage ask for.
    pub(crate) fn scarce_type(self) -> &'static str {
        if self.cloud() == Cloud::Azure { "Standard_D8s_v3" } else { "m5a.large" }
    }

    /// The patch that has a pool prefer that type.
    pub(crate) fn scarce_patch(self) -> Value {
        let scarce = self.scarce_type();
        json!({"spec": match self.cloud() {
            Cloud::Aws => json!({
                "awsLaunchTemplate": {"instanceType": scarce},
                "fallback": {"instanceTypes": ["t3.large"]},
            }),
            Cloud::Eks => json!({"instanceType": scarce, "fallback": {"instanceTypes": ["t3.large"]}}),
            Cloud::Azure => json!({
                "template": {"vmSize": scarce},
                "fallback": {"vmSizes": ["Standard_D2s_v3"]},
            }),
        }})
    }

    /// The kind of a pool's infrastructure object, or of a deployment's machine template.
    pub(crate) fn infrastructure(self) -> String {
        match self.is_pool() {
            true => self.cloud().pool_kind().to_owned(),
            false => format!("{}Template", self.cloud().machine_kind()),
        }
    }

    /// A deployment's machine template and bootstrap template for an image, which share a name.
    pub(crate) fn templates(self, run: &str, deployment: &str, image: Image) -> Result<Manifest> {
        let name = match image {
            Image::First => deployment.to_owned(),
            Image::Second => format!("{deployment}-second"),
            Image::Broken => format!("{deployment}-broken"),
            Image::Crashing => format!("{deployment}-crashing"),
        };
        let mut spec = self.settings(run);
        spec[if self == Self::VmSet { "image" } else { "ami" }] = self.image_field(image);
        let templates = self.cloud().set(run, &name)?.without("MachineSet");
        templates.with(&self.infrastructure(), json!({"spec": {"template": {"spec": spec}}}))
    }
}

pub(crate) fn region(run: &str) -> String {
    format!("us-{run}-1")
}
