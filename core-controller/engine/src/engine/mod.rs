//! The caches and settings that all of core's controllers share.

pub(crate) mod kinds;
pub(crate) mod secrets;
mod watches;
pub(crate) mod workload;

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use kube::{
    Client, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::events::{Event, EventType, Recorder},
};
use parking_lot::Mutex;
use poolwright_api::{
    Cluster, DisruptionPolicy, JoinConfig, Machine, MachineDeployment, MachineHealthCheck,
    MachinePool, MachineSet, Provider, keys,
};

use self::{kinds::Kinds, secrets::Secrets, watches::Watches, workload::Workloads};
use crate::{
    Cache, Cached, Crd, Error, Key, Leadership, Pass, fresh::FreshRead, meta, traffic::Traffic,
};

/// The API server refuses a longer note in an Event.
const LONGEST_NOTE: usize = 1024;

/// Which halves of core run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The Cluster API controllers and the bridge.
    Standalone,
    /// The bridge alone, under another implementation of Cluster API.
    Infrastructure,
}

/// Core's flags, as far as controllers need them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which halves run.
    pub mode: Mode,
    /// The one namespace to reconcile.
    pub namespace: Option<String>,
    /// The value of the watch-filter label on the objects to reconcile.
    pub watch_filter: Option<String>,
    /// The Cluster whose Nodes are in the cluster that core runs in.
    pub self_cluster: Option<Key>,
    /// The namespace that core runs in.
    pub system_namespace: String,
    /// The longest that a change outside Kubernetes goes unnoticed.
    pub poll_interval: Duration,
    /// How long a rollout's first new node must stay healthy, where no policy says.
    pub soak: Duration,
    /// Until when this replica may act.
    pub leadership: Leadership,
}

/// A handle on everything shared. Cloning it is cheap.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// The contents of an [`Engine`].
pub struct Shared {
    /// The client of the management cluster.
    pub client: Client,
    /// Core's flags.
    pub settings: Settings,
    /// All Clusters.
    pub clusters: Arc<Cache<Cluster>>,
    /// All MachinePools.
    pub pools: Arc<Cache<MachinePool>>,
    /// All MachineDeployments.
    pub deployments: Arc<Cache<MachineDeployment>>,
    /// All MachineSets.
    pub sets: Arc<Cache<MachineSet>>,
    /// All Machines.
    pub machines: Arc<Cache<Machine>>,
    /// All MachineHealthChecks.
    pub checks: Arc<Cache<MachineHealthCheck>>,
    /// All DisruptionPolicies.
    pub policies: Arc<Cache<DisruptionPolicy>>,
    /// All CRDs, without their schemas.
    pub crds: Arc<Cache<Crd>>,
    /// All namespaces.
    pub namespaces: Arc<Cache<PartialObjectMeta<Namespace>>>,
    pub(crate) traffic: Traffic,
    /// Whether each CRD is being deleted.
    pub(crate) uninstalling: Mutex<HashMap<Key, Arc<FreshRead<bool>>>>,
    pub(crate) watches: Watches,
    pub(crate) kinds: Kinds,
    pub(crate) secrets: Secrets,
    pub(crate) workloads: Workloads,
    recorder: Recorder,
}

impl Deref for Engine {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Engine {
    /// Starts the shared watches. Their CRDs must be installed.
    pub fn new(client: Client, settings: Settings) -> Self {
        let (namespace, traffic) = (settings.namespace.as_deref(), Traffic::default());
        let client = traffic.regulate(client);
        let engine = Self(Arc::new(Shared {
            deployments: Cache::start(client.clone(), (), namespace),
            namespaces: Cache::start(client.clone(), (), None),
            uninstalling: Mutex::default(),
            watches: Watches::default(),
            clusters: Cache::start(client.clone(), (), namespace),
            pools: Cache::start(client.clone(), (), namespace),
            sets: Cache::start(client.clone(), (), namespace),
            machines: Cache::start(client.clone(), (), namespace),
            checks: Cache::start(client.clone(), (), namespace),
            policies: Cache::start(client.clone(), (), namespace),
            crds: Cache::start(client.clone(), (), None),
            kinds: Kinds::default(),
            secrets: Secrets::default(),
            workloads: Workloads::default(),
            recorder: Recorder::new(client.clone(), "poolwright".into()),
            traffic,
            client,
            settings,
        }));
        engine.rely_on(&engine.clusters);
        engine.rely_on(&engine.deployments);
        engine.rely_on(&engine.pools);
        engine.rely_on(&engine.sets);
        engine.rely_on(&engine.machines);
        engine.rely_on(&engine.checks);
        engine.rely_on(&engine.policies);
        engine.rely_on(&engine.crds);
        engine.rely_on(&engine.namespaces);
        engine
    }

