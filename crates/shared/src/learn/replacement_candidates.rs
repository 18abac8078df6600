//! The selection of the signals with the largest residuals, as candidates to replace atoms.

use serde::{Deserialize, Serialize};

use super::fit_norms::{FitNorms, MIN_RELATIVE_RESIDUAL};
use crate::linalg::Precision;
use crate::pursuit::get_tie_tolerance;

/// The signal with the largest residual in each group of rows, where a row's group is its index
/// modulo the group count. Grouping bounds the memory, and prevents many copies of one signal from
/// displacing all other candidates.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplacementCandidates {
    /// The row index and norms of each group's candidate, or `None` if the group has no candidate.
    groups: Vec<Option<(usize, FitNorms)>>,
}

/// Returns whether `fit.residual_norm` exceeds `other.residual_norm` by more than rounding error.
fn is_worse_fit(fit: FitNorms, other: FitNorms, precision: Precision) -> bool {
    let tolerance = get_tie_tolerance(precision) * fit.signal_norm.max(other.signal_norm);
    fit.residual_norm > other.residual_norm + tolerance
}

impl ReplacementCandidates {
    pub fn new(atom_count: usize) -> Self {
        Self { groups: vec![None; Self::count_groups(atom_count)] }
    }

    pub fn estimate_bytes(atom_count: usize) -> usize {
        Self::count_groups(atom_count) * size_of::<Option<(usize, FitNorms)>>()
    }

    fn count_groups(atom_count: usize) -> usize {
        (4 * atom_count).max(1024).next_power_of_two()
    }

    /// Updates the candidates with the consecutive signals from `first_row`. Calls must be in row
    /// order, because a tie keeps the earlier signal.
    pub fn insert_signals(&mut self, first_row: usize, fits: &[FitNorms], precision: Precision) {
        let mask = self.groups.len() - 1;
        for (row, &fit) in (first_row..).zip(fits) {
            let group = &mut self.groups[row & mask];
            if group.is_none_or(|(_, current)| is_worse_fit(fit, current, precision))
                && fit.residual_norm > MIN_RELATIVE_RESIDUAL * fit.signal_norm
            {
                *group = Some((row, fit));
            }
        }
    }

    /// Merges the candidates of `next` into `self`. The rows of `next` must follow the rows of
    /// `self`.
    pub fn merge_candidates(&mut self, next: Self, precision: Precision) {
        for (row, fit) in next.groups.into_iter().flatten() {
            self.insert_signals(row, &[fit], precision);
        }
    }

    /// Returns the candidates' row indices, sorted by descending residual norm and then by row
    /// index.
    pub fn rank_rows(&self, precision: Precision) -> Vec<usize> {
        let mut candidates: Vec<_> = self.groups.iter().flatten().copied().collect();
        candidates.sort_by(|(_, a), (_, b)| b.residual_norm.total_cmp(&a.residual_norm));
        for tied in candidates.chunk_by_mut(|a, b| !is_worse_fit(a.1, b.1, precision)) {
            tied.sort_by_key(|&(row, _)| row);
        }
        candidates.into_iter().map(|(row, _)| row).collect()
    }
}
