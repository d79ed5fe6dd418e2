//! The bridge: it keeps infrastructure objects and the clouds behind `PoolProvider` in step.
//!
//! It meets the Cluster API controllers only through their objects, and knows no cloud.

#![warn(missing_docs)]

mod client;
mod digest;
mod guards;
mod job;
mod listing;
mod metrics;
mod not_ready;
mod objects;
mod polls;
mod registry;
mod report;
pub mod request;
mod role;
mod rollout;
mod session;
mod status;
mod upstream_core;

use std::{sync::Arc, time::Duration};

use poolwright_api::Provider;
use poolwright_engine::{Cache, Engine, Error, Mode, meta::CLOUD_FINALIZER as FINALIZER};
use poolwright_runtime::tls;
use tokio::time::Instant;

pub use self::{not_ready::NotReady, registry::crds_of};

/// Core's flags that concern the bridge alone.
#[derive(Clone)]
pub struct Settings {
    /// Tells this Poolwright's resources from those of others in the same cloud account.
    pub installation: String,
    /// How long after a write is sent a provider may still start on it.
    pub write_window: Duration,
    /// Core's client certificate, for providers behind mutual TLS.
    pub identity: Option<tls::Identity>,
}

struct Bridge {
    engine: Engine,
    settings: Settings,
    providers: Arc<Cache<Provider>>,
    registry: registry::Registry,
    polls: polls::Polls,
    /// When this process began to lead. Its predecessor's writes may have been in flight then.
    started: Instant,
}

/// Runs the bridge until the future is dropped.
pub async fn run(engine: Engine, settings: Settings) -> Result<(), Error> {
    let providers = Cache::start(engine.client.clone(), (), None);
    providers.synced().await?;
    engine.rely_on(&providers);
    let bridge = Arc::new(Bridge {
        engine,
        settings,
        providers,
        registry: Default::default(),
        polls: Default::default(),
        started: Instant::now(),
    });
    let registrar =
        bridge.engine.control(bridge.providers.clone(), registry::Registrar(bridge.clone()));
    let engine = &bridge.engine;
    let upstream_core = futures::future::join3(
        engine.control(engine.pools.clone(), upstream_core::Pools(engine.clone())),
        engine.control(engine.machines.clone(), upstream_core::Machines(engine.clone())),
        engine.control(engine.deployments.clone(), upstream_core::Deployments(engine.clone())),
    );
    tokio::select! {
        _ = upstream_core, if engine.settings.mode == Mode::Infrastructure => Ok(()),
        () = registrar => Ok(()),
        () = objects::run(bridge.clone()) => Ok(()),
        outcome = guards::kubeconfig::run(engine.clone()) => outcome,
        outcome = guards::identity::release_secrets(bridge.clone()) => outcome,
    }
}
