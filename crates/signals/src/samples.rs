//! Sample buffers in their original numeric type, and validation of values.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice};
use shared::linalg::{Precision, Real};

pub(crate) trait Sample: Pod + Send + Sync + Into<f64> {
    /// Returns the nearest representable value.
    fn from_f64_rounded(value: f64) -> Self;
}

macro_rules! impl_sample {
    ($($sample:ty: $value:ident => $nearest:expr),*) => {$(
        impl Sample for $sample {
            #[inline(always)]
            fn from_f64_rounded($value: f64) -> Self {
                $nearest as Self
            }
        }
    )*};
}

// A cast to an integer truncates and saturates.
impl_sample!(u8: value => value + 0.5, u16: value => value + 0.5);
impl_sample!(f32: value => value, f64: value => value);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SampleBuffer<'a> {
    U8(Cow<'a, [u8]>),
    U16(Cow<'a, [u16]>),
    F32(Cow<'a, [f32]>),
    F64(Cow<'a, [f64]>),
}

/// Evaluates `$body` with `$values` bound to the typed values of a [`SampleBuffer`].
macro_rules! with_samples {
    ($samples:expr, $values:ident => $body:expr) => {
        match $samples {
            $crate::samples::SampleBuffer::U8($values) => $body,
            $crate::samples::SampleBuffer::U16($values) => $body,
            $crate::samples::SampleBuffer::F32($values) => $body,
            $crate::samples::SampleBuffer::F64($values) => $body,
        }
    };
}
pub(crate) use with_samples;

impl<'a> SampleBuffer<'a> {
    pub fn from_floats<T: Real>(values: &'a [T]) -> Self {
        match T::PRECISION {
            Precision::F32 => Self::F32(cast_slice(values).into()),
            Precision::F64 => Self::F64(cast_slice(values).into()),
        }
    }

    pub fn new_zeroed(precision: Precision, sample_count: usize) -> Self {
        match precision {
            Precision::F32 => Self::F32(vec![0.0; sample_count].into()),
            Precision::F64 => Self::F64(vec![0.0; sample_count].into()),
        }
    }

    pub fn get_precision(&self) -> Precision {
        if matches!(self, Self::F64(_)) { Precision::F64 } else { Precision::F32 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        with_samples!(self, values => cast_slice(values))
    }

    /// Returns the samples as a slice of `T`, or `None` if their type is not `T`.
    pub fn as_floats<T: Real>(&self) -> Option<&[T]> {
        let are_floats = matches!(self, Self::F32(_) | Self::F64(_));
        (are_floats && self.get_precision() == T::PRECISION).then(|| cast_slice(self.as_bytes()))
    }

    /// Fills `output` with the samples, converted to `T`, starting at index `offset`.
    pub fn copy_values_to<T: Real>(&self, offset: usize, output: &mut [T]) {
        fn convert_values<S: Sample, T: Real>(values: &[S], output: &mut [T]) {
            for (target, &value) in output.iter_mut().zip(values) {
                *target = T::from_f64(value.into());
            }
        }
        with_samples!(self, values => convert_values(&values[offset..], output));
    }
}

/// The error for an integer with more significant bits than `f64` can represent.
#[derive(Debug, thiserror::Error)]
#[error(
    "f64 cannot hold the integer {0} exactly, since it has over 53 significant bits; subtract an \
     offset, or convert the values to float64"
)]
pub struct InexactIntegerError(pub i128);

#[inline]
pub(crate) fn check_integer_fits_f64(value: i128) -> Result<(), InexactIntegerError> {
    let magnitude = value.unsigned_abs();
    if magnitude.bit_width().saturating_sub(magnitude.trailing_zeros()) <= f64::MANTISSA_DIGITS {
        return Ok(());
    }
    Err(InexactIntegerError(value))
}

/// The error for a NaN or an infinite value in an array.
#[derive(Debug, thiserror::Error)]
#[error(
    "row {row}, column {column} (counting from 0) is {}{}; replace or remove it",
    if value.is_nan() { "NaN" } else { "infinite" },
    if *is_narrowed && !value.is_nan() { ", or too large for f32" } else { "" }
)]
pub struct NonFiniteError {
    row: usize,
    column: usize,
    value: f64,
    /// Whether the value was converted from `f64` to `f32`, which may have overflowed.
    is_narrowed: bool,
}

/// Returns an error with the row and column of the first NaN or infinity in `values`, which starts
/// at index `offset` of a row-major array stored in `source_precision`.
pub(crate) fn check_values_finite<T: Real>(
    values: &[T],
    offset: usize,
    column_count: usize,
    source_precision: Precision,
) -> Result<(), NonFiniteError> {
    let Some(index) = find_non_finite_index(values) else { return Ok(()) };
    Err(NonFiniteError {
        row: (offset + index) / column_count,
        column: (offset + index) % column_count,
        value: values[index].to_f64(),
        is_narrowed: T::PRECISION < source_precision,
    })
}

/// Returns the index of the first NaN or infinity in `values`, or `None` if all values are finite.
pub(crate) fn find_non_finite_index<T: Real>(values: &[T]) -> Option<usize> {
    let is_finite = |value: &T| *value * T::ZERO == T::ZERO;
    // A fold with no early exit is vectorized; `position` runs only if a value is non-finite.
    if values.iter().fold(true, |all, value| all & is_finite(value)) {
        return None;
    }
    values.iter().position(|value| !is_finite(value))
}
