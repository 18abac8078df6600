use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::codec::QuantizedRows;
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::{Cancellation, Result};

use super::derivation::{DerivationContext, SecretBytes};
use super::rotation::generate_haar_rotation;
use super::zeroizing::{PackedRotation, ZeroizingMatrix};
use super::{Digest, EncryptedMatrix, Id, Key, QuantizedCiphertext, Shuffle};

/// A per-model secret that makes the rotations of two models under one key independent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Salt(SecretBytes);

impl Salt {
    /// Computes a keyed hash of the first training partition and of any initial atoms.
    pub fn new(key: &Key, first_partition: Digest, initial_atoms: Option<MatrixRef<f64>>) -> Self {
        let atom_digest = Digest::from_values(initial_atoms.map_or(&[][..], MatrixRef::values));
        Self(
            key.secret()
                .derive_secret(DerivationContext::Salt, &[&first_partition.0, &atom_digest.0]),
        )
    }
}

/// The cipher of one model, which derives its rotation, shuffles and ids from the key and salt.
#[derive(Clone)]
pub struct ModelCipher {
    salt: Salt,
    secret: SecretBytes,
    signal_length: usize,
    rotation: OnceLock<ZeroizingMatrix<f64>>,
}

impl ModelCipher {
    pub fn new(key: &Key, salt: Salt, signal_length: usize) -> Self {
        let length_bytes = (signal_length as u64).to_le_bytes();
        let secret =
            key.secret().derive_secret(DerivationContext::Model, &[&salt.0.0, &length_bytes]);
        Self { salt, secret, signal_length, rotation: OnceLock::new() }
    }

    pub fn salt(&self) -> &Salt {
        &self.salt
    }

    /// Derives the shuffle of the partition `index` from the `digest` of its `row_count` plaintext
    /// rows.
    pub fn derive_shuffle(&self, index: usize, digest: Digest, row_count: u32) -> Shuffle {
        let index = (index as u64).to_le_bytes();
        let seed = self.secret.derive_secret(DerivationContext::Shuffle, &[&index, &digest.0]);
        Shuffle::new(seed, row_count)
    }

    /// Returns the rotation Q, which encrypts a row y as Qy. A cancelled derivation is not cached.
    pub fn derive_rotation(&self, cancellation: &dyn Cancellation) -> Result<MatrixRef<'_, f64>> {
        if let Some(rotation) = self.rotation.get() {
            return Ok(rotation.0.view());
        }
        // The rotation is derived outside `get_or_init`, where a waiting rayon thread could steal a
        // task that re-enters `get_or_init`.
        let seed = self.secret.derive_secret(DerivationContext::Rotation, &[]);
        let rotation = generate_haar_rotation(&seed, self.signal_length, cancellation)?;
        Ok(self.rotation.get_or_init(|| rotation).0.view())
    }

    pub fn create_encryptor<T: Real>(
        &self,
        cancellation: &dyn Cancellation,
    ) -> Result<Encryptor<T>> {
        Ok(Encryptor { rotation: PackedRotation::new(self.derive_rotation(cancellation)?) })
    }

    /// Returns Qᵀ, which inverts the rotation but not the shuffle or the signs.
    pub fn create_inverse_rotation<T: Real>(
        &self,
        cancellation: &dyn Cancellation,
    ) -> Result<PackedRotation<T>> {
        let transposed = ZeroizingMatrix(self.derive_rotation(cancellation)?.to_transposed());
        Ok(PackedRotation::new(transposed.0.view()))
    }

    pub fn encrypt_atoms(
        &self,
        atoms: MatrixRef<f64>,
        cancellation: &dyn Cancellation,
    ) -> Result<EncryptedMatrix<f64>> {
        let rotator = PackedRotation::new(self.derive_rotation(cancellation)?);
        rotator
            .compute_products_parallel(atoms, cancellation)
            .map(EncryptedMatrix::from_rotated_rows)
    }

    pub fn decrypt_rows(
        &self,
        rows: MatrixRef<f64>,
        cancellation: &dyn Cancellation,
    ) -> Result<Matrix<f64>> {
        self.create_inverse_rotation(cancellation)?.compute_products_parallel(rows, cancellation)
    }

    /// Returns the id of the model whose file contains `parts`.
    pub fn derive_model_id(&self, parts: &[&[u8]]) -> Id {
        self.secret.derive_id(DerivationContext::ModelId, parts)
    }

    /// Returns the name that identifies a retained upload of `row_count` rows on a server.
    pub fn derive_upload_name(&self, row_count: u64) -> [u8; 32] {
        self.secret.derive_secret(DerivationContext::UploadName, &[&row_count.to_le_bytes()]).0
    }
}

