//! The partial sums that are merged in the reduction tree.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::partition::split_node;
use crate::learn::fit_norms::FitNorms;
use crate::learn::replacement_candidates::ReplacementCandidates;
use crate::linalg::Precision;
use crate::linalg::simd::vectorized;
use crate::{Error, Result};

/// The contribution of a contiguous range of signals to one step of training.
///
/// A step leaves the fields that it does not compute empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PartialSums {
    /// The sum of squared residual norms, Σ‖r‖², of the scaled signals.
    pub(crate) squared_error: f64,
    pub(crate) candidates: ReplacementCandidates,
    /// For each atom, the number of signals that use it.
    pub(crate) usage_counts: Vec<f64>,
    /// The sum of coefficient magnitudes, Σ|x|, of each atom. Only K-SVD computes it.
    pub(crate) coefficient_magnitudes: Vec<f64>,
    /// K-SVD's weighted sum of one atom's residual rows, Σwᵢ·Eᵢ. `RefitStep` defines the weights w.
    pub(crate) weighted_residual: Vec<f64>,
    /// The lower triangle of K-SVD's scatter matrix EᵀE for one atom, in row-major order.
    pub(crate) scatter_triangle: Vec<f64>,
    /// MOD's code moments A = XᵀX, in row-major order.
    pub(crate) code_moments: Vec<f64>,
    /// MOD's cross moments B = XᵀY, in row-major order.
    pub(crate) signal_moments: Vec<f64>,
}

pub fn add_vector(totals: &mut [f64], terms: &[f64]) {
    if !terms.is_empty() {
        vectorized!(_ => for (total, term) in totals.iter_mut().zip(terms) {
            *total += term;
        });
    }
}

impl PartialSums {
    /// Creates empty sums on which [`Self::record_fits`] can be called.
    pub(crate) fn new(atom_count: usize) -> Self {
        Self { candidates: ReplacementCandidates::new(atom_count), ..Self::default() }
    }

    /// Adds `fits`, the norms of consecutive signals from `first_row`, to `squared_error` and
    /// `candidates`.
    pub(crate) fn record_fits(
        &mut self,
        first_row: usize,
        fits: &[FitNorms],
        scale: f64,
        precision: Precision,
    ) {
        self.squared_error +=
            fits.iter().map(|fit| (fit.residual_norm * scale).powi(2)).sum::<f64>();
        self.candidates.insert_signals(first_row, fits, precision);
    }

    /// Returns the sum of `self` and `next`. The rows of `next` must follow the rows of `self`.
    pub(crate) fn merge_sums(mut self, next: Self, precision: Precision) -> Self {
        self.squared_error += next.squared_error;
        self.candidates.merge_candidates(next.candidates, precision);
        add_vector(&mut self.usage_counts, &next.usage_counts);
        add_vector(&mut self.coefficient_magnitudes, &next.coefficient_magnitudes);
        add_vector(&mut self.weighted_residual, &next.weighted_residual);
        add_vector(&mut self.scatter_triangle, &next.scatter_triangle);
        add_vector(&mut self.code_moments, &next.code_moments);
        add_vector(&mut self.signal_moments, &next.signal_moments);
        self
    }

    /// Returns the sums over the reduction tree `node`. If `get_sums(node)` returns `None`,
    /// recursively reduces the left child, then the right child, and merges the two results.
    pub(crate) fn reduce_node(
        node: Range<usize>,
        precision: Precision,
        get_sums: &mut dyn FnMut(&Range<usize>) -> Result<Option<Self>>,
    ) -> Result<Self> {
        match get_sums(&node)? {
            Some(sums) => Ok(sums),
            None if node.len() > 1 => {
                let [left, right] = split_node(&node);
                let left = Self::reduce_node(left, precision, get_sums)?;
                Ok(left.merge_sums(Self::reduce_node(right, precision, get_sums)?, precision))
            }
            None => Err(Error::WorkerReplyMismatch),
        }
    }
}
