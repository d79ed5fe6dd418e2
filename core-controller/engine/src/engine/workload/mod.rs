//! The connections to workload clusters, each with a cache of its Nodes.

mod kubeconfig;
mod node;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use k8s_openapi::api::{core, storage::v1::VolumeAttachment};
use kube::{Api, Client, api::ListParams};
use parking_lot::Mutex;
use poolwright_api::keys;

pub use self::{
    kubeconfig::workload_config,
    node::{Node, NodeCondition},
};
use crate::{
    Cache, Engine, Error, Index, Key, Pass, SecretData, Tracked, error::describe, fresh::FreshRead,
    semaphores::KeyedSemaphores,
};

const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_BETWEEN_PROBES: Duration = Duration::from_secs(10);
/// In Nodes.
const SMALL_CLUSTER: usize = 50;

/// How long an unused connection stays open once its Cluster and Machines have gone.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// A Cluster's name and this make the name of the Secret that holds its kubeconfig.
pub const KUBECONFIG_SUFFIX: &str = "-kubeconfig";

/// Why a cluster's Nodes cannot be seen, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

/// The connection to a workload cluster, if there is one.
pub type Connection = Result<Arc<Workload>, Unreachable>;

/// The cache that saw the last claim. It outlives a connection, which each new token replaces.
type Claims = tokio::sync::Mutex<Option<Weak<Cache<Node>>>>;

/// One workload cluster.
pub struct Workload {
    /// Its client.
    pub client: Client,
    /// Its Nodes.
    pub nodes: Arc<Cache<Node>>,
    /// Watched from the first drain on.
    pub(crate) attachments: OnceLock<Arc<Cache<VolumeAttachment>>>,
    claims: Arc<Claims>,
    /// Whether a Service has node ports, and when that was asked.
    pub(crate) has_node_ports: tokio::sync::Mutex<Option<(bool, Instant)>>,
    marking: tokio::sync::Mutex<()>,
    /// Whose turn it is to evict a Pod of each workload.
    pub(crate) evicting: KeyedSemaphores<1>,
    /// The Deployments that a drain has found to have several replicas, and when.
    pub(crate) replicated: Mutex<HashMap<String, Instant>>,
    kubeconfig: Option<Arc<SecretData>>,
    health: Tracked<Option<Unreachable>>,
    /// Its API server's version, as of the last probe.
    pub version: Tracked<String>,
    /// The list of Nodes that confirms an absence.
    listed: FreshRead<()>,
    probed: tokio::sync::watch::Sender<bool>,
    used_at: Mutex<Instant>,
}

impl Workload {
    /// The Node with a providerID; of several, the newest.
    pub fn node(&self, pass: &Pass, provider_id: &str) -> Option<Arc<Node>> {
        let nodes = self.nodes_in_any_case(pass, provider_id).into_iter();
        let exact = nodes.filter(|node| node.spec.provider_id == provider_id);
        exact.max_by_key(|node| node.metadata.creation_timestamp.clone())
    }

    /// The Nodes whose providerID is this one, if capitals are ignored.
    pub(crate) fn nodes_in_any_case(&self, pass: &Pass, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes.list(pass, Index::Id(provider_id.to_lowercase()))
    }

    /// [`Self::node`], for when an absence would skip a drain: the watch may lag, so the API server is
    /// asked. Nodes cannot be selected by providerID, so those who ask at once share a list of all.
    pub async fn confirmed_node(
        &self,
        pass: &Pass,
        provider_id: &str,
    ) -> Result<Option<Arc<Node>>, Error> {
        if self.node(pass, provider_id).is_none() {
            self.listed.get(self.nodes.refresh_all()).await?;
        }
        Ok(self.node(pass, provider_id))
    }

    /// Hold this while marking a Node. Each request at once opens a connection, which takes more
    /// memory than a Machine, so a small cluster's Nodes are marked one after the other.
    pub async fn turn_to_mark(&self) -> impl Send + '_ {
        match self.nodes.count() <= SMALL_CLUSTER {
            true => Some(self.marking.lock().await),
            false => None,
        }
    }

    /// Hold this while counting the disrupted Nodes and claiming one. `nodes` shows all claims so far.
    pub(crate) async fn lock_claims(&self) -> Result<impl Send + '_, Error> {
        let (mut last, ours) = (self.claims.lock().await, Arc::downgrade(&self.nodes));
        if last.as_ref().is_some_and(|cache| !cache.ptr_eq(&ours)) {
            self.nodes.refresh_all().await?;
        }
        *last = Some(ours);
        Ok(last)
    }

    async fn probe(&self) -> Result<(), String> {
        let probe = async {
            let info = self.client.apiserver_version().await.map_err(|error| describe(&error))?;
            self.version.set(info.git_version);
            self.nodes.synced().await.map_err(|error| error.to_string())?;
            self.nodes.health().check().map_err(|error| error.to_string())
        };
        match tokio::time::timeout(PROBE_DEADLINE, probe).await {
            Ok(outcome) => outcome,
            Err(_) => Err(format!("no answer in {} s", PROBE_DEADLINE.as_secs())),
        }
    }
}

#[derive(Default)]
pub(crate) struct Workloads(Mutex<HashMap<Key, Arc<Workload>>>);

impl Engine {
    /// The workload cluster of a Cluster. The pass is woken when it becomes reachable or not.
    ///
    /// It takes only the kubeconfig Secret, so Nodes can still be drained when the Cluster has gone.
    pub async fn workload(&self, pass: &Pass, cluster: &Key) -> Connection {
        let workload = self.connect(pass, cluster).await?;
        *workload.used_at.lock() = Instant::now();
        // Only the first answer is waited for; after that a dead cluster costs a pass nothing.
        let _ = workload.probed.subscribe().wait_for(|probed| *probed).await;
        workload.health.get(pass).map_or(Ok(workload), Err)
    }

