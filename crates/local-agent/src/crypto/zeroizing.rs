//! The in-memory representations of a rotation. Each is zeroized on drop, and none has `Debug`.

use std::ops::Deref;

use shared::linalg::{Matrix, MatrixRef, PackedMatrix, Real};
use zeroize::Zeroize;

#[derive(Clone)]
pub(super) struct ZeroizingMatrix<T: Real>(pub Matrix<T>);

impl<T: Real> Drop for ZeroizingMatrix<T> {
    fn drop(&mut self) {
        bytemuck::cast_slice_mut::<T, u32>(self.0.values_mut()).zeroize();
    }
}

/// A rotation, packed for matrix products.
pub struct PackedRotation<T: Real>(PackedMatrix<T>);

impl<T: Real> PackedRotation<T> {
    pub(super) fn new(rotation: MatrixRef<f64>) -> Self {
        Self(PackedMatrix::new(ZeroizingMatrix(rotation.cast()).0.view()))
    }
}

impl<T: Real> Deref for PackedRotation<T> {
    type Target = PackedMatrix<T>;

    fn deref(&self) -> &PackedMatrix<T> {
        &self.0
    }
}

impl<T: Real> Drop for PackedRotation<T> {
    fn drop(&mut self) {
        bytemuck::cast_slice_mut::<u8, u32>(self.0.as_bytes_mut()).zeroize();
    }
}
