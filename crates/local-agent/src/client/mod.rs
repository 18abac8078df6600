//! The gRPC transport. It sends ciphertext and opaque metadata, retries after connection errors,
//! and returns unverified results. It has no access to a key.

pub mod compress;
pub mod encode;
pub mod jobs;
pub mod result;
pub mod upload;

mod attempt;
mod backoff;
mod connection;
mod grpc_client;
mod job;
mod remote;
mod response;
mod stream;
mod tls;
mod watchdog;

pub use attempt::AttemptError;
pub use grpc_client::Client;
pub use job::{Job, JobState};
pub use remote::Remote;
