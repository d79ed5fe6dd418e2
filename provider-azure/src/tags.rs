//! The tags on a pool's resources: the owner, the provider's own records, the user's and other
//! people's.

use std::collections::BTreeMap;

use poolwright_proto::{Timestamp, time};
use poolwright_provider_kit::{Owner, Ownership, Result, short_digest};
use serde_json::{Value, json};

use crate::config::require;

const PREFIX: &str = "poolwright.dev_";

/// Whose the resource is.
pub const OWNER: &str = "poolwright.dev_owner";
/// The [`Marks`] of the tags that came from the spec, so that they go when it drops them.
const MANAGED: &str = "poolwright.dev_tags";
/// The [`Marks`] of the extensions, identities and backend pools that came from the spec.
pub const PARTS: &str = "poolwright.dev_parts";
/// Names the launch settings.
pub const REVISION: &str = "poolwright.dev_revision";
/// The id of the role assignment that belongs to the resource's identity.
pub const ROLE: &str = "poolwright.dev_role";
/// The id of the previous role assignment. It is removed only after the write that replaces it.
pub const FORMER_ROLE: &str = "poolwright.dev_former_role";
/// Until when core is not to shrink a scale set that somebody has grown by hand.
const HOLD: &str = "poolwright.dev_hold-size-until";

/// The most tags that a user may add. Azure allows 50 on a resource, and the provider needs the
/// rest.
const MAX_USER_TAGS: usize = 36;
/// How many tags [`Tags::wanted`] adds to the user's.
const STANDARD_TAGS: usize = 4;
pub const MAX_VALUE: usize = 256;

/// A resource's tags. Azure ignores the case of their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    pub fn from_json(tags: Option<&Value>) -> Self {
        let tags = tags.and_then(Value::as_object).into_iter().flatten();
        Self(
            tags.map(|(key, value)| (key.clone(), value.as_str().unwrap_or("").to_owned()))
                .collect(),
        )
    }

    pub fn to_json(&self) -> Value {
        json!(self.0)
    }

    /// The tags that a spec asks for. Each layer is a field and its tags, and later ones win.
    pub fn wanted(
        cluster: &str,
        name: &str,
        layers: [(&str, &BTreeMap<String, String>); 2],
    ) -> Result<Self> {
        // What upstream's provider sets, on which cost reports and policies may rely.
        let mut tags = Self::default();
        tags.set("Name", name);
        tags.set(&format!("kubernetes.io_cluster_{cluster}"), "owned");
        tags.set(&format!("sigs.k8s.io_cluster-api-provider-azure_cluster_{cluster}"), "owned");
        tags.set("sigs.k8s.io_cluster-api-provider-azure_role", "node");
        let limit = STANDARD_TAGS + MAX_USER_TAGS;

        for (field, layer) in layers {
            for (key, value) in layer {
                let usable = (1..=512).contains(&key.chars().count())
                    && !key.contains(|c: char| c.is_control() || "<>%&\\?/".contains(c));
                require(
                    usable,
                    field,
                    "a tag's name must be 1 to 512 characters, with none of <>%&\\?/",
                )?;
                let field = format!("{field}.{key}");
                require(
                    !key.to_lowercase().starts_with(PREFIX),
                    &field,
                    "is a name that the provider keeps for itself",
                )?;
                require(
                    value.chars().count() <= MAX_VALUE,
                    &field,
                    "must be at most 256 characters",
                )?;
                tags.set(key, value);
                require(
                    tags.0.len() <= limit,
                    field,
                    "is one too many: there is room for 36 tags, with the cluster's",
                )?;
            }
        }
        Ok(tags)
    }

    /// Whether these tags of a spec take all the room that users have.
    pub fn is_full(&self) -> bool {
        self.0.len() >= STANDARD_TAGS + MAX_USER_TAGS
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let spelling = self.0.keys().find(|name| name.eq_ignore_ascii_case(key));
        self.0.insert(spelling.map_or(key, String::as_str).to_owned(), value.to_owned());
    }

    /// Sets one of the provider's tags. An empty value removes the tag.
    pub fn record(&mut self, key: &str, value: &str) {
        match value {
            "" => self.0.retain(|name, _| !name.eq_ignore_ascii_case(key)),
            value => self.set(key, value),
        }
    }

    /// Records the hold that a request asks for, if it asks for one.
    pub fn record_hold(&mut self, until: Option<&Timestamp>) {
        if let Some(Ok(until)) = until.map(|it| jiff::Timestamp::try_from(time::from_timestamp(it)))
        {
            self.set(HOLD, &until.to_string());
        }
    }

    pub fn hold(&self) -> Option<Timestamp> {
        self.get(HOLD)?.parse::<jiff::Timestamp>().ok().map(time::to_timestamp)
    }

    /// Applies `wanted` and the owner tag to these tags. Tags that somebody else set are kept.
    pub fn updated_with(&self, wanted: &Self, owner: &Owner) -> Self {
        let (managed, mut tags) = (self.marks(MANAGED), self.clone());
        tags.0.retain(|key, _| !managed.has(key) || wanted.get(key).is_some());
        wanted.0.iter().for_each(|(key, value)| tags.set(key, value));
        tags.record(MANAGED, Marks::of(wanted.0.keys()).as_str());
        tags.record(OWNER, &owner.tag_value());
        tags
    }

    pub fn marks(&self, key: &str) -> Marks {
        Marks(self.get(key).unwrap_or("").to_owned())
    }

    pub fn ownership(&self, owner: &Owner) -> Ownership<'_> {
        Ownership::from_tag(self.get(OWNER), &owner.tag_value())
    }

    pub fn is_owned_by(&self, owner: &Owner) -> bool {
        self.ownership(owner) == Ownership::Ours
    }
}

