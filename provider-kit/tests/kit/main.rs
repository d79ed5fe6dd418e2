//! A provider on the kit, called over real sockets.

mod batch;
mod limits;
mod serving;
mod stub;
mod tls;
