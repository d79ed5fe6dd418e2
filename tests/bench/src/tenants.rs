//! The API servers of many workload clusters, in memory.
//!
//! Real ones have machines of their own, and a thousand would not fit on this one. These keep only
//! Nodes, and answer only what core asks of a cluster in which nothing is drained.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use poolwright_runtime::tls::{Authority, Clients, Identity, Listener, Usage};
use poolwright_sandbox::{KUBERNETES_VERSION, Object};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const VALIDITY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Tenants(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    authority: String,
    clusters: Mutex<HashMap<String, watch::Sender<Tenant>>>,
}

#[derive(Default)]
struct Tenant {
    nodes: BTreeMap<String, Value>,
    /// The lines of a watch. A resourceVersion is how many there were.
    events: Vec<Bytes>,
    /// It takes connections and answers nothing, which is the worst way to be unreachable.
    is_cut_off: bool,
}

impl Tenant {
    fn store(&mut self, mut node: Value) -> Value {
        node["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        let is_new = self.nodes.insert(node.name().to_owned(), node.clone()).is_none();
        let type_ = if is_new { "ADDED" } else { "MODIFIED" };
        // The type comes first, as from a real API server.
        self.events.push(format!("{{\"type\":\"{type_}\",\"object\":{node}}}\n").into());
        node
    }
}

impl Tenants {
    pub(crate) async fn start(stop: CancellationToken) -> Result<Self> {
        let validity = Timestamp::now() - VALIDITY..Timestamp::now() + VALIDITY;
        let authority = Authority::generate(validity.clone())?;
        let pem = authority.issue(&["127.0.0.1".to_owned()], Usage::Server, validity)?;
        let tcp = TcpListener::bind("127.0.0.1:0").await?;
        let tenants = Self(Arc::new(Shared {
            address: tcp.local_addr()?,
            authority: authority.certificate().to_owned(),
            clusters: Mutex::default(),
        }));
        let routes = Router::new()
            .route("/{cluster}/version", get(version))
            .route("/{cluster}/api/v1/nodes", get(list))
            .route("/{cluster}/api/v1/nodes/{name}", get(read).patch(patch))
            .with_state(tenants.clone());
        let server = axum::serve(Listener::new(tcp, Identity::new(pem)?, Clients::Anyone), routes);
        tokio::spawn(stop.run_until_cancelled_owned(server.into_future()));
        Ok(tenants)
    }

    /// Makes a cluster, and returns its kubeconfig.
    pub(crate) fn add(&self, cluster: &str) -> String {
        self.0.clusters.lock().entry(cluster.to_owned()).or_default();
        let kubeconfig = json!({
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{}/{cluster}", self.0.address),
                "certificate-authority-data": ByteString(self.0.authority.clone().into()),
            }}],
            "users": [{"name": cluster, "user": {"token": cluster}}],
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
            "current-context": cluster,
        });
        kubeconfig.to_string()
    }

    fn of(&self, cluster: &str) -> Result<watch::Sender<Tenant>> {
        let found = self.0.clusters.lock().get(cluster).cloned();
        found.with_context(|| format!("there is no cluster {cluster}"))
    }

    pub(crate) fn join(&self, cluster: &str, mut node: Value) -> Result<()> {
        node["metadata"]["uid"] = node["metadata"]["name"].clone();
        self.of(cluster)?.send_modify(|tenant| drop(tenant.store(node)));
        Ok(())
    }

    pub(crate) fn node(&self, cluster: &str, name: &str) -> Result<Value> {
        self.of(cluster)?.borrow().nodes.get(name).cloned().context("there is no such Node")
    }

    /// Applies a merge patch, unless it was made for another version of the Node.
    pub(crate) fn patch(&self, cluster: &str, name: &str, patch: &Value) -> Result<Value> {
        let (tenant, mut node) = (self.of(cluster)?, self.node(cluster, name)?);
        let [meant, held] = [patch, &node].map(|it| it.text("/metadata/resourceVersion"));
        ensure!(meant.is_empty() || meant == held, "the Node has changed");
        json_patch::merge(&mut node, patch);
        tenant.send_modify(|tenant| node = tenant.store(node.take()));
        Ok(node)
    }

    pub(crate) fn cut_off(&self, cluster: &str) -> Result<()> {
        self.of(cluster)?.send_modify(|tenant| tenant.is_cut_off = true);
        Ok(())
    }

    /// How many Nodes all clusters have, and how often one has been patched.
    pub(crate) fn counts(&self) -> (usize, usize) {
        self.0.clusters.lock().values().fold((0, 0), |(nodes, patches), tenant| {
            let Tenant { nodes: own, events, .. } = &*tenant.borrow();
            (nodes + own.len(), patches + events.len() - own.len())
        })
    }

    async fn reach(&self, cluster: &str) -> Result<watch::Receiver<Tenant>, StatusCode> {
        let mut tenant = self.of(cluster).map_err(|_| StatusCode::NOT_FOUND)?.subscribe();
        tenant.wait_for(|it| !it.is_cut_off).await.map_err(|_| StatusCode::GONE)?;
        Ok(tenant)
    }
}

type Answer = Result<Response, StatusCode>;

async fn version(State(tenants): State<Tenants>, Path(cluster): Path<String>) -> Answer {
    tenants.reach(&cluster).await?;
    Ok(Json(json!({"gitVersion": KUBERNETES_VERSION})).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListOptions {
    watch: bool,
    resource_version: usize,
    timeout_seconds: u64,
}

async fn list(
    State(tenants): State<Tenants>,
    Path(cluster): Path<String>,
    Query(options): Query<ListOptions>,
) -> Answer {
    let tenant = tenants.reach(&cluster).await?;
    if !options.watch {
        let Tenant { nodes, events, .. } = &*tenant.borrow();
        let metadata = json!({"resourceVersion": events.len().to_string()});
        let items = Vec::from_iter(nodes.values());
        return Ok(Json(json!({"metadata": metadata, "items": items})).into_response());
    }
    let events = stream::unfold((tenant, options.resource_version), async |(mut tenant, sent)| {
        let has_more = |it: &Tenant| !it.is_cut_off && it.events.len() > sent;
        let event = tenant.wait_for(has_more).await.ok()?.events[sent].clone();
        Some((Ok::<_, Infallible>(event), (tenant, sent + 1)))
    });
    let end = async move {
        tokio::time::sleep(Duration::from_secs(options.timeout_seconds)).await;
        tenants.reach(&cluster).await
    };
    Ok(Body::from_stream(events.take_until(end)).into_response())
}

async fn read(
    State(tenants): State<Tenants>,
    Path((cluster, name)): Path<(String, String)>,
) -> Answer {
    tenants.reach(&cluster).await?;
    Ok(Json(tenants.node(&cluster, &name).map_err(|_| StatusCode::NOT_FOUND)?).into_response())
}

async fn patch(
    State(tenants): State<Tenants>,
    Path((cluster, name)): Path<(String, String)>,
    Json(patch): Json<Value>,
) -> Answer {
    tenants.reach(&cluster).await?;
    let node = tenants.patch(&cluster, &name, &patch).map_err(|_| StatusCode::CONFLICT)?;
    Ok(Json(node).into_response())
}
