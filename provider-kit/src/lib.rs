//! Serve a `PoolProvider` from Rust.
//!
//! Implement [`Provider`] and hand it to [`serve`]. The kit does the rest of what the protocol asks
//! of every provider: TLS, health, reflection, limits, deadlines, the checks and defaults of each
//! request, logs, traces and metrics.
//!
//! ```no_run
//! use poolwright_provider_kit::{Provider, ServeArgs, serve};
//!
//! #[derive(clap::Parser)]
//! struct Cli {
//!     #[command(flatten)]
//!     serve: ServeArgs,
//! }
//!
//! async fn start(cloud: impl Provider) -> std::process::ExitCode {
//!     let cli: Cli = clap::Parser::parse();
//!     serve(cli.serve, async { Ok::<_, std::io::Error>(cloud) }).await
//! }
//! ```
//!
//! The other items are for the inside of a provider:
//!
//! - [`config`], [`schema`] and [`Lifecycle`] for its kinds;
//! - [`Owner`], [`Ownership`], [`short_digest`] and [`idempotency_token`] for what it makes;
//! - [`SharedRead`], [`Pacer`] and [`cloud_call`] for its cloud's API;
//! - [`page`], [`page_pools`] and [`deletion_progress`] for its answers.

#![warn(missing_docs)]

mod cloud;
pub mod config;
mod deadline;
mod digest;
mod lifecycle;
mod owner;
mod ownership;
mod pacer;
mod paging;
mod provider;
pub mod schema;
mod server;
mod shared_read;
pub mod suggest;

pub use async_trait::async_trait;
pub use cloud::{cloud_call, count_throttle};
pub use digest::short_digest;
pub use lifecycle::{Lifecycle, deletion_progress};
pub use owner::{Owner, idempotency_token};
pub use ownership::Ownership;
pub use pacer::Pacer;
pub use paging::{page, page_pools};
pub use poolwright_proto::{self as proto, Error};
pub use poolwright_runtime::shutdown::CancellationToken;
pub use provider::Provider;
pub use schemars;
pub use server::{ServeArgs, ServeError, Server, serve};
pub use shared_read::{SharedRead, Writing, image_max_age, max_age};
pub use tonic::Code;

/// The outcome of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;
