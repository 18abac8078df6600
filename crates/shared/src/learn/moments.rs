//! The moments A = XᵀX and B = XᵀY, which are sufficient statistics for the least-squares atoms.

use rayon::prelude::*;

use super::atom_usage::AtomUsageIndex;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, MIN_PARALLEL_FLOPS, Matrix, MatrixRef, Real, lanes};
use crate::pursuit::Codes;
use crate::{Cancellation, Result};

/// The moments of the scaled signals. Both matrices have one row per atom.
#[derive(Clone)]
pub struct MomentMatrices<U> {
    /// The second moments of the codes, A = XᵀX.
    pub code_moments: Matrix<U>,
    /// The cross moments of the codes and the signals, B = XᵀY.
    pub signal_moments: Matrix<U>,
}

impl<U: Real> MomentMatrices<U> {
    pub fn zeros(atom_count: usize, signal_length: usize) -> Self {
        Self {
            code_moments: Matrix::zeros(atom_count, atom_count),
            signal_moments: Matrix::zeros(atom_count, signal_length),
        }
    }

    /// Multiplies both matrices by `decay`, and adds the moments of `signals` and `codes`. One
    /// thread sums each row in signal order, so the result is bit-identical for any thread count.
    pub fn accumulate_block<T: Real>(
        &mut self,
        decay: f64,
        signals: MatrixRef<T>,
        codes: &Codes<T>,
        scale: f64,
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        let atom_count = self.code_moments.row_count();
        let length = signals.column_count();
        let mut usage_index = AtomUsageIndex::default();
        usage_index.rebuild_index(std::slice::from_ref(codes), atom_count);
        let flops_per_atom = 16 * codes.supports().len() * length / atom_count + atom_count;
        let chunk_size = MIN_PARALLEL_FLOPS.div_ceil(flops_per_atom);
        let code_chunks = self.code_moments.values_mut().par_chunks_mut(chunk_size * atom_count);
        let signal_chunks = self.signal_moments.values_mut().par_chunks_mut(chunk_size * length);
        let chunks = code_chunks.zip(signal_chunks).enumerate();
        chunks.try_for_each(|(index, (code_rows, signal_rows))| {
            cancellation.check_cancelled()?;
            let block_sum = &mut *AlignedBuffer::zeros(length);
            let rows = code_rows.chunks_exact_mut(atom_count).zip(signal_rows.chunks_exact_mut(length));
            vectorized!(simd => for (atom, (code_row, signal_row)) in (index * chunk_size..).zip(rows) {
                if decay != 1.0 {
                    apply_decay(code_row, U::from_f64(decay));
                    apply_decay(signal_row, U::from_f64(decay));
                }
                let entries = usage_index.get_entries(atom).iter();
                let weights = entries.map(|entry| (entry.coefficient.to_f64() * scale, entry.row_index as usize));
                for (weight, row) in weights.clone() {
                    for (other_atom, coefficient) in codes.get(row).iter_entries() {
                        code_row[usize::from(other_atom)] += U::from_f64(weight * (coefficient.to_f64() * scale));
                    }
                }
                block_sum.fill(T::ZERO);
                let terms = weights.map(|(weight, row)| (T::from_f64(weight), signals.row(row)));
                lanes::add_weighted_rows(simd, None, terms, block_sum);
                for (moment, sum) in signal_row.iter_mut().zip(&*block_sum) {
                    *moment += U::from_f64(sum.to_f64() * scale);
                }
            });
            Ok(())
        })
    }

    /// Zeroes row `atom_index` of `signal_moments`, and row and column `atom_index` of
    /// `code_moments`.
    pub fn reset_atom(&mut self, atom_index: usize) {
        self.signal_moments.row_mut(atom_index).fill(U::ZERO);
        self.code_moments.row_mut(atom_index).fill(U::ZERO);
        self.code_moments.iter_rows_mut().for_each(|row| row[atom_index] = U::ZERO);
    }
}

/// Multiplies `values` by `decay`, and flushes tiny values to zero, because subnormals are slow.
#[inline(always)]
fn apply_decay<U: Real>(values: &mut [U], decay: U) {
    let threshold = U::from_f64(1e-30);
    for value in values {
        let is_significant = (*value > threshold) | (*value < -threshold);
        *value = if is_significant { *value * decay } else { U::ZERO };
    }
}