    /// Tries whether a kubeconfig Secret's data would let core read Nodes, and says why not.
    pub async fn try_kubeconfig(&self, data: &SecretData) -> Result<(), String> {
        let nodes =
            Api::<core::v1::Node>::all(kubeconfig::client(data, &self.settings.leadership).await?);
        let one = ListParams::default().limit(1);
        match tokio::time::timeout(PROBE_DEADLINE, nodes.list_metadata(&one)).await {
            Ok(outcome) => outcome.map(drop).map_err(|error| describe(&error)),
            Err(_) => Err(format!("no answer in {} s", PROBE_DEADLINE.as_secs())),
        }
    }

    async fn connect(&self, pass: &Pass, cluster: &Key) -> Result<Arc<Workload>, Unreachable> {
        let is_self = self.settings.self_cluster.as_ref() == Some(cluster);
        let secret = kubeconfig_of(cluster);
        let kubeconfig = match is_self {
            true => None,
            false => {
                self.secret(pass, &secret).await.map_err(|error| Unreachable(error.to_string()))?
            }
        };
        let current = |held: &&Arc<Workload>| kubeconfig.is_none() || held.kubeconfig == kubeconfig;
        if let Some(held) = self.workloads.0.lock().get(cluster).filter(current) {
            return Ok(held.clone());
        }

        let client = match &kubeconfig {
            None if is_self => Ok(self.client.clone()),
            None => {
                Err("does not exist; create it, or name this Cluster in --self-cluster. If the \
                         provider is to supply it, see the Events of the Cluster's control plane"
                    .to_owned())
            }
            Some(data) => kubeconfig::client(data, &self.settings.leadership).await,
        };
        let client =
            client.map_err(|cause| Unreachable(format!("Secret {} {cause}", secret.name)))?;

        let mut workloads = self.workloads.0.lock();
        if let Some(held) = workloads.get(cluster).filter(current) {
            return Ok(held.clone());
        }
        let claims = workloads.get(cluster).map(|held| held.claims.clone()).unwrap_or_default();
        let workload = self.open(cluster, client, kubeconfig, claims);
        workloads.insert(cluster.clone(), workload.clone());
        Ok(workload)
    }

    fn open(
        &self,
        cluster: &Key,
        client: Client,
        kubeconfig: Option<Arc<SecretData>>,
        claims: Arc<Claims>,
    ) -> Arc<Workload> {
        let workload = Arc::new(Workload {
            nodes: Cache::start(client.clone(), (), None),
            client,
            attachments: OnceLock::new(),
            claims,
            has_node_ports: Default::default(),
            marking: Default::default(),
            evicting: Default::default(),
            replicated: Default::default(),
            kubeconfig,
            health: Tracked::default(),
            version: Tracked::default(),
            listed: Default::default(),
            probed: tokio::sync::watch::Sender::new(false),
            used_at: Mutex::new(Instant::now()),
        });
        tokio::spawn(self.clone().monitor(cluster.clone(), Arc::downgrade(&workload)));
        workload
    }

    /// Probes a connection until it is replaced or no longer needed.
    async fn monitor(self, cluster: Key, workload: Weak<Workload>) {
        let (pass, mut failed_before) = (Pass::default(), true);
        while let Some(workload) = workload.upgrade() {
            let failure = workload.probe().await.err();
            let failed = failure.is_some();
            if !failed && workload.health.get(&Pass::default()).is_some() {
                // A watch that lived through the outage may hang, and miss Nodes that join.
                let Workload { client, kubeconfig, claims, .. } = &*workload;
                let fresh = self.open(&cluster, client.clone(), kubeconfig.clone(), claims.clone());
                if let Some(held) = self
                    .workloads
                    .0
                    .lock()
                    .get_mut(&cluster)
                    .filter(|held| Arc::ptr_eq(held, &workload))
                {
                    *held = fresh;
                }
                workload.health.set(None);
                return;
            }
            // One lost probe of a healthy cluster is not worth a status write on every Machine.
            if !failed || failed_before {
                let unreachable = |cause| {
                    Unreachable(format!("the API of Cluster {} fails: {cause}", cluster.name))
                };
                workload.health.set(failure.map(unreachable));
            }
            failed_before = failed;
            workload.probed.send_replace(true);

            if !self.is_needed(&pass, &cluster, &workload).await {
                self.workloads.0.lock().retain(|_, held| !Arc::ptr_eq(held, &workload));
                return;
            }
            drop(workload);
            let pause = self.settings.poll_interval.min(LONGEST_BETWEEN_PROBES);
            let _ = tokio::time::timeout(pause, pass.changed()).await;
        }
    }

    /// A connection outlives its Secret for as long as the Cluster or one of its Machines exists.
    async fn is_needed(&self, pass: &Pass, cluster: &Key, workload: &Workload) -> bool {
        let machines = Index::label(&cluster.namespace, keys::CLUSTER_NAME_LABEL, &cluster.name);
        if self.clusters.view(pass, cluster, |_| ()).is_some()
            || self.machines.any(pass, machines, |_| true)
        {
            return true;
        }
        let secrets = self.secrets(&cluster.namespace).await;
        let is_withdrawn = workload.kubeconfig.is_some()
            && secrets.is_ok_and(|secrets| secrets.get(pass, &kubeconfig_of(cluster)).is_none());
        !is_withdrawn && workload.used_at.lock().elapsed() < LONGEST_IDLE
    }
}

fn kubeconfig_of(cluster: &Key) -> Key {
    Key::new(&cluster.namespace, format!("{}{KUBECONFIG_SUFFIX}", cluster.name))
}
