//! Rate-distortion optimized quantization: converts a least-squares code to the atoms and integer
//! levels that minimize error + λ·bits.
//!
//! Let H be the inverse of the support's Gram matrix. Changing coefficient j by δ and refitting the
//! free coefficients adds δ²/Hⱼⱼ to the error. Both pruning and rounding are such a change.

use fearless_simd::Simd;

use super::cdf_table::{BUCKET_COUNT, CdfTable, compute_bucket};
use super::prior::{AtomPrior, MAGNITUDE_BIN_COUNT};
use super::symbol_statistics::{EntropyTables, SPARSITY_BIN_COUNT, compute_sparsity_bin};
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{MatrixRef, lanes};
use crate::pursuit::{AtomIndex, Code, Codes};
use crate::{Cancellation, Result};

/// λ, the squared error that is equivalent to one bit, in squared steps.
const LAMBDA: f64 = 0.105;
/// The minimum decrease in squared error for which pursuit adds an atom, in squared steps.
pub const MIN_GAIN: f64 = 1.0;
/// The offset of dequantization, in steps: level n represents n + `RECONSTRUCTION_OFFSET` steps.
/// Below level 1, a coefficient reduces the error by less than the rate cost of its atom index.
const RECONSTRUCTION_OFFSET: f64 = 0.6;
const MAX_LEVEL: f64 = (1 << 24) as f64;
/// The maximum diagonal entry of the inverse Gram matrix in f32. A larger entry indicates
/// ill-conditioning, and the Gram matrix is recomputed in f64.
const MAX_INVERSE_DIAGONAL: f64 = 1e3;
/// The SIMD width, in f64 values. Rows of `inverse_gram` are padded to a multiple of this width.
const LANE_COUNT: usize = 8;

/// Returns the coefficient that `level` represents, in steps.
#[inline(always)]
pub fn dequantize_level(level: f32) -> f32 {
    level + (RECONSTRUCTION_OFFSET as f32).copysign(level)
}

/// Returns the codes that `levels` represent, in the signals' units.
pub fn dequantize_codes(levels: &Codes<f32>, step: f32) -> Codes<f32> {
    let mut codes = Codes::with_capacity(levels.len(), levels.supports().len());
    for code in levels.iter() {
        codes.push(code.iter_entries().map(|(atom, level)| (atom, dequantize_level(level) * step)));
    }
    codes
}

/// The rate cost λ·bits of each entropy-coded symbol, in squared quantizer steps.
pub struct RateCosts<'a> {
    prior: &'a AtomPrior,
    tables: EntropyTables,
    /// The cost of each support size n, minus the log₂(n!) bits that bits-back coding recovers.
    size_costs: Vec<f64>,
    /// The cost of each level bucket, including the sign bit, by sparsity bin and magnitude bin.
    level_costs: [[[f64; BUCKET_COUNT]; MAGNITUDE_BIN_COUNT]; SPARSITY_BIN_COUNT],
}

impl<'a> RateCosts<'a> {
    pub fn new(prior: &'a AtomPrior, tables: EntropyTables, max_support_size: usize) -> Self {
        let mut order_bits = 0.0;
        let size_cost = |support_size: usize| {
            let (bucket, extra_bits) = compute_bucket(support_size);
            order_bits += (support_size.max(1) as f64).log2();
            LAMBDA
                * (tables.support_sizes.compute_bit_cost(bucket) + extra_bits as f64 - order_bits)
        };
        let size_costs = (0..=max_support_size).map(size_cost).collect();
        let bucket_costs = |table: &CdfTable| {
            std::array::from_fn(|bucket| LAMBDA * (table.compute_bit_cost(bucket) + 1.0))
        };
        let level_costs = tables.levels.each_ref().map(|bin| bin.each_ref().map(bucket_costs));
        Self { prior, tables, size_costs, level_costs }
    }

