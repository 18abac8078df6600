//! Conversions to and from ndarray. They preserve the shape, so each signal remains a row.

use ndarray::{Array2, ArrayView2};

use super::{Matrix, MatrixRef, Real};
use crate::{Error, Result};

/// Borrows the values of `view`. Fails unless `view` is in standard layout and has at least one
/// column.
impl<'a, T: Real> TryFrom<ArrayView2<'a, T>> for MatrixRef<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayView2<'a, T>) -> Result<Self> {
        let values = view.to_slice().ok_or_else(|| {
            let strides = format!("{:?}", view.strides());
            Error::from_parameter("strides", strides, "row-major and contiguous")
        })?;
        Self::new(values, view.ncols())
    }
}

/// Copies `view`, which may have any strides. Fails if `view` has no columns.
impl<T: Real> TryFrom<ArrayView2<'_, T>> for Matrix<T> {
    type Error = Error;

    fn try_from(view: ArrayView2<T>) -> Result<Self> {
        Self::new(view.iter().copied().collect(), view.ncols())
    }
}

/// Reuses the allocation of a standard-layout `array`, and copies the values of any other layout.
/// Fails if `array` has no columns.
impl<T: Real> TryFrom<Array2<T>> for Matrix<T> {
    type Error = Error;

    fn try_from(array: Array2<T>) -> Result<Self> {
        if !array.is_standard_layout() {
            return array.view().try_into();
        }
        // An array that was sliced in place covers only part of its allocation.
        let (row_count, column_count) = array.dim();
        let (mut values, offset) = array.into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        values.truncate(row_count * column_count);
        Self::new(values, column_count)
    }
}

/// Borrows the values of `matrix` as an ndarray view, without copying them.
impl<'a, T: Real> From<MatrixRef<'a, T>> for ArrayView2<'a, T> {
    fn from(matrix: MatrixRef<'a, T>) -> Self {
        let shape = (matrix.row_count(), matrix.column_count());
        Self::from_shape(shape, matrix.values()).expect("the shape matches the value count")
    }
}

/// Converts `matrix` to an array that reuses its allocation.
impl<T: Real> From<Matrix<T>> for Array2<T> {
    fn from(matrix: Matrix<T>) -> Self {
        let shape = (matrix.row_count(), matrix.column_count());
        Self::from_shape_vec(shape, matrix.into_values())
            .expect("the shape matches the value count")
    }
}
