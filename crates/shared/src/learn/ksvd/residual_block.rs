//! One block of K-SVD's residual matrix R, and the kernels that sum over the rows that use an atom.
//!
//! Refitting atom d converts each such row to E = R + xd, and the updated d converts it back,
//! R = E − (Ed)d. The second step is deferred until the row's next use, so that each atom update
//! loads the row from memory only once.

use std::iter::once;
use std::mem::replace;

use fearless_simd::{Simd, SimdFloat};
use rayon::prelude::*;

use crate::learn::atom_usage::{AtomUsage, AtomUsageIndex};
use crate::learn::fit_norms::{FitNorms, MIN_RELATIVE_RESIDUAL};
use crate::linalg::simd::{count_lanes, load, splat, store, vectorized};
use crate::linalg::{AlignedBuffer, MatrixRef, Real, lanes, prefetch_into_l1};
use crate::pursuit::{AtomIndex, Codes, Dictionary, PursuitConfig, compute_residual};
use crate::{Cancellation, Result};

/// The number of rows whose inner products are computed together and used while still in cache.
const BATCH_ROWS: usize = 8;
/// The prefetch distance, in rows ahead of the current row.
const PREFETCH_DISTANCE: usize = 16;

#[derive(Default)]
pub struct ResidualBlock<T> {
    /// The index of the block's first row among all signals.
    pub first_row: usize,
    /// The residual rows, each zero-padded to `stride` values.
    residuals: AlignedBuffer<T>,
    stride: usize,
    /// For each row, the updated atom whose subtraction is deferred. The initial value,
    /// `atom_count`, selects the zero row that follows the atoms.
    pending_atoms: Vec<AtomIndex>,
    fits: Vec<FitNorms>,
    pub usage_index: AtomUsageIndex<T>,
    /// The weighted sum of this block's residual rows from the latest refit step.
    pub partial_sum: AlignedBuffer<T>,
}

/// The update of one residual row: subtract the pending atom, then add back the atom to refit.
#[derive(Clone, Copy)]
struct RowUpdate<'a, T> {
    /// The row's offset in `residuals`.
    row_offset: usize,
    pending_atom: &'a [T],
    pending_coefficient: T,
    /// The coefficient of the atom to refit.
    restored_coefficient: T,
    /// The updated row's weight in the sum.
    weight: T,
}

/// Returns the number of values in a row that is padded to a multiple of the cache line size.
pub fn compute_row_stride<T: Real>(signal_length: usize) -> usize {
    signal_length.next_multiple_of(AlignedBuffer::<T>::VALUES_PER_LINE)
}