/// Encrypts signals of one precision.
pub struct Encryptor<T: Real> {
    rotation: PackedRotation<T>,
}

impl<T: Real> Encryptor<T> {
    /// Shuffles, signs and rotates the rows of `partition` whose shuffled indices are in `range`.
    pub fn encrypt_rows(
        &self,
        partition: MatrixRef<T>,
        shuffle: &Shuffle,
        range: Range<usize>,
    ) -> EncryptedMatrix<T> {
        /// The minimum number of multiplications per parallel task.
        const MIN_PARALLEL_FLOPS: usize = 1 << 24;
        let signal_length = partition.column_count();
        let block_rows = compute_rows_per_block(signal_length);
        let mut rotated = Matrix::zeros(range.len(), signal_length);
        let blocks = rotated.values_mut().par_chunks_mut(block_rows * signal_length).enumerate();
        blocks
            .with_min_len(MIN_PARALLEL_FLOPS.div_ceil(block_rows * signal_length * signal_length))
            .for_each_init(
                || Matrix::zeros(0, signal_length),
                |gathered, (block_index, output)| {
                    gathered.resize_rows(output.len() / signal_length);
                    let start = range.start + block_index * block_rows;
                    shuffle.gather_rows(partition, start, gathered.values_mut());
                    self.rotation.compute_products(gathered.view(), output);
                },
            );
        EncryptedMatrix::from_rotated_rows(rotated)
    }
}

/// Returns the number of rows per matrix product. Small blocks overlap prefetching with the
/// rotation. Short rows need larger blocks to amortize the call overhead, and long rows need them
/// to amortize reading the rotation matrix.
fn compute_rows_per_block(signal_length: usize) -> usize {
    /// The number of rows that the matrix product kernel processes at once.
    const ROWS_PER_GROUP: usize = 6;
    ROWS_PER_GROUP * (128 / signal_length).max(signal_length / 32).min(16)
}

impl Encryptor<f32> {
    /// Encrypts `partition` and rounds the ciphertext to multiples of `quantum`. Also returns the
    /// squared rounding error, in quanta.
    pub fn encrypt_quantized_rows(
        &self,
        partition: MatrixRef<f32>,
        shuffle: &Shuffle,
        quantum: f64,
        cancellation: &dyn Cancellation,
    ) -> Result<(QuantizedCiphertext, f64)> {
        /// The number of values per parallel task.
        const VALUES_PER_CHUNK: usize = 1 << 15;
        /// The maximum number of chunks in memory before they are concatenated.
        const CHUNKS_PER_BATCH: usize = 32;
        let row_count = partition.row_count();
        let signal_length = partition.column_count();
        let mut quantized = QuantizedRows::new(signal_length);
        let mut squared_error = 0.0;
        let chunk_rows = VALUES_PER_CHUNK.div_ceil(signal_length).max(64);
        for start in (0..row_count).step_by(CHUNKS_PER_BATCH * chunk_rows) {
            let chunk_starts = (start..row_count.min(start + CHUNKS_PER_BATCH * chunk_rows))
                .into_par_iter()
                .step_by(chunk_rows);
            let chunks = chunk_starts.map(|first_row| {
                cancellation.check_cancelled()?;
                let rotated = self.encrypt_rows(
                    partition,
                    shuffle,
                    first_row..row_count.min(first_row + chunk_rows),
                );
                let mut chunk = QuantizedRows::new(signal_length);
                Ok((chunk.push_rows(rotated.view(), quantum), chunk))
            });
            for (chunk_error, chunk) in chunks.collect::<Result<Vec<_>>>()? {
                quantized.append(&chunk);
                squared_error += chunk_error;
            }
        }
        Ok((QuantizedCiphertext::from_rotated_rows(quantized), squared_error))
    }
}
