//! Defines [`RotationEstimate`], the return type of the attacks on the rotation.

use shared::linalg::{multiply_by_transpose, multiply_matrices};

use crate::statistics::{MatrixF32, subtract_row_means};

/// An estimate of the linear map from ciphertext to plaintext.
pub struct RotationEstimate {
    /// The leading basis vectors of the ciphertext space, one per row.
    pub(crate) ciphertext_axes: MatrixF32,
    /// The plaintext vector that corresponds to each row of `ciphertext_axes`.
    pub(crate) plaintext_axes: MatrixF32,
}

impl RotationEstimate {
    /// Returns the estimated plaintext row for each row of `ciphertext`.
    pub fn estimate_plaintext(&self, ciphertext: &MatrixF32) -> MatrixF32 {
        let coordinates = multiply_by_transpose(ciphertext.view(), self.ciphertext_axes.view());
        multiply_matrices(coordinates.view(), self.plaintext_axes.view())
    }

    /// Centers each row of `plaintext_axes`, so that every estimated plaintext row has zero mean.
    pub fn remove_means(&mut self) {
        self.plaintext_axes = subtract_row_means(&self.plaintext_axes);
    }
}