impl<T: Real> ResidualBlock<T> {
    /// Encodes `signals`, stores R = Y − XD, and returns the codes in consecutive chunks.
    ///
    /// The previous iteration's buffers are reused if the row count is unchanged. Each thread
    /// computes a chunk's residuals right after encoding it, while it is in cache.
    pub fn load_signals(
        &mut self,
        dictionary: &Dictionary<T>,
        config: &PursuitConfig,
        signals: MatrixRef<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<Codes<T>>> {
        let length = signals.column_count();
        let stride = compute_row_stride::<T>(length);
        if self.fits.len() != signals.row_count() {
            self.residuals = AlignedBuffer::allocate_prefaulted_zeros(signals.row_count() * stride);
            self.fits = vec![FitNorms::default(); signals.row_count()];
            self.stride = stride;
            self.partial_sum = AlignedBuffer::zeros(stride);
        }
        let plan = dictionary.plan_chunks(signals, config, MIN_RELATIVE_RESIDUAL, cancellation)?;
        let atoms = dictionary.atoms();
        self.pending_atoms.clear();
        self.pending_atoms.resize(signals.row_count(), atoms.row_count() as AtomIndex);
        let residual_chunks = self.residuals.par_chunks_mut(plan.chunk_size * stride);
        let chunks = residual_chunks.zip(self.fits.par_chunks_mut(plan.chunk_size));
        let results = chunks.enumerate().with_max_len(1).map(|(index, (residuals, fits))| {
            let first_row = index * plan.chunk_size;
            let signals = signals.slice_rows(first_row..first_row + fits.len());
            let codes = dictionary.encode_chunk(signals, &plan.limits, cancellation);
            let codes = codes.map_err(|error| error.with_row_offset(first_row))?;
            let rows = residuals.chunks_exact_mut(stride).zip(fits).enumerate();
            vectorized!(simd => for (row, (residual, fit)) in rows {
                compute_residual(simd, atoms, signals.row(row), codes.get(row), &mut residual[..length]);
                fit.signal_norm = lanes::compute_norm(simd, signals.row(row));
            });
            Ok(codes)
        });
        // Collecting all results first returns the earliest error for any thread count.
        results.collect::<Vec<_>>().into_iter().collect()
    }

    /// Converts the rows that use `atom_index` to E, and sets `partial_sum` to Σwᵢ·Eᵢ with
    /// wᵢ = `scale`·xᵢ. Each weight is perturbed by up to the fraction `jitter`, as a function of
    /// the row index alone.
    pub fn accumulate_weighted_residuals(
        &mut self,
        atom_index: usize,
        old_atom: &[T],
        updated_atoms: MatrixRef<T>,
        scale: f64,
        jitter: f64,
    ) {
        const GOLDEN_RATIO_MULTIPLIER: u32 = 0x9e37_79b9;
        let jitter_scale = jitter / f64::from(i32::MAX);
        let residuals = &mut *self.residuals;
        let stride = self.stride;
        let sum = &mut *self.partial_sum;
        let pending_atoms = &mut *self.pending_atoms;
        let mut lookahead =
            self.usage_index.get_entries_from(atom_index).iter().skip(PREFETCH_DISTANCE);
        let zero_update = RowUpdate {
            row_offset: 0,
            pending_atom: old_atom,
            pending_coefficient: T::ZERO,
            restored_coefficient: T::ZERO,
            weight: T::ZERO,
        };
        sum.fill(T::ZERO);
        vectorized!(simd => for entries in self.usage_index.get_entries(atom_index).chunks(BATCH_ROWS) {
            let mut updates = [zero_update; BATCH_ROWS];
            for (update, &AtomUsage { row_index, coefficient }) in updates.iter_mut().zip(entries) {
                if let Some(entry) = lookahead.next() {
                    prefetch_into_l1(&residuals[entry.row_index as usize * stride..][..stride]);
                }
                let row_hash = row_index.wrapping_mul(GOLDEN_RATIO_MULTIPLIER).cast_signed();
                let perturbation = 1.0 + jitter_scale * f64::from(row_hash);
                let pending_index = replace(&mut pending_atoms[row_index as usize], atom_index as AtomIndex);
                update.row_offset = row_index as usize * stride;
                update.pending_atom = updated_atoms.row(pending_index.into());
                update.restored_coefficient = coefficient;
                update.weight = T::from_f64(coefficient.to_f64() * scale * perturbation);
            }
            let products: [T; BATCH_ROWS] = lanes::compute_dot_products(simd, stride, #[inline(always)] |index| {
                (updates[index].pending_atom, &residuals[updates[index].row_offset..])
            });
            updates.iter_mut().zip(products).for_each(|(update, product)| update.pending_coefficient = product);
            let updates = &updates[..entries.len()];
            let mut column = 0;
            while column + 4 * count_lanes::<_, T>(simd) <= stride {
                column = apply_row_updates::<_, T, 4>(simd, updates, old_atom, residuals, sum, column);
            }
            while column < stride {
                column = apply_row_updates::<_, T, 1>(simd, updates, old_atom, residuals, sum, column);
            }
        });
    }

