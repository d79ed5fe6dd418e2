//! `poolwright-core`: the process round the controllers.
//!
//! Every replica keeps its certificate and serves conversion. The one that holds the lease also
//! installs the CRDs and runs the controllers.

mod args;
mod certificates;
mod controllers;
mod crds;
mod error;
mod leader;
mod replica;
mod webhook;

use std::process::ExitCode;

use clap::Parser;
use poolwright_runtime::{error_chain, telemetry::Telemetry};

use crate::{args::Args, error::Result};

/// Objects are trees of small allocations, on which the system's allocator spends a third of our CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", error_chain(&error));
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let telemetry = Telemetry::init(&args.telemetry, env!("CARGO_CRATE_NAME"))?;
    let outcome = replica::run(args).await;
    telemetry.flush().await;
    outcome
}
