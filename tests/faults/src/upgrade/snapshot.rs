//! All about a fleet that an upgrade must leave as it is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use poolwright_sandbox::Object;
use serde_json::{Value, json};

use crate::Run;
use crate::check::Checker;

const RECORD: &str = "poolwright.dev/record";
const CLOUD_WRITES: &str = "the writes to the cloud";

/// What ties an object to its instances, or says whether they are up to date.
const FIELDS: [&str; 10] = [
    "/metadata/uid",
    "/spec/providerID",
    "/spec/replicas",
    "/status/nodeRef/name",
    "/status/record",
    "/status/applied/revision",
    "/status/dataSecretName",
    "/status/upToDate",
    "/status/upToDateReplicas",
    "/status/readyReplicas",
];

/// Values, by what they are of. A later one may have more, since a release may add fields.
#[derive(Debug, Default)]
pub(super) struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    pub(super) async fn of(run: &Run<'_>) -> Result<Self> {
        let mut snapshot = Self::default();
        let mut names = BTreeSet::new();
        for (kind, object) in Checker(run).objects().await? {
            let deleting = if object.is_deleting() { " (being deleted)" } else { "" };
            let name = format!("{kind} {}", object.name());
            snapshot.add_object(&name, &object)?;
            names.insert(name + deleting);
        }
        snapshot.add("the objects", &json!(names));
        snapshot.add("the cordoned Nodes", &json!(cordoned_nodes(run).await?));
        let mut pods = run.cluster.apps.list("Pod", "").await?;
        // One whose Node has gone may linger until it is collected.
        pods.retain(|pod| !pod.is_deleting());
        snapshot.add("the Pods", &Value::from_iter(pods.iter().map(Object::name)));

        let lives = run.cluster.launches().into_iter().map(|it| (it.provider_id, it.life));
        let instances = lives.map(|(id, life)| (id, life.ended.map_or("runs", |_| "has ended")));
        snapshot.add("the instances", &json!(BTreeSet::from_iter(instances)));
        let resources = BTreeSet::from_iter(run.cluster.rig.sandbox.leftovers(run.name()));
        snapshot.add("the cloud's resources", &json!(resources));
        // With no write, every tag, launch template and model is as it was. Heartbeats only keep
        // the cloud from ending an instance whose drain is held.
        let writes =
            run.cluster.rig.sandbox.cloud_writes(run.name()).into_iter().map(|call| call.action);
        let writes = writes.filter(|action| action != "autoscaling:RecordLifecycleActionHeartbeat");
        snapshot.add(CLOUD_WRITES, &Value::from_iter(writes));
        Ok(snapshot)
    }

    fn add_object(&mut self, name: &str, object: &Value) -> Result<()> {
        for field in FIELDS {
            self.add(&format!("{name} {field}"), object.pointer(field).unwrap_or(&Value::Null));
        }
        for condition in ["Ready", "Available", "UpToDate"] {
            self.add(&format!("{name} {condition}"), &object.condition(condition)["status"]);
        }
        if !object.annotation(RECORD).is_empty() {
            let record = serde_json::from_str(object.annotation(RECORD));
            let record = record.with_context(|| format!("{name} has a damaged {RECORD}"))?;
            self.add(&format!("{name} {RECORD}"), &record);
        }
        Ok(())
    }

    /// Each field of a map is a value of its own.
    fn add(&mut self, what: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| self.add(&format!("{what}/{key}"), value));
            }
            value => drop(self.0.insert(what.to_owned(), value.clone())),
        }
    }

    /// For a comparison across an edit that has to reach the cloud.
    pub(super) fn without_cloud_writes(mut self) -> Self {
        self.0.remove(CLOUD_WRITES);
        self
    }

    /// Fails with each value that `later` has lost or changed.
    pub(super) fn check_kept_in(&self, later: &Self) -> Result<()> {
        let changes = self.0.iter().filter_map(|(what, was)| {
            let is = later.0.get(what).unwrap_or(&Value::Null);
            (is != was).then(|| format!("\n  {what}: was {was}, is {is}"))
        });
        let changes = String::from_iter(changes);
        ensure!(changes.is_empty(), "these have changed:{changes}");
        Ok(())
    }
}

pub(super) async fn cordoned_nodes(run: &Run<'_>) -> Result<Vec<String>> {
    let mut nodes = run.cluster.scope.nodes().await?;
    nodes.retain(|node| node["spec"]["unschedulable"] == true);
    Ok(nodes.iter().map(|node| node.name().to_owned()).collect())
}