    /// Sets `partial_sum` to Σ`scale`·(Eᵢ·v)·Eᵢ = `scale`·EᵀEv, where v is `vector`. The last
    /// [`Self::accumulate_weighted_residuals`] call must have used the same `atom_index`.
    pub fn apply_scatter_matrix(&mut self, atom_index: usize, vector: &[T], scale: T) {
        let residuals = MatrixRef::new_unchecked(&self.residuals, self.stride);
        let sum = &mut *self.partial_sum;
        sum.fill(T::ZERO);
        vectorized!(simd => for entries in self.usage_index.get_entries(atom_index).chunks(BATCH_ROWS) {
            let mut rows = [vector; BATCH_ROWS];
            rows.iter_mut().zip(entries).for_each(|(row, entry)| *row = residuals.row(entry.row_index as usize));
            let products: [T; BATCH_ROWS] =
                lanes::compute_dot_products(simd, vector.len(), #[inline(always)] |index| (vector, rows[index]));
            let terms = products[..entries.len()].iter().zip(&rows);
            lanes::add_weighted_rows(simd, None, terms.map(|(&product, &row)| (scale * product, row)), sum);
        });
    }

    /// Yields the residual rows of the signals that use `atom_index`. The last
    /// [`Self::accumulate_weighted_residuals`] call must have used the same `atom_index`.
    #[inline(always)]
    pub fn iter_residual_rows(&self, atom_index: usize) -> impl ExactSizeIterator<Item = &[T]> {
        let residuals = MatrixRef::new_unchecked(&self.residuals, self.stride);
        let entries = self.usage_index.get_entries(atom_index);
        entries.iter().map(move |entry| residuals.row(entry.row_index as usize))
    }

    /// Returns each signal's norm, and its residual's norm after subtracting the pending atom.
    pub fn compute_fit_norms(&mut self, updated_atoms: MatrixRef<T>) -> &[FitNorms] {
        let residuals = MatrixRef::new_unchecked(&self.residuals, self.stride);
        let residual = &mut *self.partial_sum;
        let mut lookahead = residuals.iter_rows().skip(PREFETCH_DISTANCE);
        let batches = self.pending_atoms.chunks(BATCH_ROWS).zip(self.fits.chunks_mut(BATCH_ROWS));
        vectorized!(simd => for (batch_index, (pending_atoms, fits)) in batches.enumerate() {
            let mut pairs = [(updated_atoms.row(0), updated_atoms.row(0)); BATCH_ROWS];
            for (index, (pair, &atom)) in pairs.iter_mut().zip(pending_atoms).enumerate() {
                prefetch_into_l1(lookahead.next().unwrap_or_default());
                *pair = (updated_atoms.row(atom.into()), residuals.row(batch_index * BATCH_ROWS + index));
            }
            let coefficients: [T; BATCH_ROWS] =
                lanes::compute_dot_products(simd, self.stride, #[inline(always)] |index| pairs[index]);
            for ((fit, (atom, row)), coefficient) in fits.iter_mut().zip(pairs).zip(coefficients) {
                lanes::add_weighted_rows(simd, Some(row), once((-coefficient, atom)), residual);
                fit.residual_norm = lanes::compute_norm(simd, residual);
            }
        });
        &self.fits
    }
}

/// Applies `updates` to the `VECTORS` SIMD vectors that start at `column`, adds the weighted rows
/// to `sum`, and returns the next column.
#[inline(always)]
fn apply_row_updates<S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    updates: &[RowUpdate<T>],
    old_atom: &[T],
    residuals: &mut [T],
    sum: &mut [T],
    column: usize,
) -> usize {
    let width = VECTORS * count_lanes::<S, T>(simd);
    let old_atom = &old_atom[column..][..width];
    let sum = &mut sum[column..][..width];
    let mut atom_vectors = [splat(simd, T::ZERO); VECTORS];
    let mut sums = [splat(simd, T::ZERO); VECTORS];
    for index in 0..VECTORS {
        atom_vectors[index] = load(simd, old_atom, index);
        sums[index] = load(simd, sum, index);
    }
    for &update in updates {
        let row = &mut residuals[update.row_offset + column..][..width];
        let pending_atom = &update.pending_atom[column..][..width];
        for index in 0..VECTORS {
            let residual = (-load(simd, pending_atom, index))
                .mul_add(update.pending_coefficient, load(simd, row, index));
            let restored = atom_vectors[index].mul_add(update.restored_coefficient, residual);
            store::<S, T>(restored, row, index);
            sums[index] = restored.mul_add(update.weight, sums[index]);
        }
    }
    for (index, &total) in sums.iter().enumerate() {
        store::<S, T>(total, sum, index);
    }
    column + width
}
