//! Sparseveil's server: dictionary learning and sparse coding on ciphertext, over gRPC.
//!
//! [`Server`] listens on a socket and stores its jobs on disk. [`EmbeddedServer`] provides the same
//! services inside another program. With the feature `cluster`, a server distributes training over
//! the `Worker` processes that register with it.
//!
//! Modules depend on each other in one direction: `grpc` → `coding` and `jobs` → `resources`,
//! `storage` and the solvers. `jobs` calls `cluster` only through the `JobPlacer` trait.

pub mod auth;

mod blocking;
#[cfg(feature = "cluster")]
mod cluster;
mod coding;
mod config;
mod embedded;
mod error;
mod grpc;
mod jobs;
mod metrics;
mod resources;
mod server;
mod storage;

#[cfg(feature = "cluster")]
pub use cluster::Worker;
pub use config::{Config, Limits, LogFormat};
pub use embedded::EmbeddedServer;
pub use error::Error;
pub use server::Server;