    /// Returns the level adjacent to `coefficient` that minimizes rate cost plus squared error, and
    /// the minimum cost. `inverse_diagonal` is the coefficient's entry Hⱼⱼ in the inverse Gram
    /// matrix.
    #[inline(always)]
    fn select_level(
        &self,
        coefficient: f64,
        inverse_diagonal: f64,
        atom: AtomIndex,
        support_size: usize,
    ) -> (f32, f64) {
        let costs = &self.level_costs[compute_sparsity_bin(support_size)]
            [self.prior.get_magnitude_bin(atom)];
        let lower_level =
            ((coefficient.abs() - RECONSTRUCTION_OFFSET).min(MAX_LEVEL - 1.0) as usize).max(1);
        let [low, high] = [lower_level, lower_level + 1].map(|level| {
            let (bucket, extra_bits) = compute_bucket(level - 1);
            let error = (coefficient.abs() - level as f64 - RECONSTRUCTION_OFFSET).powi(2)
                / inverse_diagonal;
            let cost = error + costs[bucket] + LAMBDA * extra_bits as f64;
            ((level as f32).copysign(coefficient as f32), cost)
        });
        if high.1 < low.1 { high } else { low }
    }
}

/// Quantizes the least-squares `codes` with `step`. Returns the integer levels, with each support
/// sorted by atom index.
pub fn quantize_codes<'a>(
    atoms: MatrixRef<f32>,
    codes: impl Iterator<Item = Code<'a, f32>>,
    step: f64,
    costs: &RateCosts,
    cancellation: &dyn Cancellation,
) -> Result<Codes<f32>> {
    let mut levels = Codes::default();
    let mut workspace = QuantizerWorkspace::default();
    let poller = &mut CancellationPoller::new(cancellation);
    vectorized!(simd => {
        for code in codes {
            if !code.support.is_empty() {
                let classes = &costs.tables.classes[compute_sparsity_bin(code.support.len())];
                workspace.load_code(simd, atoms, code, step, poller)?;
                costs.prior.estimate_atom_bits(code.support, classes, &mut workspace.atom_bits);
                workspace.prune_atoms(code.support, costs, poller)?;
                workspace.round_coefficients(code.support, costs, poller)?;
            }
            levels.push(workspace.levels.drain(..));
        }
        Ok(())
    })?;
    Ok(levels)
}

/// Scratch buffers for quantizing one code. `coefficients` is in quantizer steps and in support
/// order.
#[derive(Default)]
struct QuantizerWorkspace {
    stride: usize,
    inverse_gram: Vec<f64>,
    coefficients: Vec<f64>,
    /// The estimated cost of coding each atom index of the support, in bits.
    atom_bits: Vec<f64>,
    /// The indices of the `coefficients` that have not been pruned or rounded.
    free_indices: Vec<usize>,
    pivot_row: Vec<f64>,
    levels: Vec<(AtomIndex, f32)>,
}

impl QuantizerWorkspace {
    #[inline(always)]
    fn load_code<S: Simd>(
        &mut self,
        simd: S,
        atoms: MatrixRef<f32>,
        code: Code<f32>,
        step: f64,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let support_size = code.support.len();
        let stride = support_size.next_multiple_of(LANE_COUNT);
        self.stride = stride;
        self.coefficients.clear();
        self.coefficients.extend(code.coefficients.iter().map(|&x| f64::from(x) / step));
        self.coefficients.resize(stride, 0.0);
        self.pivot_row.resize(stride, 0.0);
        self.free_indices.clear();
        self.free_indices.extend(0..support_size);
        let row = |index: usize| atoms.row(code.support[index].into());
        for use_f64 in [false, true] {
            self.inverse_gram.clear();
            self.inverse_gram.resize(support_size * stride, 0.0);
            for i in 0..support_size {
                poller.record_operations(i * atoms.column_count())?;
                for j in 0..=i {
                    let inner_product = if use_f64 {
                        row(i).iter().zip(row(j)).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
                    } else if i == j {
                        1.0
                    } else {
                        f64::from(lanes::compute_dot_product(simd, row(i), row(j)))
                    };
                    self.inverse_gram[i * stride + j] = inner_product;
                    self.inverse_gram[j * stride + i] = inner_product;
                }
            }
            self.invert_gram_matrix(poller)?;
            let mut diagonal = (0..support_size).map(|index| self.get_inverse_diagonal(index));
            if diagonal.all(|value| (0.5..MAX_INVERSE_DIAGONAL).contains(&value)) {
                break;
            }
        }
        Ok(())
    }

