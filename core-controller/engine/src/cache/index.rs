//! The ways to find several objects at once.

use poolwright_api::keys;

use super::Cached;
use crate::Key;

/// The labels that [`Index::label`] can look up.
const INDEXED_LABELS: [&str; 5] = [
    keys::CLUSTER_NAME_LABEL,
    keys::POOL_NAME_LABEL,
    keys::SET_NAME_LABEL,
    keys::DEPLOYMENT_NAME_LABEL,
    keys::MEMBER_OF_LABEL,
];

/// A set of objects in a cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// Every object.
    All,
    /// Those in a namespace.
    Namespace(String),
    /// Those whose `spec.clusterName` names this Cluster. Unlike its label, they have that from the start.
    Cluster(Key),
    /// Those of a Cluster that have no controlling owner.
    Uncontrolled(Key),
    /// Those with an owner of this UID.
    Owner(String),
    /// Those in a namespace with a label's key and value; see [`Index::label`].
    Label(String, &'static str, String),
    /// Those with this providerID. For CRDs it is `Kind.group`, and for MachineSets the
    /// `namespace/name` of their infrastructure template.
    Id(String),
}

impl Index {
    /// Those in a namespace with a cluster, pool, set, deployment or member-of label.
    pub fn label(namespace: &str, key: &'static str, value: &str) -> Self {
        debug_assert!(INDEXED_LABELS.contains(&key), "{key} is not indexed");
        Self::Label(namespace.to_owned(), key, value.to_owned())
    }

    /// Every index that holds `object`.
    pub(super) fn all_of(object: &impl Cached) -> Vec<Self> {
        let meta = object.meta();
        let owners = meta.owner_references.as_deref().unwrap_or_default();
        let mut indexes = vec![Self::All];
        indexes.extend(owners.iter().map(|owner| Self::Owner(owner.uid.clone())));
        indexes.extend(object.lookup_id().filter(|id| !id.is_empty()).map(Self::Id));
        if let Some(namespace) = &meta.namespace {
            indexes.push(Self::Namespace(namespace.clone()));
            let cluster = || object.cluster_name().map(|name| Key::new(namespace, name));
            indexes.extend(cluster().map(Self::Cluster));
            if !owners.iter().any(|owner| owner.controller == Some(true)) {
                indexes.extend(cluster().map(Self::Uncontrolled));
            }
            let labelled = |key| Some(Self::label(namespace, key, meta.labels.as_ref()?.get(key)?));
            indexes.extend(INDEXED_LABELS.into_iter().filter_map(labelled));
        }
        indexes
    }
}