/// A set of up to 51 names that fits in a tag, as five digits of each one's digest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks(String);

impl Marks {
    const DIGITS: usize = 5;

    pub fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut marks: Vec<_> = names.into_iter().map(|name| Self::mark(name.as_ref())).collect();
        marks.sort();
        Self(marks.concat())
    }

    pub fn has(&self, name: &str) -> bool {
        let mark = Self::mark(name);
        self.each().any(|known| known == mark.as_bytes())
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.each().all(|mark| other.each().any(|known| known == mark))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn each(&self) -> impl Iterator<Item = &[u8]> {
        self.0.as_bytes().chunks(Self::DIGITS)
    }

    fn mark(name: &str) -> String {
        short_digest(name.to_lowercase(), Self::DIGITS)
    }
}

#[cfg(test)]
mod tests {
    use poolwright_proto::Pool;

    use super::*;

    fn wanted(tags: &[(&str, &str)]) -> Result<Tags> {
        let tags = tags.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Tags::wanted("demo", "web", [("cluster", &BTreeMap::new()), ("tags", &tags)])
    }

    #[test]
    fn tags_follow_the_spec_and_other_peoples_stay() {
        let owner = Owner::of(&Pool::default());
        let mut found =
            Tags::default().updated_with(&wanted(&[("team", "a"), ("old", "")]).unwrap(), &owner);
        found.set("policy", "x");
        let next = wanted(&[("TEAM", "b")]).unwrap();
        let tags = found.updated_with(&next, &owner);
        assert_eq!(
            [tags.get("team"), tags.get("old"), tags.get("policy")],
            [Some("b"), None, Some("x")]
        );
        assert_eq!(tags.updated_with(&next, &owner), tags);
    }

    #[test]
    fn a_spec_cannot_set_the_owner_or_a_tag_that_azure_refuses() {
        for (key, value) in
            [("Poolwright.dev_Owner", "me"), ("a/b", ""), ("", ""), ("long", &"x".repeat(257))]
        {
            assert!(wanted(&[(key, value)]).is_err(), "{key}");
        }
        let keys: Vec<_> = (0..37).map(|number| number.to_string()).collect();
        let many: Vec<_> = keys.iter().map(|key| (key.as_str(), "")).collect();
        assert!(wanted(&many[..36]).is_ok() && wanted(&many).is_err());
    }

    #[test]
    fn the_tags_of_a_pool_are_the_same_in_every_release() {
        let owner = Owner::parse("main/team/demo/AzureMachinePool/web").unwrap();
        let expected = json!({
            "Name": "web",
            "kubernetes.io_cluster_demo": "owned",
            "poolwright.dev_owner": "main/team/demo/AzureMachinePool/web",
            "poolwright.dev_tags": "82a35a1cffcc282e2f97",
            "sigs.k8s.io_cluster-api-provider-azure_cluster_demo": "owned",
            "sigs.k8s.io_cluster-api-provider-azure_role": "node",
        });
        assert_eq!(Tags::default().updated_with(&wanted(&[]).unwrap(), &owner).to_json(), expected);
    }
}
