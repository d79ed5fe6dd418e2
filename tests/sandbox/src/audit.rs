//! The API server's own record of what core wrote.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::credentials::User;
use crate::object::Object;

/// The controllers' writes, to the management cluster and to workload clusters, but for Leases.
#[derive(Debug)]
pub struct Audit(PathBuf);

/// A place in the record. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(u64);

/// One request to change something, whether or not it did.
#[derive(Clone, Debug)]
pub struct Write {
    /// Who sent it.
    pub user: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// Such as `machines`, `machines/status` or `pods/eviction`.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: i64,
    /// What was sent; null for Secrets and CRDs.
    pub body: Value,
}

impl Audit {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn policy(bodies: bool) -> String {
        let users = [User::Core.name(), User::Workload.name(), User::Upstream.name()];
        let verbs = ["create", "update", "patch", "delete", "deletecollection"];
        let unquoted = json!([{"resources": ["secrets"]}, {"group": "apiextensions.k8s.io"}]);
        let level = if bodies { "Request" } else { "Metadata" };
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "omitManagedFields": true,
            "rules": [
                {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
                {"level": "Metadata", "users": users, "verbs": verbs, "resources": unquoted},
                {"level": level, "users": users, "verbs": verbs},
            ],
        });
        policy.to_string()
    }

    /// The present end of the record.
    pub fn mark(&self) -> Mark {
        Mark(self.0.metadata().map_or(0, |file| file.len()))
    }

    /// The writes after `mark`, in order.
    pub fn since(&self, mut mark: Mark) -> Result<Vec<Write>> {
        self.follow(&mut mark)
    }

    /// The same, and moves `mark` past them.
    pub fn follow(&self, mark: &mut Mark) -> Result<Vec<Write>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(mark.0))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // The server may be in the middle of a line.
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        mark.0 += bytes.len() as u64;
        let lines = bytes.split(|byte| *byte == b'\n');
        Ok(lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .map(Write::from_event)
            .collect())
    }
}

impl Write {
    fn from_event(mut event: Value) -> Self {
        let resource = [event.text("/objectRef/resource"), event.text("/objectRef/subresource")];
        Self {
            user: event.text("/user/username").to_owned(),
            verb: event.text("/verb").to_owned(),
            group: event.text("/objectRef/apiGroup").to_owned(),
            resource: resource.join("/").trim_end_matches('/').to_owned(),
            namespace: event.text("/objectRef/namespace").to_owned(),
            name: event.text("/objectRef/name").to_owned(),
            code: event.number("/responseStatus/code"),
            body: event["requestObject"].take(),
        }
    }
}
