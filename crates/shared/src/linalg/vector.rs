//! Inner products and norms of slices.

use super::simd::vectorized;
use super::{MatrixRef, Real, lanes};
use crate::{Error, Result};

/// Returns the inner product of `a` and the first `a.len()` values of `b`.
///
/// # Panics
/// If `b` is shorter than `a`.
#[inline(never)]
pub fn compute_dot_product<T: Real>(a: &[T], b: &[T]) -> T {
    vectorized!(simd => lanes::compute_dot_product(simd, a, b))
}

/// Returns the Euclidean norm of `values` without overflow or underflow, or NaN if a value is not
/// finite.
#[inline(never)]
pub fn compute_norm<T: Real>(values: &[T]) -> f64 {
    vectorized!(simd => lanes::compute_norm(simd, values))
}

/// Returns the maximum absolute value in `rows`, or [`Error::NotFinite`] for the first NaN or
/// infinity.
#[inline(never)]
pub fn find_max_magnitude<T: Real>(rows: MatrixRef<T>) -> Result<f64> {
    let max_magnitude = vectorized!(simd => lanes::compute_max_magnitude(simd, rows.values()));
    if max_magnitude.is_finite() {
        return Ok(max_magnitude);
    }
    let index = rows.values().iter().take_while(|value| value.to_f64().is_finite()).count();
    Err(Error::NotFinite { row: index / rows.column_count(), column: index % rows.column_count() })
}

/// Scales `values` to unit norm. Returns `false`, without modifying `values`, if the norm is zero
/// or not finite. A vector whose norm is 1 within rounding is not modified, so normalization is
/// idempotent bit for bit.
pub fn normalize_vector<T: Real>(values: &mut [T]) -> bool {
    let norm = compute_norm(values);
    if !(norm > 0.0 && norm.is_finite()) {
        return false;
    }
    if (norm - 1.0).abs() > 4.0 * T::EPSILON {
        for value in values {
            *value = T::from_f64(value.to_f64() / norm);
        }
    }
    true
}
