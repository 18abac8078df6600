//! The Karush-Kuhn-Tucker (KKT) conditions, which certify a code as optimal without solving again.

use fearless_simd::Simd;

use crate::linalg::simd::vectorized;
use crate::linalg::{Precision, Real, lanes};
use crate::pursuit::{Code, get_zero_threshold};

/// Returns whether `code` is the Lasso solution, given `signal_norm` and the `correlations` of all
/// atoms with the residual. The tolerance is twice the solver's KKT tolerance, to allow for the
/// caller's rounding errors.
#[inline(never)]
pub fn is_lasso_optimal<T: Real>(
    correlations: &[T],
    code: Code<T>,
    alpha: f64,
    signal_norm: f64,
) -> bool {
    let violation =
        vectorized!(simd => compute_kkt_violation(simd, correlations, code, alpha, signal_norm));
    violation <= 2.0 * get_kkt_tolerance(T::PRECISION)
}

/// Returns the maximum [`compute_kkt_violation`] that the solver accepts. In f64 the violation is
/// usually near 1e-16, but a Gram matrix cannot distinguish atoms whose distance is below √1e-16.
pub const fn get_kkt_tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 2.0 * get_zero_threshold(precision),
        Precision::F64 => 2e-7,
    }
}

/// Returns the maximum violation of the KKT conditions relative to ‖y‖ + ‖x‖₁, which is the scale
/// of the rounding error. Returns NaN if a value is not finite.
#[inline(always)]
pub fn compute_kkt_violation<S: Simd, T: Real>(
    simd: S,
    correlations: &[T],
    code: Code<T>,
    alpha: f64,
    signal_norm: f64,
) -> f64 {
    let mut max_violation = lanes::compute_max_magnitude(simd, correlations) - alpha;
    let mut scale = signal_norm;
    for (atom, coefficient) in code.iter_entries() {
        let correlation = correlations[usize::from(atom)].to_f64();
        let coefficient = coefficient.to_f64();
        let violation = (correlation - alpha.copysign(coefficient)).abs();
        max_violation = if violation > max_violation { violation } else { max_violation };
        scale += coefficient.abs();
    }
    max_violation / scale
}
