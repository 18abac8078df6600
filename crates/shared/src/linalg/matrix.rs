use std::ops::Range;
use std::slice::{ChunksExact, ChunksExactMut};

use super::Real;
use crate::{Error, Result};

/// A row-major matrix with at least one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix<T> {
    values: Vec<T>,
    column_count: usize,
}

/// A borrowed view of consecutive rows of a [`Matrix`], or of any row-major slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixRef<'a, T> {
    values: &'a [T],
    column_count: usize,
}

impl<T: Real> Matrix<T> {
    /// Wraps row-major `values`. Fails unless `column_count` is nonzero and divides `values.len()`.
    pub fn new(values: Vec<T>, column_count: usize) -> Result<Self> {
        MatrixRef::new(&values, column_count)?;
        Ok(Self { values, column_count })
    }

    /// Creates a matrix of zeros.
    ///
    /// # Panics
    /// If `column_count` is zero.
    pub fn zeros(row_count: usize, column_count: usize) -> Self {
        assert!(column_count > 0, "column_count must be at least 1");
        Self { values: bytemuck::zeroed_vec(row_count * column_count), column_count }
    }

    /// Creates a matrix from `compute_value(row, column)`, called in row-major order.
    ///
    /// # Panics
    /// If `column_count` is zero.
    pub fn from_fn(
        row_count: usize,
        column_count: usize,
        mut compute_value: impl FnMut(usize, usize) -> T,
    ) -> Self {
        let mut matrix = Self::zeros(row_count, column_count);
        for (row, values) in matrix.iter_rows_mut().enumerate() {
            for (column, value) in values.iter_mut().enumerate() {
                *value = compute_value(row, column);
            }
        }
        matrix
    }

    /// Returns a borrowed view of all rows.
    pub fn view(&self) -> MatrixRef<'_, T> {
        MatrixRef { values: &self.values, column_count: self.column_count }
    }

    /// Returns the number of rows.
    pub fn row_count(&self) -> usize {
        self.view().row_count()
    }

    /// Returns the number of columns, which is at least 1.
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// Returns all values in row-major order.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Returns a mutable slice of all values in row-major order.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// Returns the row-major values without copying them.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }

    /// Returns the row at `index`. Panics if `index` is out of bounds.
    pub fn row(&self, index: usize) -> &[T] {
        self.view().row(index)
    }

    /// Returns the mutable row at `index`. Panics if `index` is out of bounds.
    pub fn row_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.values[index * self.column_count..][..self.column_count]
    }

    /// Iterates over the rows.
    pub fn iter_rows(&self) -> ChunksExact<'_, T> {
        self.view().iter_rows()
    }

    /// Iterates over the rows mutably.
    pub fn iter_rows_mut(&mut self) -> ChunksExactMut<'_, T> {
        self.values.chunks_exact_mut(self.column_count)
    }

    /// Sets the row count, reusing the allocation. Added rows are zero.
    pub fn resize_rows(&mut self, row_count: usize) {
        self.values.resize(row_count * self.column_count, T::ZERO);
    }
}

impl<'a, T: Real> MatrixRef<'a, T> {
    /// Borrows row-major `values`. Fails unless `column_count` is nonzero and divides
    /// `values.len()`.
    pub fn new(values: &'a [T], column_count: usize) -> Result<Self> {
        if column_count == 0 {
            return Err(Error::from_parameter("column count", 0, "at least 1"));
        }
        if !values.len().is_multiple_of(column_count) {
            let value = values.len();
            return Err(Error::NotMultiple { name: "value count", value, divisor: column_count });
        }
        Ok(Self { values, column_count })
    }

    /// Borrows row-major `values` without validation. `column_count` must be nonzero and divide
    /// `values.len()`.
    pub(crate) fn new_unchecked(values: &'a [T], column_count: usize) -> Self {
        Self { values, column_count }
    }

    /// Returns the number of rows.
    pub fn row_count(self) -> usize {
        self.values.len() / self.column_count
    }

    /// Returns the number of columns, which is at least 1.
    pub fn column_count(self) -> usize {
        self.column_count
    }

    /// Returns all values in row-major order.
    pub fn values(self) -> &'a [T] {
        self.values
    }

    /// Returns the row at `index`. Panics if `index` is out of bounds.
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [T] {
        &self.values[index * self.column_count..][..self.column_count]
    }

    /// Iterates over the rows.
    pub fn iter_rows(self) -> ChunksExact<'a, T> {
        self.values.chunks_exact(self.column_count)
    }

    /// Returns a view of the row range `rows`. Panics if the range is out of bounds.
    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        Self {
            values: &self.values[rows.start * self.column_count..rows.end * self.column_count],
            ..self
        }
    }

    /// Copies the rows at `indices`, in that order.
    pub fn select_rows(self, indices: impl IntoIterator<Item = usize>) -> Matrix<T> {
        let indices = indices.into_iter();
        let mut values = Vec::with_capacity(indices.size_hint().0 * self.column_count);
        indices.for_each(|index| values.extend_from_slice(self.row(index)));
        Matrix { values, column_count: self.column_count }
    }

    /// Copies the matrix, converting its values to the precision `U`.
    pub fn cast<U: Real>(self) -> Matrix<U> {
        let values = self.values.iter().map(|value| U::from_f64(value.to_f64())).collect();
        Matrix { values, column_count: self.column_count }
    }

    /// Returns a transposed copy. Panics if there are no rows.
    pub fn to_transposed(self) -> Matrix<T> {
        Matrix::from_fn(self.column_count, self.row_count(), |row, column| self.row(column)[row])
    }
}
