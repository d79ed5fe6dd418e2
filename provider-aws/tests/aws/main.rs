//! The provider's behaviour, through real gRPC and the real SDK, against the simulator.

mod adoption;
mod cluster;
mod eks_access;
mod eks_network;
mod fallback;
mod group;
mod group_drift;
mod group_launch;
mod group_refresh;
mod group_size;
mod group_subnets;
mod ignition;
mod image_channels;
mod images;
mod limits;
mod machine;
mod moto;
mod nodegroup;
mod notices;
mod policy;
mod recorder;
mod recordings;
mod schemas;
mod suggestions;
mod upstream;
mod world;
