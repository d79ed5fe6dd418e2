//! Times Poolwright beside upstream Cluster API's core and a bare client.
//!
//! In most workloads the cloud and the Nodes take no time, so all that is measured is the controllers
//! and the API server. `docs/performance.md` has the method and the figures.

mod chart;
mod checks;
mod cloud;
mod commands;
mod fleet;
mod floor;
mod latency;
mod measurement;
mod meter;
mod nodes;
mod notices;
mod plan;
mod pods;
mod provider;
mod results;
mod shape;
mod stage;
mod steps;
mod table;
mod tenants;

pub use measurement::Measurement;
pub use plan::{Contender, Plan, Step, Workload};
pub use results::Results;
pub use stage::Stage;