    /// Inverts `inverse_gram` in place by Gauss-Jordan elimination. The matrix is invertible
    /// because pursuit selects only linearly independent atoms.
    #[inline(always)]
    fn invert_gram_matrix(&mut self, poller: &mut CancellationPoller) -> Result<()> {
        let stride = self.stride;
        for index in 0..self.free_indices.len() {
            poller.record_operations(self.inverse_gram.len())?;
            self.pivot_row.copy_from_slice(&self.inverse_gram[index * stride..][..stride]);
            let scale = self.pivot_row[index].recip();
            self.pivot_row[index] += 1.0;
            for (row, values) in self.inverse_gram.chunks_exact_mut(stride).enumerate() {
                let factor = if row == index { 1.0 - scale } else { values[index] * scale };
                subtract_scaled_row(values, factor, &self.pivot_row);
            }
            self.inverse_gram[index * stride + index] = scale;
        }
        Ok(())
    }

    /// Removes the atom with the lowest net gain until no removal decreases error + λ·bits.
    #[inline(always)]
    fn prune_atoms(
        &mut self,
        support: &[AtomIndex],
        costs: &RateCosts,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        while let support_size @ 1.. = self.free_indices.len() {
            let mut worst =
                (None, costs.size_costs[support_size] - costs.size_costs[support_size - 1]);
            for (position, &index) in self.free_indices.iter().enumerate() {
                let coefficient = self.coefficients[index];
                let inverse_diagonal = self.get_inverse_diagonal(index);
                let (_, cost) =
                    costs.select_level(coefficient, inverse_diagonal, support[index], support_size);
                let net_gain = coefficient * coefficient / inverse_diagonal
                    - cost
                    - LAMBDA * self.atom_bits[index];
                if net_gain < worst.1 {
                    worst = (Some(position), net_gain);
                }
            }
            let Some(position) = worst.0 else { break };
            poller.record_operations(self.inverse_gram.len())?;
            self.fix_coefficient(position, 0.0);
        }
        Ok(())
    }

    /// Quantizes the coefficients into `levels` one at a time, and refits the remaining
    /// coefficients after each to compensate for the rounding error.
    #[inline(always)]
    fn round_coefficients(
        &mut self,
        support: &[AtomIndex],
        costs: &RateCosts,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let support_size = self.free_indices.len();
        for position in (0..support_size).rev() {
            poller.record_operations(self.inverse_gram.len())?;
            let index = self.free_indices[position];
            let atom = support[index];
            let inverse_diagonal = self.get_inverse_diagonal(index);
            let (level, _) =
                costs.select_level(self.coefficients[index], inverse_diagonal, atom, support_size);
            self.fix_coefficient(position, dequantize_level(level).into());
            self.levels.push((atom, level));
        }
        self.levels.sort_unstable_by_key(|&(atom, _)| atom);
        Ok(())
    }

    #[inline(always)]
    fn get_inverse_diagonal(&self, index: usize) -> f64 {
        self.inverse_gram[index * self.stride + index]
    }

    /// Sets the coefficient at `free_indices[position]` to `value`, removes it from `free_indices`,
    /// and refits the remaining free coefficients.
    #[inline(always)]
    fn fix_coefficient(&mut self, position: usize, value: f64) {
        let index = self.free_indices.remove(position);
        let stride = self.stride;
        self.pivot_row.copy_from_slice(&self.inverse_gram[index * stride..][..stride]);
        let scale = self.pivot_row[index].recip();
        let shift = (self.coefficients[index] - value) * scale;
        subtract_scaled_row(&mut self.coefficients, shift, &self.pivot_row);
        for &row in &self.free_indices {
            let values = &mut self.inverse_gram[row * stride..][..stride];
            subtract_scaled_row(values, self.pivot_row[row] * scale, &self.pivot_row);
        }
    }
}

/// Computes `values` −= `factor`·`row`.
#[inline(always)]
fn subtract_scaled_row(values: &mut [f64], factor: f64, row: &[f64]) {
    let (vectors, _) = values.as_chunks_mut::<LANE_COUNT>();
    for (values, row) in vectors.iter_mut().zip(row.as_chunks::<LANE_COUNT>().0) {
        *values = std::array::from_fn(|lane| values[lane] - factor * row[lane]);
    }
}
