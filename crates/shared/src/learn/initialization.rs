//! Validates the training signals, and samples the initial atoms from them.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use rayon::prelude::*;

use super::signal_source::{SignalSource, iter_blocks, read_signal};
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{
    MIN_PARALLEL_FLOPS, Matrix, Precision, Real, find_max_magnitude, lanes, normalize_vector,
};
use crate::{Cancellation, Error, Result};

/// The |cosine| at or above which two signals are considered parallel.
pub const PARALLEL_COSINE: f64 = 1.0 - 1e-10;

/// Returns the largest absolute value in `signals`. Fails if any value is not finite or too large.
pub fn validate_signals<T: Real>(
    signals: &dyn SignalSource<T>,
    cancellation: &dyn Cancellation,
) -> Result<f64> {
    let mut max_magnitude = 0.0_f64;
    for rows in iter_blocks(signals) {
        cancellation.check_cancelled()?;
        let first_row = rows.start;
        signals.visit_rows(rows, &mut |block| {
            let chunk_size = (MIN_PARALLEL_FLOPS / 32).div_ceil(block.column_count());
            let maxima = (0..block.row_count()).into_par_iter().step_by(chunk_size).map(|row| {
                let chunk = block.slice_rows(row..block.row_count().min(row + chunk_size));
                find_max_magnitude(chunk).map_err(|error| error.with_row_offset(first_row + row))
            });
            for maximum in maxima.collect::<Vec<_>>() {
                max_magnitude = max_magnitude.max(maximum?);
            }
            Ok(())
        })?;
    }
    // `limit` is low enough that the sums over a block do not overflow.
    let limit = if T::PRECISION == Precision::F32 { 1e30 } else { 1e290 };
    if max_magnitude > limit {
        return Err(Error::SignalsTooLarge { max_magnitude, limit, precision: T::PRECISION });
    }
    Ok(max_magnitude)
}

/// Returns the largest |cosine| between `unit_vector` and the row-major, unit-norm `atoms`.
pub fn compute_max_cosine_similarity(atoms: &[f64], unit_vector: &[f64]) -> f64 {
    let mut max_cosine = 0.0_f64;
    vectorized!(simd => for atom in atoms.chunks_exact(unit_vector.len()) {
        max_cosine = max_cosine.max(lanes::compute_dot_product(simd, unit_vector, atom).abs());
    });
    max_cosine
}

/// Samples up to `max_count` nonzero, pairwise non-parallel signals and returns them normalized.
///
/// The result has fewer than `max_count` rows only if `signals` has fewer distinct directions. It
/// depends on `seed` and the row order.
pub fn sample_directions<T: Real>(
    signals: &dyn SignalSource<T>,
    max_count: usize,
    seed: u64,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<T>> {
    let signal_count = signals.signal_count();
    let signal_length = signals.signal_length();
    let mut directions = Vec::new();
    let is_full = |directions: &[f64]| directions.len() == max_count * signal_length;
    let mut poller = CancellationPoller::new(cancellation);
    let mut push_if_distinct = |directions: &mut Vec<f64>, signal: &[T]| -> Result<()> {
        poller.record_operations(directions.len() + 16 * signal_length)?;
        let mut direction: Vec<f64> = signal.iter().map(|value| value.to_f64()).collect();
        if !is_full(directions)
            && normalize_vector(&mut direction)
            && compute_max_cosine_similarity(directions, &direction) < PARALLEL_COSINE
        {
            directions.extend(direction);
        }
        Ok(())
    };
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    for _ in 0..4 * max_count.min(signal_count) {
        if !is_full(&directions) {
            let row = (rng.next_u64() % signal_count as u64) as usize;
            push_if_distinct(&mut directions, &read_signal(signals, row)?)?;
        }
    }
    // Random sampling can miss rare directions, so a sequential scan completes the result.
    for rows in iter_blocks(signals) {
        if !is_full(&directions) {
            signals.visit_rows(rows, &mut |block| {
                block.iter_rows().try_for_each(|signal| push_if_distinct(&mut directions, signal))
            })?;
        }
    }
    Matrix::new(directions.into_iter().map(T::from_f64).collect(), signal_length)
}

/// Like [`sample_directions`], but fails if there are fewer than `atom_count` directions.
pub fn initialize_atoms<T: Real>(
    signals: &dyn SignalSource<T>,
    atom_count: usize,
    seed: u64,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<T>> {
    let atoms = sample_directions(signals, atom_count, seed, cancellation)?;
    if atoms.row_count() < atom_count {
        return Err(Error::TooFewDirections { atom_count, direction_count: atoms.row_count() });
    }
    Ok(atoms)
}
