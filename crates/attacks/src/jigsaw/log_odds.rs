//! The log-odds that one pose is the successor of another, quantized to one byte per pair.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use shared::linalg::compute_dot_product;
use shared::{Cancellation, Result};

use super::cost_model::{BLOCK_ROWS, SeamCostModel, approximate_log2, select_minimum};

const SINKHORN_ITERATIONS: usize = 5;
/// The minimum log-odds of one seam, in bits. This bound prevents a single mismatched seam from
/// rejecting a join whose other seams have high log-odds.
const MIN_LOG_ODDS: f32 = -4.0;
/// The number of quantization steps per bit of log-odds.
const STEPS_PER_BIT: f32 = 3.0;
/// The maximum absolute log-odds of a table entry, in bits.
const MAX_LOG_ODDS: f32 = 21.0;

/// A table of seam log-odds for one direction, with one column per successor pose and one row per
/// predecessor pose. Two mirrored poses with the same right edge share a row.
pub struct LogOddsTable {
    column_count: usize,
    /// The row-major table entries. Bits 1 to 7 hold the quantized log-odds, and bit 0 is set if
    /// the pair of poses has a lower cost with opposite signs.
    entries: Vec<i8>,
}

impl LogOddsTable {
    /// Builds the table from `costs`, with one row per `poses_per_side` consecutive poses.
    pub fn new(
        costs: SeamCostModel,
        poses_per_side: usize,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let column_count = costs.count_poses();
        let pose_indices: Vec<usize> = (0..column_count).step_by(poses_per_side).collect();
        let mut table = vec![0; pose_indices.len() * column_count];
        let blocks = table
            .par_chunks_mut(BLOCK_ROWS * column_count)
            .zip(pose_indices.par_chunks(BLOCK_ROWS));
        blocks.try_for_each_init(Vec::new, |scratch, (table, pose_indices)| -> Result<()> {
            cancellation.check_cancelled()?;
            costs.compute_cost_rows(pose_indices, scratch, table);
            for (entries, costs) in
                table.chunks_exact_mut(column_count).zip(scratch.chunks(column_count))
            {
                dispatch!(Level::new(), _ => store_relative_costs(entries, costs));
            }
            Ok(())
        })?;
        let mut odds = Self { column_count, entries: table };
        let weights = odds.compute_sinkhorn_weights(poses_per_side, cancellation)?;
        odds.entries.par_chunks_mut(column_count).for_each_init(Vec::new, |scratch, entries| {
            dispatch!(Level::new(), _ => store_log_odds(entries, &weights, scratch));
        });
        Ok(odds)
    }

    /// Returns the log-odds at `(row, column)`, in bits. The result is at most -1 if
    /// `has_opposite_signs` differs from the entry's sign flag.
    pub fn get_log_odds(&self, row: usize, column: usize, has_opposite_signs: bool) -> f32 {
        let log_odds = dequantize_log_odds(self.entries[row * self.column_count + column]);
        if has_opposite_signs == self.has_opposite_signs(row, column) {
            log_odds
        } else {
            log_odds.min(0.0) - 1.0
        }
    }

    pub fn has_opposite_signs(&self, row: usize, column: usize) -> bool {
        self.entries[row * self.column_count + column] & 1 == 1
    }

    /// Sets the log-odds at `(row, column)` to `min(log₂(column_count) + 4, MAX_LOG_ODDS)` bits,
    /// for a join that was detected independently of the matchers.
    pub fn set_match_log_odds(&mut self, row: usize, column: usize, has_opposite_signs: bool) {
        let log_odds = select_minimum((self.column_count as f32).log2() + 4.0, MAX_LOG_ODDS);
        self.entries[row * self.column_count + column] =
            quantize_log_odds(log_odds) | i8::from(has_opposite_signs);
    }

    /// Returns at most `max_count` column indices of `row`, sorted by descending log-odds.
    pub fn find_best_successors(&self, row: usize, max_count: usize) -> Vec<usize> {
        let row = &self.entries[row * self.column_count..][..self.column_count];
        let mut best: Vec<usize> = Vec::with_capacity(max_count + 1);
        let mut threshold = quantize_log_odds(MIN_LOG_ODDS) >> 1;
        for (column, &entry) in row.iter().enumerate() {
            if entry >> 1 > threshold {
                best.insert(best.partition_point(|&other| row[other] >> 1 >= entry >> 1), column);
                best.truncate(max_count);
                threshold = best.get(max_count - 1).map_or(threshold, |&last| row[last] >> 1);
            }
        }
        best
    }

