//! Dictionary learning, which alternates sparse coding with an update of the atoms.
//!
//! [`train_dictionary`] trains to completion. [`Trainer`] runs one iteration at a time, with
//! cancellation, checkpoints and, through an [`Executor`], distributed workers.
//!
//! In the equations, Y holds the signals, X their codes and D the atoms, one per row.

mod adaptation;
mod atom_replacement;
mod atom_usage;
mod checkpoint;
mod config;
mod distributed;
mod fit_norms;
mod history;
mod initialization;
mod ksvd;
mod memory;
mod moments;
mod online;
mod optimal_directions;
mod pass;
mod replacement_candidates;
mod signal_source;
mod trainer;

pub use adaptation::adapt_atoms;
pub use config::{Method, Settings, TrainingConfig, compute_batch_size};
pub use distributed::executor::{Executor, WorkerTransport};
pub use distributed::messages::{WorkerReply, WorkerRequest};
pub use distributed::partial_sums::PartialSums;
pub use distributed::sharding::{ShardingPlan, WorkerCapacity};
pub use distributed::worker_state::WorkerState;
pub use history::{IterationStats, StopReason};
pub use initialization::sample_directions;
pub use memory::estimate_training_memory;
pub use signal_source::SignalSource;
pub use trainer::{Trainer, train_dictionary};
