//! Sums over the training signals, computed locally or by workers.
//!
//! The coordinator broadcasts a request, each worker computes partial sums over its shard, and the
//! coordinator adds them in a fixed tree. Local training runs the same code on a single shard.

pub mod executor;
pub mod messages;
pub mod partial_sums;
pub mod partition;
pub mod sharding;
pub mod worker_state;
