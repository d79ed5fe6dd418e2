//! The `PoolProvider` gRPC protocol. `poolwright/provider/v1/provider.proto` is its specification.
//!
//! Messages gain fields over time, so build them with `..Default::default()`. They read and write
//! protobuf's JSON form through serde.

mod error;
pub mod json;
mod redact;
mod size;
pub mod time;

pub use error::Error;
pub use generated::*;
pub use pbjson_types::{Duration, Struct, Timestamp};

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/poolwright.provider.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/poolwright.provider.v1.serde.rs"));
}

/// The encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The deepest nesting of a config.
pub const MAX_CONFIG_DEPTH: usize = 32;

/// The most instances in a pool.
pub const MAX_POOL_SIZE: i32 = 10_000;

/// The most pools in a BatchListInstances.
pub const MAX_BATCH_SIZE: usize = 250;
