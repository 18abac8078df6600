//! Unit-norm atoms in one precision, with the packed copies and Gram matrices that pursuit reuses.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::linalg::quantized::{QUANTIZATION_SCALE, QuantizedMatrix, quantize_values};
use crate::linalg::simd::vectorized;
use crate::linalg::{
    AlignedBuffer, MatrixRef, PackedMatrix, Real, compute_dot_product, compute_gram_matrix,
};
use crate::{Cancellation, Result};

/// The maximum size in bytes of a cached Gram matrix. For a larger matrix, pursuit computes each
/// row on demand.
pub const MAX_GRAM_BYTES: usize = 1 << 30;

/// The number of SIMD vectors that a sweep holds in registers. Eight accumulators saturate two FMA
/// units.
pub const VECTORS_PER_TILE: usize = 8;
const MAX_TILE_BYTES: usize = VECTORS_PER_TILE * 64;
/// The width of a screening bit mask. Quantized rows are padded to a multiple of `MASK_BITS`.
pub const MASK_BITS: usize = u64::BITS as usize;

/// Rounds `atom_count` up to a multiple of the tile width of every instruction set.
pub fn pad_atom_count<T>(atom_count: usize) -> usize {
    atom_count.next_multiple_of(MAX_TILE_BYTES / size_of::<T>())
}

pub struct PrecomputedDictionary<T> {
    atoms: AlignedBuffer<T>,
    atom_count: usize,
    signal_length: usize,
    pub packed_atoms: PackedMatrix<T>,
    /// The squared norm of each atom, zero-padded to the length of a row of correlations.
    pub squared_norms: Vec<T>,
    gram: OnceLock<AlignedBuffer<T>>,
    quantized_atoms: OnceLock<QuantizedMatrix>,
    quantized_gram: OnceLock<AlignedBuffer<i16>>,
    /// The estimated number of Gram rows that all calls to `request_gram_rows` have requested.
    requested_row_count: AtomicUsize,
}

impl<T: Real> PrecomputedDictionary<T> {
    pub fn new(atoms: MatrixRef<T>) -> Self {
        let mut squared_norms: Vec<T> =
            atoms.iter_rows().map(|atom| compute_dot_product(atom, atom)).collect();
        squared_norms.resize(pad_atom_count::<T>(atoms.row_count()), T::ZERO);
        Self {
            packed_atoms: PackedMatrix::new(atoms),
            atoms: AlignedBuffer::from_slice(atoms.values()),
            atom_count: atoms.row_count(),
            signal_length: atoms.column_count(),
            squared_norms,
            gram: OnceLock::new(),
            quantized_atoms: OnceLock::new(),
            quantized_gram: OnceLock::new(),
            requested_row_count: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub fn atoms(&self) -> MatrixRef<'_, T> {
        MatrixRef::new_unchecked(&self.atoms, self.signal_length)
    }

    pub fn get_quantized_atoms(&self) -> &QuantizedMatrix {
        self.quantized_atoms.get_or_init(|| QuantizedMatrix::new(self.atoms()))
    }

    /// Returns the padded length of a quantized row that has one value per atom.
    pub fn get_quantized_stride(&self) -> usize {
        self.atom_count.next_multiple_of(MASK_BITS)
    }

    /// Returns the Gram matrix quantized to 16 bits, or `None` if the exact Gram matrix is not
    /// cached.
    pub fn get_quantized_gram(&self) -> Option<&[i16]> {
        let gram = self.gram()?;
        let stride = self.get_quantized_stride();
        Some(self.quantized_gram.get_or_init(|| {
            let mut quantized = AlignedBuffer::zeros(self.atom_count * stride);
            for (row, output) in
                gram.chunks(self.get_gram_stride()).zip(quantized.chunks_mut(stride))
            {
                quantize_gram_row(row, output);
            }
            quantized
        }))
    }

    /// Returns the Gram matrix with [`Self::get_gram_stride`] values per row, or `None` if the
    /// matrix is not cached.
    pub fn gram(&self) -> Option<&[T]> {
        self.gram.get().map(|gram| &**gram)
    }

    /// Returns the row stride of the Gram matrix: the row length plus one cache line, so that a
    /// column does not map to a single cache set.
    pub fn get_gram_stride(&self) -> usize {
        self.squared_norms.len() + AlignedBuffer::<T>::VALUES_PER_LINE
    }

    /// Adds `row_count` to `requested_row_count`, and computes the Gram matrix when the count
    /// exceeds `atom_count / 2`: by symmetry, the matrix costs as much as half of its rows. Only
    /// the call that crosses this threshold computes the matrix. Concurrent calls compute
    /// bit-identical rows on demand, because blocking could deadlock a work-stealing pool.
    pub fn request_gram_rows(
        &self,
        row_count: usize,
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        let atom_count = self.atom_count;
        let gram_bytes = atom_count.saturating_mul(self.get_gram_stride() * size_of::<T>());
        if self.gram().is_some() || gram_bytes > MAX_GRAM_BYTES {
            return Ok(());
        }
        let previous_count = self.requested_row_count.fetch_add(row_count, Ordering::Relaxed);
        if (previous_count..previous_count + row_count).contains(&(atom_count / 2)) {
            let gram = compute_gram_matrix(
                self.atoms(),
                &self.packed_atoms,
                self.get_gram_stride(),
                cancellation,
            )
            // Resets the count on cancellation, so that a later call crosses the threshold.
            .inspect_err(|_| self.requested_row_count.store(0, Ordering::Relaxed))?;
            self.gram.get_or_init(|| gram);
        }
        Ok(())
    }
}

/// Quantizes a row of the Gram matrix for screening.
#[inline(never)]
pub fn quantize_gram_row<T: Real>(row: &[T], output: &mut [i16]) {
    vectorized!(_ => quantize_values(row, T::from_f64(QUANTIZATION_SCALE), output));
}
