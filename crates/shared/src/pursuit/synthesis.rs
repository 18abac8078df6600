//! Reconstructions xD and residuals y − xD of sparse codes.

use fearless_simd::Simd;

use super::{Code, Codes};
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, Matrix, MatrixRef, Real, lanes};
use crate::{Cancellation, Result, run_to_completion};

/// Reconstructs the signal xD of each code x, where D is `atoms`.
///
/// # Panics
/// If an atom index in `codes` is out of bounds.
#[inline(never)]
pub fn synthesize<T: Real>(atoms: MatrixRef<T>, codes: &Codes<T>) -> Matrix<T> {
    let mut signals = Matrix::zeros(codes.len(), atoms.column_count());
    vectorized!(simd => for (signal, code) in signals.iter_rows_mut().zip(codes.iter()) {
        lanes::add_weighted_rows(simd, None, iter_weighted_atoms(atoms, code, T::ONE), signal);
    });
    signals
}

/// Returns ‖y − xD‖ for each signal y and its code x.
///
/// # Panics
/// If the shapes of `atoms`, `signals` and `codes` are inconsistent.
pub fn compute_residual_norms<T: Real>(
    atoms: MatrixRef<T>,
    signals: MatrixRef<T>,
    codes: &Codes<T>,
) -> Vec<f64> {
    run_to_completion(|cancellation| {
        compute_residual_norms_cancellable(atoms, signals, codes, cancellation)
    })
}

/// Returns ‖y − xD‖ for each signal as [`compute_residual_norms`] does, and polls `cancellation`.
#[inline(never)]
pub fn compute_residual_norms_cancellable<T: Real>(
    atoms: MatrixRef<T>,
    signals: MatrixRef<T>,
    codes: &Codes<T>,
    cancellation: &dyn Cancellation,
) -> Result<Vec<f64>> {
    assert_eq!((signals.row_count(), signals.column_count()), (codes.len(), atoms.column_count()));
    let mut norms = vec![0.0; codes.len()];
    let residual = &mut *AlignedBuffer::zeros(atoms.column_count());
    let mut poller = CancellationPoller::new(cancellation);
    vectorized!(simd => {
        for (index, norm) in norms.iter_mut().enumerate() {
            let code = codes.get(index);
            poller.record_operations(code.support.len() * residual.len())?;
            compute_residual(simd, atoms, signals.row(index), code, residual);
            *norm = lanes::compute_norm(simd, residual);
        }
        Ok(())
    })?;
    Ok(norms)
}

/// Writes `signal` − xD to `residual`.
#[inline(always)]
pub(crate) fn compute_residual<S: Simd, T: Real>(
    simd: S,
    atoms: MatrixRef<T>,
    signal: &[T],
    code: Code<T>,
    residual: &mut [T],
) {
    lanes::add_weighted_rows(
        simd,
        Some(signal),
        iter_weighted_atoms(atoms, code, -T::ONE),
        residual,
    );
}

#[inline(always)]
fn iter_weighted_atoms<'a, T: Real>(
    atoms: MatrixRef<'a, T>,
    code: Code<'a, T>,
    sign: T,
) -> impl Iterator<Item = (T, &'a [T])> + Clone {
    let entries = code.support.iter().zip(code.coefficients);
    entries.map(move |(&atom, &coefficient)| (sign * coefficient, atoms.row(atom.into())))
}
