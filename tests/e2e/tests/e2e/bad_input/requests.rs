//! Good requests for each kind and RPC, with every field set, for the dice to spoil.

use poolwright_aws_sim as aws;
use poolwright_azure_sim as azure;
use poolwright_e2e::*;

/// In the order of a pool's life.
pub const RPCS: [&str; 8] = [
    "CheckCluster",
    "PlanPool",
    "CreatePool",
    "ListInstances",
    "UpdatePool",
    "RefreshInstances",
    "ListPools",
    "DeletePool",
];

/// The bootstrap data of every request.
pub const SECRET: &str = "hunter2hunter2!";
const SECRET_IN_BASE64: &str = "aHVudGVyMmh1bnRlcjIh";

/// What the calls about one pool have in common.
#[derive(Clone)]
pub struct Subject {
    pub pool: Value,
    pub config: Value,
    /// The one object that describes its cluster.
    pub cluster: Value,
    /// With none, the provider acts as itself.
    pub identity: Option<Value>,
    pub instance_ids: Vec<String>,
}

impl Subject {
    pub fn new(kind: &str, name: &str) -> Self {
        let vm = json!({"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}});
        let ec2 = json!({"instanceType": "t3.large"});
        let config = match kind {
            "AWSMachinePool" => json!({"minSize": 1, "maxSize": 10, "awsLaunchTemplate": ec2}),
            "AzureMachinePool" => json!({"location": azure::LOCATION, "template": vm}),
            "AzureMachine" => vm,
            "AWSMachine" => ec2,
            _ => json!({}),
        };
        let cluster = match kind {
            "AWSManagedMachinePool" => {
                object("AWSManagedControlPlane", json!({"eksClusterName": "eks"}))
            }
            "AWSMachinePool" | "AWSMachine" => object("AWSCluster", json!({"region": aws::REGION})),
            _ => object("AzureCluster", json!({"location": azure::LOCATION})),
        };
        let pool = json!({
            "installation": "default", "namespace": "default", "cluster": "demo",
            "kind": kind, "name": name, "place": {}, "incarnation": "first",
        });
        Self { pool, config, cluster, identity: None, instance_ids: Vec::new() }
    }

    pub fn request(&self, rpc: &str) -> Value {
        let secret_data = json!({
            "AccessKeyID": "U0lNVUxBVEVEQUNDRVNTS0VZ",
            "SecretAccessKey": SECRET_IN_BASE64,
            "clientSecret": SECRET_IN_BASE64,
        });
        let identity = |object| json!({"object": object, "secret_data": secret_data});
        let identities = Value::from_iter(self.identity.iter().map(identity));
        let spec = json!({
            "config": self.config,
            "kubernetes_version": KUBERNETES_VERSION,
            "failure_domains": [],
            "bootstrap": {"data": SECRET_IN_BASE64, "format": "cloud-config", "revision": "1"},
            "cluster_objects": [self.cluster],
            "size_managed_outside": false,
        });
        let cluster = json!({
            "installation": "default", "namespace": "default", "name": "demo",
            "objects": [self.cluster], "place": self.pool["place"],
        });
        let (pool, ids) = (&self.pool, &self.instance_ids);
        let mut request = match rpc {
            "CheckCluster" => json!({"cluster": cluster}),
            "ListPools" => json!({"cluster": cluster, "page_token": ""}),
            "PlanPool" => json!({"pool": pool, "spec": spec, "resolve_only": false}),
            "CreatePool" => json!({"pool": pool, "spec": spec, "size": 1, "adopt": false}),
            "ListInstances" => {
                json!({"pool": pool, "page_size": 1, "page_token": "", "max_age": "0s"})
            }
            "UpdatePool" => json!({
                "pool": pool, "spec": spec, "size": 1, "scale_in": "SCALE_IN_CALLER_PICKS",
                "remove_instance_ids": ids, "keep_held_instance_ids": [], "adopt": false,
            }),
            "RefreshInstances" => {
                json!({"pool": pool, "spec": spec, "instance_ids": ids, "cancel": false})
            }
            _ => json!({"pool": pool}),
        };
        request["credentials"] = json!({"identities": identities, "forbid_own_identity": false});
        request
    }
}

pub fn object(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "namespace": "default", "name": "demo", "spec": spec, "status": {}})
}

/// An identity of a kind, as good as one can be without the simulator's secret.
pub fn identity(kind: &str) -> Value {
    let spec = match kind {
        "AzureClusterIdentity" => json!({
            "type": "WorkloadIdentity", "tenantID": azure::TENANT_ID, "clientID": azure::CLIENT_ID,
        }),
        "AWSClusterRoleIdentity" => {
            json!({"roleARN": format!("arn:aws:iam::{}:role/nodes", aws::ACCOUNT)})
        }
        _ => json!({}),
    };
    object(kind, spec)
}
