//! Conversions to and from nalgebra. They preserve the shape, so each signal remains a row.

use nalgebra::{DMatrix, DMatrixView, Dim, Dyn, RawStorage};

use super::{Matrix, MatrixRef, Real};
use crate::{Error, Result};

/// Copies an nalgebra matrix or view with any strides. Fails if `matrix` has no columns.
///
/// nalgebra is column-major, so a `DMatrix` with one signal per *column* needs no copy:
/// `MatrixRef::new(matrix.as_slice(), matrix.nrows())`.
impl<T: Real, R: Dim, C: Dim, S: RawStorage<T, R, C>> TryFrom<&nalgebra::Matrix<T, R, C, S>>
    for Matrix<T>
{
    type Error = Error;

    fn try_from(matrix: &nalgebra::Matrix<T, R, C, S>) -> Result<Self> {
        let (row_count, column_count) = matrix.shape();
        MatrixRef::<T>::new(&[], column_count)?;
        Ok(Self::from_fn(row_count, column_count, |row, column| matrix[(row, column)]))
    }
}

/// Copies the values of `matrix` into column-major order.
impl<T: Real> From<MatrixRef<'_, T>> for DMatrix<T> {
    fn from(matrix: MatrixRef<T>) -> Self {
        Self::from_row_slice(matrix.row_count(), matrix.column_count(), matrix.values())
    }
}

/// Borrows the values of `matrix` as a strided view, without copying them.
impl<'a, T: Real> From<MatrixRef<'a, T>> for DMatrixView<'a, T, Dyn, Dyn> {
    fn from(matrix: MatrixRef<'a, T>) -> Self {
        let column_count = matrix.column_count();
        Self::from_slice_with_strides(
            matrix.values(),
            matrix.row_count(),
            column_count,
            column_count,
            1,
        )
    }
}