    /// Waits until the shared caches are filled. No controller may start before that.
    pub async fn synced(&self) -> Result<(), Error> {
        tokio::try_join!(
            self.clusters.synced(),
            self.deployments.synced(),
            self.namespaces.synced(),
            self.pools.synced(),
            self.sets.synced(),
            self.machines.synced(),
            self.checks.synced(),
            self.policies.synced(),
            self.crds.synced()
        )?;
        Ok(())
    }

    /// Starts a cache of another namespaced kind, within `--namespace`.
    pub fn cache<K: Cached<DynamicType = ()>>(&self) -> Arc<Cache<K>> {
        let cache = Cache::start(self.client.clone(), (), self.settings.namespace.as_deref());
        self.rely_on(&cache);
        cache
    }

    /// Whether a namespace is being deleted, so that all its objects are about to be.
    pub fn is_namespace_deleting(&self, pass: &Pass, namespace: &str) -> bool {
        self.namespaces.view(pass, &Key::global(namespace), meta::is_deleting) == Some(true)
    }

    /// Whether `--watch-filter` lets this object through.
    pub fn watches(&self, object: &impl Resource) -> bool {
        let filter = self.settings.watch_filter.as_ref();
        filter.is_none_or(|value| object.labels().get(keys::WATCH_FILTER_LABEL) == Some(value))
    }

    /// Labels an object that we make or adopt, so that `--watch-filter` lets it through too.
    pub fn claim_for_shard(&self, object: &mut impl Resource) {
        if let Some(value) = &self.settings.watch_filter {
            object.labels_mut().insert(keys::WATCH_FILTER_LABEL.to_owned(), value.clone());
        }
    }

    /// Records what was done to an object as an Event, in the background.
    pub fn tell<K: Cached>(&self, cache: &Cache<K>, object: &K, reason: &str, note: String) {
        tracing::info!(kind = %cache.kind(), object = %Key::of(object), reason, "{note}");
        self.publish(cache.reference(object), EventType::Normal, reason, note);
    }

    /// Records what failed as a warning Event, in the background.
    pub fn warn<K: Cached>(&self, cache: &Cache<K>, object: &K, reason: &str, note: String) {
        self.publish(cache.reference(object), EventType::Warning, reason, note);
    }

    pub(crate) fn publish(
        &self,
        subject: ObjectReference,
        type_: EventType,
        reason: &str,
        note: String,
    ) {
        use std::hash::{Hash, Hasher};
        // The recorder folds Events of one reason and action into the first, whatever they say.
        let mut hasher = std::hash::DefaultHasher::new();
        note.hash(&mut hasher);
        let action = format!("{reason}-{:x}", hasher.finish() as u32);
        let note = Some(meta::truncate(note, LONGEST_NOTE));
        let event = Event { type_, reason: reason.to_owned(), note, action, secondary: None };
        let recorder = self.recorder.clone();
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &subject).await {
                tracing::debug!(%error, "an Event was not recorded");
            }
        });
    }
}

impl Cached for Cluster {}
impl Cached for JoinConfig {}
impl Cached for PartialObjectMeta<Namespace> {}
impl Cached for Provider {}

macro_rules! cached_by_cluster {
    ($($kind:ty),*) => {$(
        impl Cached for $kind {
            fn cluster_name(&self) -> Option<&str> {
                Some(&self.spec.cluster_name)
            }
        }
    )*};
}

cached_by_cluster!(DisruptionPolicy, MachineDeployment, MachineHealthCheck, MachinePool);

impl Cached for MachineSet {
    fn cluster_name(&self) -> Option<&str> {
        Some(&self.spec.cluster_name)
    }

    fn lookup_id(&self) -> Option<String> {
        Some(Key::beside(self, &self.spec.template.spec.infrastructure_ref.name).to_string())
    }
}

impl Cached for Machine {
    fn cluster_name(&self) -> Option<&str> {
        Some(&self.spec.cluster_name)
    }

    fn lookup_id(&self) -> Option<String> {
        self.spec.provider_id.clone()
    }

    fn compact(&mut self) {
        if let Some(status) = &mut self.status {
            status.conditions.shrink_to_fit();
            status.addresses.shrink_to_fit();
            status.deprecated.v1beta1.conditions.shrink_to_fit();
        }
    }
}
