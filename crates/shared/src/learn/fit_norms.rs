//! The norms that measure how well a code approximates its signal.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, MIN_PARALLEL_FLOPS, MatrixRef, Real, lanes};
use crate::pursuit::{Codes, compute_residual};
use crate::{Cancellation, Result};

/// The ratio of residual norm to signal norm below which training ignores a residual. An atom
/// fitted to such a residual would be mostly rounding error, which is not rotation-invariant.
pub const MIN_RELATIVE_RESIDUAL: f64 = 1e-5;

/// The norms of one signal and of its residual.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct FitNorms {
    pub signal_norm: f64,
    pub residual_norm: f64,
}

pub fn compute_fit_norms<T: Real>(
    atoms: MatrixRef<T>,
    signals: MatrixRef<T>,
    codes: &Codes<T>,
    cancellation: &dyn Cancellation,
) -> Result<Vec<FitNorms>> {
    let mut fits = vec![FitNorms::default(); codes.len()];
    let chunk_size = MIN_PARALLEL_FLOPS.div_ceil(16 * signals.column_count());
    fits.par_chunks_mut(chunk_size).enumerate().try_for_each(|(index, fits)| {
        cancellation.check_cancelled()?;
        let residual = &mut *AlignedBuffer::zeros(signals.column_count());
        vectorized!(simd => for (row, fit) in (index * chunk_size..).zip(fits) {
            let signal = signals.row(row);
            compute_residual(simd, atoms, signal, codes.get(row), residual);
            fit.signal_norm = lanes::compute_norm(simd, signal);
            fit.residual_norm = lanes::compute_norm(simd, residual);
        });
        Ok(())
    })?;
    Ok(fits)
}
