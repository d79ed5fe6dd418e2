//! What core's controllers stand on: caches, the loop that runs passes, and workload clusters.
//!
//! A controller never says what it watches. Each [`Pass`] is woken again when anything that it
//! read from a [`Cache`] changes, including an object that it looked for and did not find. Writes
//! go through the same caches, so a pass sees its predecessors' writes however far a watch lags.

#![warn(missing_docs)]

pub mod backoff;
mod cache;
pub mod conditions;
pub mod contract;
mod controller;
pub mod deletion;
mod engine;
mod error;
mod fresh;
pub mod gate;
mod key;
mod leadership;
pub mod meta;
mod metrics;
pub mod notice;
mod outcome;
mod pace;
mod pages;
pub mod policy;
mod reason;
pub mod removal;
pub mod rollout;
mod room;
pub mod selector;
mod semaphores;
pub mod size;
pub mod skew;
mod traffic;
mod wake;

pub use cache::{Cache, Cached, Cascade, Index};
pub use controller::Reconciler;
pub use engine::kinds::{Crd, Objects};
pub use engine::{Engine, Mode, Settings};
pub use error::Error;
pub use key::Key;
pub use leadership::Leadership;
pub use outcome::{Next, Progress};
pub use reason::Reason;

pub use engine::secrets::SecretData;
pub use engine::workload::{
    Connection, KUBECONFIG_SUFFIX, Node, NodeCondition, Unreachable, Workload, workload_config,
};
pub use wake::{Pass, Tracked};
