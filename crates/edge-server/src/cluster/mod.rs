//! Distributed training, which other modules use through [`JobPlacer`](crate::jobs::JobPlacer).
//!
//! Workers register in the server's [`registry`]. For each attempt, [`placement`] reserves workers
//! according to [`policy`], and [`group`] sends a shard to each worker's [`executor`]. The server
//! and the workers then run one [`dataflow`]. The server retains the upload and the checkpoint, so
//! any worker can be replaced.

mod budget;
mod certificates;
mod client;
mod dataflow;
mod error;
mod executor;
mod group;
mod group_status;
mod listener;
mod metrics;
mod placement;
mod policy;
mod protocol;
mod registry;
mod service;
mod worker;

pub use listener::create_job_placer;
pub use worker::Worker;
