//! An upper bound on the memory of training, so that an oversized job is rejected before it starts.

use super::atom_usage::AtomUsage;
use super::config::compute_batch_size;
use super::config::{Method, TrainingConfig};
use super::distributed::partition::ReductionPartition;
use super::fit_norms::FitNorms;
use super::ksvd::residual_block::compute_row_stride;
use super::ksvd::scatter::MAX_SCATTER_LENGTH;
use super::replacement_candidates::ReplacementCandidates;
use super::signal_source::{compute_max_block_rows, count_blocks};
use crate::linalg::{Precision, Real, estimate_resident_bytes};
use crate::pursuit::Dictionary;
use crate::with_precision;

/// Returns an upper bound on the peak bytes of training, including checkpoints and one block of
/// signals. It is linear in `signal_count` for K-SVD, and bounded for the other methods.
pub fn estimate_training_memory(
    config: TrainingConfig,
    signal_count: usize,
    signal_length: usize,
    precision: Precision,
    thread_count: usize,
) -> u64 {
    // The cast from f64 saturates.
    with_precision!(precision, T => {
        estimate_peak_bytes::<T>(config, signal_count, signal_length, thread_count) as u64
    })
}

/// Returns an upper bound on the bytes of one [`PartialSums`](super::PartialSums).
pub fn estimate_partial_sums_bytes(config: TrainingConfig, signal_length: usize) -> f64 {
    let atom_count = config.atoms as f64;
    let length = signal_length as f64;
    let scatter_length = signal_length.min(MAX_SCATTER_LENGTH) as f64;
    let value_count = match config.method {
        Method::Ksvd => 2.0 * atom_count + length + scatter_length * scatter_length,
        Method::ApproxKsvd => 2.0 * atom_count + length,
        Method::Mod => atom_count * (atom_count + length + 1.0),
        Method::Online => 0.0,
    };
    8.0 * value_count + ReplacementCandidates::estimate_bytes(config.atoms) as f64
}

fn estimate_peak_bytes<T: Real>(
    config: TrainingConfig,
    signal_count: usize,
    signal_length: usize,
    thread_count: usize,
) -> f64 {
    let pursuit = config.pursuit_config();
    let dictionary_bytes =
        Dictionary::<T>::estimate_memory_bytes(config.atoms, signal_length, &pursuit, thread_count);
    let max_support_size = pursuit.compute_max_support_size(config.atoms, signal_length) as f64;
    let value_bytes = size_of::<T>() as f64;
    let atom_count = config.atoms as f64;
    let length = signal_length as f64;
    let code_bytes = max_support_size * size_of::<AtomUsage<T>>() as f64;
    let fit_bytes = size_of::<FitNorms>() as f64;
    let batch_size =
        if config.method == Method::Online { compute_batch_size(config.atoms) } else { 0 };
    let block_rows =
        compute_max_block_rows::<T>(signal_length).max(batch_size).min(signal_count) as f64;
    // Counts three copies of a block's codes: two during concatenation, one in `AtomUsageIndex`.
    let block_bytes = block_rows * (length * value_bytes + 3.0 * code_bytes + 2.0 * fit_bytes);
    // The atoms have five copies: old, updated, f64 for replacement, and two for a checkpoint.
    let atom_bytes = 5.0 * 8.0 * atom_count * length;
    // Each level of the reduction tree holds one pending partial sum.
    let part_count = ReductionPartition::new::<T>(&config, signal_count, signal_length).part_count;
    let level_count = f64::from(part_count.ilog2()) + 1.0;
    let reduction_bytes = (level_count + 1.0) * estimate_partial_sums_bytes(config, signal_length);
    let method_bytes = match config.method {
        Method::Ksvd | Method::ApproxKsvd => {
            let row_count = signal_count as f64;
            let stride = compute_row_stride::<T>(signal_length.min(usize::MAX / 2));
            let row_bytes = stride as f64 * value_bytes;
            let max_block_count = (row_count / block_rows.max(1.0)).ceil() + 8.0;
            let lanczos_bytes = 2.0 * 8.0 * length * length.min(row_count + 1.0);
            let block_count = count_blocks::<T>(signal_count, signal_length).max(1) as f64;
            block_count * estimate_resident_bytes((row_count / block_count).ceil() * row_bytes)
                + row_count * (code_bytes + 2.0 * fit_bytes)
                + estimate_resident_bytes((atom_count + 1.0) * row_bytes)
                + max_block_count * (4.0 * atom_count + row_bytes)
                + lanczos_bytes
                + thread_count as f64 * reduction_bytes
        }
        Method::Mod => reduction_bytes,
        Method::Online => (value_bytes + 3.0 * 8.0) * (atom_count * (atom_count + length)),
    };
    dictionary_bytes as f64 + block_bytes + atom_bytes + method_bytes
}
