//! The messages between the coordinator and its workers.
//!
//! Atoms have unit norm and are sent in row-major order as f64, which represents any f32 exactly.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::partial_sums::PartialSums;
use crate::learn::ksvd::refit::{RefitRequest, UpdatedAtom};
use crate::linalg::{MatrixRef, Real};
use crate::pursuit::AtomIndex;

/// A request that the coordinator sends to every worker.
#[derive(Clone, Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Computes partial sums over the worker's shard.
    Reduce(ReductionRequest),
    /// Encodes the worker's rows of one mini-batch of the online method.
    Codes {
        /// The dictionary's unit-norm atoms, in row-major order.
        atoms: Vec<f64>,
        /// The row indices of the mini-batch among all signals.
        batch: Range<usize>,
    },
    /// Computes the residual norms of one block of the worker's shard.
    Norms {
        /// The dictionary's unit-norm atoms, in row-major order.
        atoms: Vec<f64>,
        /// The index of the block within the shard.
        block_index: usize,
    },
}

/// A sum over all signals. Each variant fills different fields of [`PartialSums`].
#[derive(Clone, Serialize, Deserialize)]
pub enum ReductionRequest {
    /// MOD's only step: encodes the signals, and sums the moments and the usage counts.
    Moments { atoms: Vec<f64>, scale: f64 },
    /// K-SVD's first step: encodes the signals, stores the residuals, and sums the usage counts and
    /// the coefficients' magnitudes.
    Load { atoms: Vec<f64> },
    /// One step of K-SVD's update of one atom.
    Refit(RefitRequest),
    /// K-SVD's last step: applies the last atom's update and measures the residuals.
    Finish { updated_atom: Option<UpdatedAtom>, scale: f64 },
}

/// One worker's reply to a [`WorkerRequest`].
#[derive(Clone, Serialize, Deserialize)]
pub enum WorkerReply {
    /// The partial sums of the minimal set of reduction tree nodes that covers the shard, in order.
    PartialSums(Vec<(Range<usize>, PartialSums)>),
    /// The sparse codes of the worker's rows of the mini-batch.
    Codes {
        /// The support size of each code.
        support_sizes: Vec<u16>,
        /// The concatenated supports.
        supports: Vec<AtomIndex>,
        /// The concatenated coefficients.
        coefficients: Vec<f64>,
    },
    /// The residual norms of one block.
    Norms {
        /// The index of the block's first row among all signals.
        first_row: usize,
        /// The residual norm of each row. It is empty if `block_index` is out of range.
        norms: Vec<f64>,
    },
}

pub fn serialize_atoms<T: Real>(atoms: MatrixRef<T>) -> Vec<f64> {
    atoms.cast().into_values()
}
