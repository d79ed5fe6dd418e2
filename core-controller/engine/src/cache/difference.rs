//! The JSON merge patch that an edit comes to.
//!
//! Objects are compared as text, since a large pool takes many times its size as a tree of values.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{
    Result, Value,
    value::{RawValue, to_raw_value},
};

use super::Cached;

/// An RFC 7386 patch, by field.
#[derive(Debug, Serialize)]
pub(super) struct Difference(BTreeMap<String, Box<RawValue>>);

impl Difference {
    pub(super) fn of_patch(patch: &Value) -> Result<Self> {
        serde_json::from_str(&patch.to_string()).map(Self)
    }

    /// The part that the status subresource takes, if there is one.
    pub(super) fn of_status(mut self) -> Option<Self> {
        self.0.remove_entry("status").map(|status| Self([status].into()))
    }

    /// Has the API server refuse it for any other version of the object.
    pub(super) fn require_version(&mut self, version: Option<&str>) -> Result<()> {
        let metadata = self.0.get("metadata").map_or("{}", |metadata| metadata.get());
        let mut metadata: Value = serde_json::from_str(metadata)?;
        metadata["resourceVersion"] = version.into();
        self.0.insert("metadata".to_owned(), to_raw_value(&metadata)?);
        Ok(())
    }
}

/// What an edit changes, if anything.
pub(super) fn difference<K: Cached + Serialize + PartialEq>(
    object: &K,
    edit: impl FnOnce(&mut K),
) -> Result<Option<Difference>> {
    let mut edited = object.clone();
    edit(&mut edited);
    edited.tidy();
    // Most edits change nothing, and comparing costs far less than serialising.
    if edited == *object {
        return Ok(None);
    }
    between(&to_raw_value(object)?, &to_raw_value(&edited)?)
}

/// For two JSON objects. Null is the same as absent.
fn between(old: &RawValue, new: &RawValue) -> Result<Option<Difference>> {
    type Fields<'a> = BTreeMap<String, &'a RawValue>;
    let (mut old, new): (Fields<'_>, Fields<'_>) =
        (serde_json::from_str(old.get())?, serde_json::from_str(new.get())?);
    let mut patch = BTreeMap::new();
    for (name, new) in new {
        let old = old.remove(&name).unwrap_or(RawValue::NULL);
        if old.get() == new.get() {
            continue;
        }
        let change = match [old, new].iter().all(|it| it.get().starts_with('{')) {
            true => between(old, new)?.as_ref().map(to_raw_value).transpose()?,
            false => Some(new.to_owned()),
        };
        patch.extend(change.map(|change| (name, change)));
    }
    let removed = old.into_iter().filter(|(_, old)| old.get() != "null");
    patch.extend(removed.map(|(name, _)| (name, RawValue::NULL.to_owned())));
    Ok((!patch.is_empty()).then_some(Difference(patch)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_to_null_removes_a_field_and_is_no_change_where_there_is_none() {
        let object: kube::api::DynamicObject =
            serde_json::from_value(json!({"metadata": {}, "status": {"a": 1}})).unwrap();
        let clear = |field: &str| {
            let edit =
                |object: &mut kube::api::DynamicObject| object.data["status"][field] = Value::Null;
            difference(&object, edit).unwrap().map(|patch| json!(patch))
        };
        assert_eq!([clear("a"), clear("b")], [Some(json!({"status": {"a": null}})), None]);
    }

    #[test]
    fn a_merge_patch_holds_only_what_changed() {
        for (old, new, patch) in [
            (json!({"a": 1}), json!({"a": 1, "b": null}), None),
            (
                json!({"a": {"b": 1, "c": 2}}),
                json!({"a": {"b": 1, "c": 3}}),
                Some(json!({"a": {"c": 3}})),
            ),
            (json!({"a": [1, 2], "b": 1}), json!({"a": [1]}), Some(json!({"a": [1], "b": null}))),
            (json!({}), json!({"a": {"b": 1}}), Some(json!({"a": {"b": 1}}))),
        ] {
            let [old, new] = [old, new].map(|it| to_raw_value(&it).unwrap());
            assert_eq!(between(&old, &new).unwrap().map(|patch| json!(patch)), patch);
        }
    }
}
