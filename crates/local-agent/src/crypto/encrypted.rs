//! Ciphertext types. Outside `crypto` they can only be copied, converted, or deserialized from the
//! bytes of a file or a reply, so plaintext cannot reach the client by accident.

use std::ops::Deref;
use std::sync::Arc;

use shared::codec::QuantizedRows;
use shared::linalg::{Matrix, MatrixRef, Real, compute_norm};
use shared::{Result, protocol};

/// A matrix whose rows are encrypted with a model's rotation. Clones share the buffer.
#[derive(Clone, Debug)]
pub struct EncryptedMatrix<T>(Arc<Matrix<T>>);

impl<T: Real> EncryptedMatrix<T> {
    pub(super) fn from_rotated_rows(rows: Matrix<T>) -> Self {
        Self(Arc::new(rows))
    }

    /// Parses the little-endian rows in a model file or a server's reply.
    pub(crate) fn deserialize_rows(bytes: &[u8], signal_length: usize) -> Result<Self> {
        let values = protocol::decode_values(bytes)?.into_owned();
        Matrix::new(values, signal_length).map(Self::from_rotated_rows)
    }

    /// Returns the rotated values.
    pub fn view(&self) -> MatrixRef<'_, T> {
        self.0.view()
    }

    /// Returns the number of rows.
    pub fn row_count(&self) -> usize {
        self.0.row_count()
    }

    /// Returns a copy in the precision `U`.
    pub fn cast<U: Real>(&self) -> EncryptedMatrix<U> {
        EncryptedMatrix::from_rotated_rows(self.view().cast())
    }
}

impl EncryptedMatrix<f64> {
    /// Yields copies of consecutive chunks of at most `chunk_rows` rows, in the precision `T`.
    pub(crate) fn iter_chunks<T: Real>(
        &self,
        chunk_rows: usize,
    ) -> impl Iterator<Item = EncryptedMatrix<T>> {
        (0..self.row_count()).step_by(chunk_rows).map(move |start| {
            let end = self.row_count().min(start + chunk_rows);
            EncryptedMatrix::from_rotated_rows(self.view().slice_rows(start..end).cast())
        })
    }

    /// Scales each row to unit norm. Atoms stored in f32 have unit norm only to f32's precision.
    pub(crate) fn to_normalized<T: Real>(&self) -> EncryptedMatrix<T> {
        let mut normalized = Matrix::zeros(self.row_count(), self.0.column_count());
        for (output, row) in normalized.iter_rows_mut().zip(self.0.iter_rows()) {
            let norm = compute_norm(row);
            output.iter_mut().zip(row).for_each(|(output, x)| *output = T::from_f64(x / norm));
        }
        EncryptedMatrix::from_rotated_rows(normalized)
    }

    /// Quantizes atoms for the codec.
    pub(crate) fn to_quantized_atoms(&self) -> QuantizedCiphertext {
        QuantizedCiphertext::from_rotated_rows(QuantizedRows::from_atoms(self.view()))
    }
}

impl<T: Real> AsRef<[u8]> for EncryptedMatrix<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.values())
    }
}

/// Rotated rows that are quantized to integers. Clones share the buffer.
#[derive(Clone)]
pub struct QuantizedCiphertext(Arc<QuantizedRows>);

impl QuantizedCiphertext {
    pub(super) fn from_rotated_rows(rows: QuantizedRows) -> Self {
        Self(Arc::new(rows))
    }

    /// Parses at most `max_row_count` rows in an encrypted file.
    pub fn deserialize_rows(
        bytes: &[u8],
        signal_length: usize,
        max_row_count: usize,
    ) -> Result<Self> {
        let mut rows = QuantizedRows::new(signal_length);
        rows.extend_from_bytes(bytes, max_row_count)?;
        Ok(Self::from_rotated_rows(rows))
    }
}

impl Deref for QuantizedCiphertext {
    type Target = QuantizedRows;

    fn deref(&self) -> &QuantizedRows {
        &self.0
    }
}

impl AsRef<[u8]> for QuantizedCiphertext {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
