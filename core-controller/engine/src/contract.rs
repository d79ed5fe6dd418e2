//! What the two halves of core tell each other beyond Cluster API's provider contract.
//!
//! All of it is optional: each half also works with a counterpart that knows none of this.

use kube::{ResourceExt, api::DynamicObject};
use poolwright_api::{Condition, Machine, ObjectReference, keys};
use serde::{Deserialize, Serialize};

use crate::{Index, Key, Reason, conditions, meta};

/// On a deleted Machine of upstream's core: `<reason>: <message>` while the bridge holds it, and in
/// the end [`DRAINED`].
pub const DEPARTURE_ANNOTATION: &str = "poolwright.dev/departure";

/// The last value of [`DEPARTURE_ANNOTATION`].
pub const DRAINED: &str = "Drained";

/// The values of a MachinePool's template by which an infrastructure pool has judged its members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JudgedAgainst {
    /// The Kubernetes version.
    pub version: Option<String>,
    /// The name of the bootstrap Secret.
    pub data_secret_name: Option<String>,
}

impl JudgedAgainst {
    /// Those of a pool, if it judges its members.
    pub fn of(pool: &DynamicObject) -> Option<Self> {
        Self::deserialize(&pool.data["status"]["judgedAgainst"]).ok()
    }
}

/// The providerID of a member or infrastructure machine, or nothing while it has none.
pub fn provider_id(infrastructure: &DynamicObject) -> &str {
    infrastructure.data["spec"]["providerID"].as_str().unwrap_or_default()
}

/// The provider's id of a member's instance.
pub fn instance_id(member: &DynamicObject) -> &str {
    member.data["spec"]["instanceID"].as_str().unwrap_or_default()
}

/// Why an object says that it is not ready, if it does.
pub fn unready_message(object: &serde_json::Value) -> Option<&str> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    let ready = conditions.find(|it| it["type"] == "Ready" && it["status"] != "True")?;
    ready["message"].as_str().filter(|message| !message.is_empty())
}

/// Whether the cloud has confirmed that the instance of a member or infrastructure machine is
/// gone, so that nothing is left to drain.
pub fn is_instance_gone(infrastructure: &DynamicObject) -> bool {
    infrastructure.data["status"]["instanceState"] == "Gone"
}

/// Whether the instance of one of the bridge's members has yet to come up.
pub fn is_launching(member: &DynamicObject) -> bool {
    member.data["status"]["instanceState"] == "Pending" && pool_of_member(member).is_some()
}

/// Since when the cloud has confirmed that the instance of a member or infrastructure machine is off.
pub fn powered_off_since(infrastructure: &DynamicObject) -> Option<jiff::Timestamp> {
    infrastructure.data["status"]["poweredOffSince"].as_str()?.parse().ok()
}

/// Whether deleting a pool or infrastructure machine leaves its instances and Nodes as they are.
pub fn is_retained(infrastructure: &DynamicObject) -> bool {
    infrastructure.data["spec"]["deletionPolicy"] == "Retain"
}

/// Whether a member is on its pool's current settings, as far as it says.
pub fn is_up_to_date(member: &DynamicObject) -> bool {
    member.data["status"]["upToDate"] != false
}

/// Whether a member's pool has let it start to drain.
pub fn may_drain(member: &DynamicObject) -> bool {
    member.data["status"]["mayDrain"] == true
}

/// The kind and name of the pool that one of the bridge's members belongs to.
pub fn pool_of_member(member: &DynamicObject) -> Option<(&str, Key)> {
    let label = member.labels().get(keys::MEMBER_OF_LABEL)?;
    let kind = member.types.as_ref()?.kind.strip_suffix("Machine")?;
    // The label is a hash of a long name, and a restore may have dropped the owner.
    let owner = member.owner_references().iter().find(|owner| owner.kind == kind);
    Some((kind, Key::beside(member, owner.map_or(label, |owner| &owner.name))))
}

/// Where the members of an infrastructure pool are found.
pub fn members_of(pool: &DynamicObject) -> Index {
    let key = Key::of(pool);
    Index::label(&key.namespace, keys::MEMBER_OF_LABEL, &keys::label_value(&key.name))
}

/// Whether a reference names this object. The group counts, because an owner that has moved to another
/// leaves behind an object of the same kind and name.
pub fn refers_to(reference: &ObjectReference, object: &DynamicObject) -> bool {
    reference.name == object.name_any()
        && object.types.as_ref().is_some_and(|it| {
            it.kind == reference.kind && meta::group_of(&it.api_version) == reference.api_group
        })
}

/// Whether a health check has asked a Machine's owner to replace it.
pub fn needs_remediation(machine: &Machine) -> bool {
    condition(machine, "OwnerRemediated").is_some_and(|found| found.status == "False")
}

/// Whether a Machine's own controller has come to the point where the instance may end.
pub fn is_released(machine: &Machine) -> bool {
    const PAST_THE_DRAIN: [&str; 4] = [
        Reason::WaitingForInfrastructureDeletion.as_str(),
        Reason::WaitingForBootstrapDeletion.as_str(),
        Reason::DeletingNode.as_str(),
        // Upstream's core has this one too.
        "DeletionCompleted",
    ];
    meta::is_deleting(machine)
        && condition(machine, "Deleting").is_some_and(|found| {
            found.status == "True" && PAST_THE_DRAIN.contains(&found.reason.as_str())
        })
}

/// What a Machine's deletion waits for: a reason and a message.
pub fn deleting(machine: &Machine) -> Option<(&str, &str)> {
    let held = machine.annotations().get(DEPARTURE_ANNOTATION);
    held.and_then(|text| text.split_once(": ")).or_else(|| {
        let found = condition(machine, "Deleting").filter(|found| found.status == "True")?;
        Some((&found.reason, &found.message))
    })
}

fn condition<'a>(machine: &'a Machine, type_: &str) -> Option<&'a Condition> {
    conditions::find(&machine.status.as_ref()?.conditions, type_)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_reference_must_agree_in_group_kind_and_name() {
        let object = json!({"apiVersion": "a.io/v1", "kind": "Pool", "metadata": {"name": "web"}});
        let object = from_value(object).unwrap();
        for (group, kind, name, expected) in [
            ("a.io", "Pool", "web", true),
            ("b.io", "Pool", "web", false),
            ("a.io", "Set", "web", false),
            ("a.io", "Pool", "db", false),
        ] {
            let reference = json!({"apiGroup": group, "kind": kind, "name": name});
            assert_eq!(refers_to(&from_value(reference).unwrap(), &object), expected);
        }
    }
}