    /// Returns the Sinkhorn weight of each column. Each patch side has only one true neighbor, so a
    /// column that has a high likelihood in many rows, such as a flat side, gets a lower weight.
    fn compute_sinkhorn_weights(
        &self,
        poses_per_side: usize,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<f32>> {
        let mut weights = vec![1.0; self.column_count];
        for _ in 0..SINKHORN_ITERATIONS {
            cancellation.check_cancelled()?;
            let sum_columns = |rows: &[i8]| {
                let mut sums = vec![0.0; self.column_count];
                let mut row = Vec::new();
                dispatch!(Level::new(), _ => for entries in rows.chunks_exact(self.column_count) {
                    let scale = compute_likelihoods(entries, &weights, &mut row).recip();
                    sums.iter_mut().zip(&row).for_each(|(sum, it)| *sum += scale * it);
                });
                sums
            };
            let sums: Vec<_> =
                self.entries.par_chunks(256 * self.column_count).map(sum_columns).collect();
            for (side, weights) in weights.chunks_mut(poses_per_side).enumerate() {
                let partial_sums =
                    sums.iter().flat_map(|sums| &sums[side * poses_per_side..][..poses_per_side]);
                weights.fill(partial_sums.sum::<f32>().recip());
            }
        }
        Ok(weights)
    }
}

/// Quantizes `costs` into `entries` as relative log-likelihoods, with the minimum cost mapped to
/// `MAX_LOG_ODDS`. On entry, `entries` must contain only the sign flags.
#[inline(always)]
fn store_relative_costs(entries: &mut [i8], costs: &[f32]) {
    // 16 independent lanes avoid the dependency chain of a single running minimum.
    let mut lanes = [f32::MAX; 16];
    let (blocks, remainder) = costs.as_chunks::<16>();
    for block in blocks {
        lanes.iter_mut().zip(block).for_each(|(min, &cost)| *min = select_minimum(*min, cost));
    }
    let minimum = lanes.iter().chain(remainder).fold(f32::MAX, |a, &b| select_minimum(a, b));
    for (entry, cost) in entries.iter_mut().zip(costs) {
        *entry |=
            quantize_log_odds(MAX_LOG_ODDS - select_minimum(cost - minimum, 2.0 * MAX_LOG_ODDS));
    }
}

#[inline(always)]
fn store_log_odds(entries: &mut [i8], weights: &[f32], scratch: &mut Vec<f32>) {
    let scale = entries.len() as f32 / compute_likelihoods(entries, weights, scratch);
    for ((entry, likelihood), weight) in entries.iter_mut().zip(scratch).zip(weights) {
        let log_odds = approximate_log2(*likelihood * weight * scale);
        *entry = *entry & 1 | quantize_log_odds(log_odds.clamp(MIN_LOG_ODDS, MAX_LOG_ODDS));
    }
}

/// Writes the likelihood of each of `entries` to `likelihoods`, and returns the dot product of
/// `likelihoods` and `weights`.
#[inline(always)]
fn compute_likelihoods(entries: &[i8], weights: &[f32], likelihoods: &mut Vec<f32>) -> f32 {
    likelihoods.resize(entries.len(), 0.0);
    likelihoods.iter_mut().zip(entries).for_each(|(likelihoods, &entry)| {
        *likelihoods = approximate_exp2(dequantize_log_odds(entry) - MAX_LOG_ODDS)
    });
    compute_dot_product(likelihoods, weights)
}

#[inline(always)]
fn quantize_log_odds(log_odds: f32) -> i8 {
    // Adding 1.5·2²³ rounds to the nearest integer in the low mantissa bits. Unlike an `as` cast,
    // the addition auto-vectorizes.
    ((log_odds * STEPS_PER_BIT + 12_582_912.0).to_bits() << 1) as i8
}

#[inline(always)]
fn dequantize_log_odds(entry: i8) -> f32 {
    f32::from(entry >> 1) * STEPS_PER_BIT.recip()
}

/// Approximates 2ˣ with a relative error of about 6 % at most, for −126 ≤ `x` ≤ 0.
#[inline(always)]
fn approximate_exp2(x: f32) -> f32 {
    // The mantissa of a float in [256, 512) holds its offset from 256 in fixed point. The shift
    // moves the integer part of that offset into the exponent field.
    f32::from_bits((x + 383.0).to_bits() << 8 & 0x7fff_ffff)
}
