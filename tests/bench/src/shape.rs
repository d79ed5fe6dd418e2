//! What a workload's fleet is made of, and its manifests.

use std::fs;

use anyhow::Result;
use poolwright_sandbox::{HOLD_ANNOTATION, KUBERNETES_VERSION, Manifest, repository};
use serde_json::{Value, json};

use crate::plan::Workload;

/// One for each shard. Core is held to its own, so that it leaves the floor's objects alone.
pub(crate) const NAMESPACES: [&str; 2] = ["fleet", "second-fleet"];
/// The Cluster of all groups, unless each has its own.
pub(crate) const CLUSTER: &str = "bench";
pub(crate) const NEXT_VERSIONS: [&str; 2] = ["v1.34.4", "v1.34.5"];

const CLUSTER_API: &str = "cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
/// The instant cloud's Machines share one Secret, so that no bootstrap provider is timed.
const BOOTSTRAP_SECRET: &str = "user-data";

/// Where the instances run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Instant,
    Aws,
    Azure,
}

impl Backend {
    /// The sandbox's name for its provider, and the start of the names of its examples.
    pub(crate) fn provider(self) -> &'static str {
        match self {
            Self::Instant => "instant",
            Self::Aws => "aws",
            Self::Azure => "azure",
        }
    }

    fn example(self, part: &str, name: &str) -> Result<Manifest> {
        let example = format!("{}-{part}", self.provider());
        let text = fs::read_to_string(repository().join(format!("examples/{example}.yaml")))?;
        let cluster = format!("{}-demo", self.provider());
        Manifest::parse(&text.replace(&example, name).replace(&cluster, CLUSTER))
    }
}

/// So many pools or sets of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) kind: &'static str,
    pub(crate) groups: usize,
    pub(crate) size: usize,
    pub(crate) backend: Backend,
    /// Each group has a Cluster of its own name.
    pub(crate) own_clusters: bool,
    pub(crate) shards: usize,
}

impl Shape {
    pub(crate) fn of(workload: Workload, machines: usize) -> Self {
        use Workload::*;
        let (groups, size) = match workload {
            Small => (1, 10),
            Pool | Set => (1, machines),
            Pools => (machines / 10, 10),
            Rollout => (1, machines / 2),
            Crowd => (1, machines.div_ceil(50)),
            Large => (1, machines * 10),
            Clusters | Shards => (machines, 10),
            Aws | AwsSet | Azure | AzureSet => (1, machines / 10),
            // A scale set holds 1,000 at most.
            AwsLarge | AzureLarge => (5, machines),
        };
        Self {
            kind: match workload {
                Set | AwsSet | AzureSet => "MachineSet",
                _ => "MachinePool",
            },
            groups,
            size,
            backend: match workload {
                Aws | AwsSet | AwsLarge => Backend::Aws,
                Azure | AzureSet | AzureLarge => Backend::Azure,
                _ => Backend::Instant,
            },
            own_clusters: matches!(workload, Clusters | Shards),
            shards: if workload == Shards { 2 } else { 1 },
        }
    }

    pub(crate) fn machines(self) -> usize {
        self.groups * self.size
    }

    pub(crate) fn name(group: usize) -> String {
        format!("workers-{group:03}")
    }

    pub(crate) fn namespace(self, group: usize) -> &'static str {
        NAMESPACES[group % self.shards]
    }

    pub(crate) fn cluster(self, group: usize) -> String {
        if self.own_clusters { Self::name(group) } else { CLUSTER.to_owned() }
    }

    /// The kinds of a group's infrastructure object, and of a Machine's.
    pub(crate) fn infrastructure(self) -> [&'static str; 2] {
        match (self.backend, self.kind) {
            (Backend::Instant, "MachineSet") => ["InstantMachineTemplate", "InstantMachine"],
            (Backend::Instant, _) => ["InstantPool", "InstantPoolMachine"],
            (Backend::Aws, "MachineSet") => ["AWSMachineTemplate", "AWSMachine"],
            (Backend::Aws, _) => ["AWSMachinePool", "AWSMachinePoolMachine"],
            (Backend::Azure, "MachineSet") => ["AzureMachineTemplate", "AzureMachine"],
            (Backend::Azure, _) => ["AzureMachinePool", "AzureMachinePoolMachine"],
        }
    }

    /// What a namespace needs before its first Cluster.
    pub(crate) fn preamble() -> Value {
        let mut secret = object("v1", "Secret", BOOTSTRAP_SECRET);
        secret["stringData"] = json!({"value": "#cloud-config\n"});
        secret
    }

    /// A Cluster and its parts. With no kubeconfig, the sandbox gives it that of its own API server.
    pub(crate) fn cluster_manifest(
        self,
        name: &str,
        kubeconfig: Option<String>,
    ) -> Result<Manifest> {
        if self.backend != Backend::Instant {
            return self.backend.example("cluster", name);
        }
        let (mut cluster, mut objects) = (object(CLUSTER_API, "Cluster", name), Vec::new());
        if let Some(kubeconfig) = kubeconfig {
            let mut secret = object("v1", "Secret", &format!("{name}-kubeconfig"));
            secret["stringData"] = json!({"value": kubeconfig});
            objects.push(secret);
            cluster["metadata"]["annotations"] = json!({HOLD_ANNOTATION: "kubeconfig"});
        }
        for (field, group, kind) in [
            ("infrastructureRef", INFRASTRUCTURE, "InstantCluster"),
            ("controlPlaneRef", CONTROL_PLANE, "InstantControlPlane"),
        ] {
            cluster["spec"][field] = json!({"apiGroup": group, "kind": kind, "name": name});
            let mut part = object(&format!("{group}/v1beta2"), kind, name);
            part["spec"] = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}});
            objects.push(part);
        }
        objects.push(cluster);
        Ok(Value::from(objects).into())
    }

    pub(crate) fn manifest(self, group: usize) -> Result<Manifest> {
        let (name, size) = (Self::name(group), json!({"spec": {"replicas": self.size}}));
        match (self.backend, self.kind) {
            (Backend::Instant, _) => self.instant(&name, &self.cluster(group)),
            (cloud, "MachineSet") => cloud.example("set", &name)?,
            (Backend::Aws, _) => (Backend::Aws.example("pool", &name)?)
                .with("AWSMachinePool", json!({"spec": {"maxSize": self.size * 2}}))?,
            (cloud, _) => cloud.example("pool", &name)?,
        }
        .with(self.kind, size)
    }

    fn instant(self, name: &str, cluster: &str) -> Manifest {
        let [kind, _] = self.infrastructure();
        let mut group = object(CLUSTER_API, self.kind, name);
        group["spec"] = json!({"clusterName": cluster, "template": {"spec": {
            "clusterName": cluster,
            "version": KUBERNETES_VERSION,
            "bootstrap": {"dataSecretName": BOOTSTRAP_SECRET},
            "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name},
        }}});
        let mut infrastructure = object(&format!("{INFRASTRUCTURE}/v1beta2"), kind, name);
        if self.kind == "MachineSet" {
            infrastructure["spec"] = json!({"template": {"spec": {"image": "base"}}});
            // They ask about a control plane's version, which this one does not have.
            group["metadata"]["annotations"] =
                json!({"machineset.cluster.x-k8s.io/skip-preflight-checks": "All"});
        } else {
            infrastructure["spec"] = json!({"image": "base", "rollout": {"maxSurge": "25%"}});
        }
        json!([infrastructure, group]).into()
    }
}

/// The patch that gives a group another version.
pub(crate) fn at_version(version: &str) -> Value {
    json!({"spec": {"template": {"spec": {"version": version}}}})
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}
