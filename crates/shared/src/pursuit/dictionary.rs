//! The entry point of sparse coding: validates the input and distributes chunks of it over threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use rayon::prelude::*;

use super::block::EncodedBatch;
use super::encoder::{MAX_GROUP_BYTES, encode_signals, estimate_support_size};
use super::precomputed::{MAX_GRAM_BYTES, PrecomputedDictionary, pad_atom_count};
use super::tolerance::PursuitLimits;
use super::{AtomIndex, Codes, PursuitConfig, get_zero_threshold};
use crate::error::{check_range, check_size};
use crate::linalg::{
    BLOCK_ROWS, MIN_PARALLEL_FLOPS, Matrix, MatrixRef, Precision, Real, estimate_resident_bytes,
    find_max_magnitude, normalize_vector,
};
use crate::{Cancellation, Error, NEVER_CANCELLED, Result};

/// The maximum number of input values per parallel task.
const MAX_CHUNK_VALUES: usize = 1 << 18;
/// The maximum number of atoms per signal for which the output is preallocated.
const MAX_RESERVED_SUPPORT_SIZE: usize = 32;

/// Unit-norm atoms, with the precomputed data for encoding signals. A `Dictionary` caches its Gram
/// matrix, so reuse one instance across [`Self::encode`] calls.
pub struct Dictionary<T> {
    precomputed: PrecomputedDictionary<T>,
    /// The atoms in f64, for re-encoding the signals on which the f32 solver stalls.
    precomputed_f64: OnceLock<PrecomputedDictionary<f64>>,
}

/// The limits and the chunk size for encoding a matrix of signals.
pub(crate) struct ChunkPlan {
    pub limits: PursuitLimits,
    /// The number of rows per parallel task.
    pub chunk_size: usize,
}

impl<T: Real> Dictionary<T> {
    /// Copies `atoms`, one per row, and scales each to unit norm. Fails unless there are 1 to
    /// 65,535 atoms, all finite and nonzero.
    #[inline(never)]
    pub fn new(atoms: MatrixRef<T>) -> Result<Self> {
        normalize_atoms(atoms).map(Self::from_unit_atoms)
    }

    /// Creates a dictionary from unit-norm `atoms`, as returned by [`normalize_atoms`], without
    /// modifying them.
    pub(crate) fn from_unit_atoms(atoms: Matrix<T>) -> Self {
        Self {
            precomputed: PrecomputedDictionary::new(atoms.view()),
            precomputed_f64: OnceLock::new(),
        }
    }

    /// Returns the unit-norm atoms, one per row.
    pub fn atoms(&self) -> MatrixRef<'_, T> {
        self.precomputed.atoms()
    }

    /// Encodes each row of `signals`, on the current Rayon thread pool. A code does not depend on
    /// the thread count or on the other rows of `signals`.
    pub fn encode(&self, signals: MatrixRef<T>, config: &PursuitConfig) -> Result<Codes<T>> {
        self.encode_cancellable(signals, config, NEVER_CANCELLED)
    }

    /// Encodes each row of `signals` as [`Self::encode`] does, and polls `cancellation`.
    #[inline(never)]
    pub fn encode_cancellable(
        &self,
        signals: MatrixRef<T>,
        config: &PursuitConfig,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<T>> {
        self.encode_with_threshold(signals, config, get_zero_threshold(T::PRECISION), cancellation)
    }

    /// Encodes each row of `signals`, using `zero_threshold` instead of [`get_zero_threshold`].
    pub(crate) fn encode_with_threshold(
        &self,
        signals: MatrixRef<T>,
        config: &PursuitConfig,
        zero_threshold: f64,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<T>> {
        let ChunkPlan { limits, chunk_size } =
            self.plan_chunks(signals, config, zero_threshold, cancellation)?;
        let signal_count = signals.row_count();
        if signal_count <= chunk_size {
            return self.encode_chunk(signals, &limits, cancellation);
        }
        let codes = Codes::with_capacity(
            signal_count,
            signal_count * estimate_support_size(&limits).min(MAX_RESERVED_SUPPORT_SIZE),
        );
        let merger = Mutex::new(ChunkMerger { codes, pending_chunks: BTreeMap::new() });
        (0..signal_count).step_by(chunk_size).par_bridge().for_each(|first_row| {
            let signals = signals.slice_rows(first_row..signal_count.min(first_row + chunk_size));
            let codes = self.encode_chunk(signals, &limits, cancellation);
            merger.lock().expect("the mutex is not poisoned").add_chunk(first_row, codes);
        });
        merger.into_inner().expect("the mutex is not poisoned").into_codes()
    }

    /// Validates the signal length and chooses the chunk size; the caller schedules the chunks.
    /// Also computes the Gram matrix if it costs less than computing the requested Gram rows on
    /// demand.
    pub(crate) fn plan_chunks(
        &self,
        signals: MatrixRef<T>,
        config: &PursuitConfig,
        zero_threshold: f64,
        cancellation: &dyn Cancellation,
    ) -> Result<ChunkPlan> {
        let atom_count = self.atoms().row_count();
        let signal_length = self.atoms().column_count();
        check_size("signal length", signals.column_count(), signal_length)?;
        let limits =
            PursuitLimits::new(*config, atom_count, signal_length, T::PRECISION, zero_threshold);
        let signal_count = signals.row_count();
        let support_size = estimate_support_size(&limits);
        self.precomputed.request_gram_rows(signal_count * (support_size - 1), cancellation)?;

        let min_size =
            MIN_PARALLEL_FLOPS.div_ceil(atom_count * (signal_length + support_size * support_size));
        if signal_count < 2 * min_size {
            return Ok(ChunkPlan { limits, chunk_size: signal_count.max(1) });
        }
        // Several chunks per thread balance the load. A small input is split into one chunk per
        // thread.
        let thread_count = rayon::current_num_threads();
        let max_size = signal_count.div_ceil(16 * thread_count).max(4 * BLOCK_ROWS);
        let balanced_size = signal_count
            .div_ceil(4 * thread_count)
            .min(max_size)
            .max(min_size)
            .next_multiple_of(BLOCK_ROWS);
        let chunk_size = balanced_size
            .min(signal_count.div_ceil(thread_count).max(min_size))
            .min(MAX_CHUNK_VALUES.div_ceil(signal_length));
        Ok(ChunkPlan { limits, chunk_size })
    }

    /// Encodes one chunk of a [`ChunkPlan`] on the calling thread.
    pub(crate) fn encode_chunk(
        &self,
        signals: MatrixRef<T>,
        limits: &PursuitLimits,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<T>> {
        let EncodedBatch { mut codes, stalled_rows } =
            encode_signals(&self.precomputed, signals, limits, cancellation)?;
        if T::PRECISION == Precision::F32 && !stalled_rows.is_empty() {
            codes = self.reencode_in_f64(signals, &codes, &stalled_rows, limits, cancellation)?;
        }
        // The coefficients of a signal near the maximum of `T` can overflow.
        find_max_magnitude(MatrixRef::new(codes.coefficients(), 1)?)
            .map_err(|_| Error::CoefficientOverflow { precision: T::PRECISION })?;
        Ok(codes)
    }

    /// Returns `codes` with the `stalled_rows` encoded again in f64.
    fn reencode_in_f64(
        &self,
        signals: MatrixRef<T>,
        codes: &Codes<T>,
        stalled_rows: &[usize],
        limits: &PursuitLimits,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<T>> {
        let dictionary = self
            .precomputed_f64
            .get_or_init(|| PrecomputedDictionary::new(self.atoms().cast().view()));
        dictionary.request_gram_rows(
            stalled_rows.len() * (estimate_support_size(limits) - 1),
            cancellation,
        )?;
        let stalled_signals =
            Matrix::from_fn(stalled_rows.len(), signals.column_count(), |index, column| {
                signals.row(stalled_rows[index])[column].to_f64()
            });
        let f64_codes =
            encode_signals(dictionary, stalled_signals.view(), limits, cancellation)?.codes;
        let mut merged = Codes::default();
        for (row, code) in codes.iter().enumerate() {
            match stalled_rows.binary_search(&row) {
                Ok(position) => merged.push(
                    f64_codes.get(position).iter_entries().map(|(atom, x)| (atom, T::from_f64(x))),
                ),
                Err(_) => merged.push_code(code),
            }
        }
        Ok(merged)
    }

    /// Returns an upper bound on the memory, in bytes, of `atom_count` atoms of `signal_length`
    /// values while `thread_count` threads encode with them. It excludes the signals and their
    /// codes.
    pub fn estimate_memory_bytes(
        atom_count: usize,
        signal_length: usize,
        config: &PursuitConfig,
        thread_count: usize,
    ) -> u64 {
        let width = pad_atom_count::<f32>(atom_count.min(u32::MAX as usize / 2)) as f64 + 16.0;
        let support_size = config.compute_max_support_size(atom_count, signal_length) as f64;
        let estimate_bytes = |value_bytes: f64| {
            let gram =
                Some(width * width * value_bytes).filter(|&gram| gram <= MAX_GRAM_BYTES as f64);
            let search =
                (support_size * (width + support_size) + 3.0 * width + signal_length as f64)
                    * value_bytes;
            let searches = (BLOCK_ROWS as f64 * search).min(2.0 * MAX_GROUP_BYTES as f64 + search);
            let block = (BLOCK_ROWS as f64 * (width + signal_length as f64)
                + MAX_CHUNK_VALUES as f64)
                * value_bytes;
            let copies = 2.0 * estimate_resident_bytes(width * signal_length as f64 * value_bytes);
            let quantized = estimate_resident_bytes(2.0 * width * signal_length as f64);
            let grams = gram.map_or(0.0, |gram| {
                estimate_resident_bytes(gram) + estimate_resident_bytes(gram * 2.0 / value_bytes)
            });
            copies
                + quantized
                + grams
                + thread_count as f64
                    * (estimate_resident_bytes(searches) + estimate_resident_bytes(block))
        };
        let f32_bytes = if T::PRECISION == Precision::F32 { estimate_bytes(4.0) } else { 0.0 };
        (f32_bytes + estimate_bytes(8.0)) as u64
    }
}

/// Concatenates chunks in row order as they complete. This overlaps copying with encoding, and lets
/// later chunks reuse the freed memory.
struct ChunkMerger<T> {
    codes: Codes<T>,
    /// The chunks that completed out of order or failed, keyed by their first row.
    pending_chunks: BTreeMap<usize, Result<Codes<T>>>,
}

impl<T: Real> ChunkMerger<T> {
    fn add_chunk(&mut self, first_row: usize, chunk: Result<Codes<T>>) {
        self.pending_chunks.insert(first_row, chunk);
        while let Some(next) = self.pending_chunks.first_entry()
            && *next.key() == self.codes.len()
            && let Ok(chunk) = next.get()
        {
            self.codes.append(chunk);
            drop(next.remove());
        }
    }

    /// Returns all codes, or the error of the first failed chunk.
    fn into_codes(mut self) -> Result<Codes<T>> {
        match self.pending_chunks.pop_first() {
            Some((first_row, Err(error))) => Err(error.with_row_offset(first_row)),
            _ => Ok(self.codes),
        }
    }
}

/// Validates `atoms` and returns a copy with each row scaled to unit norm.
pub(crate) fn normalize_atoms<T: Real>(atoms: MatrixRef<T>) -> Result<Matrix<T>> {
    check_range("atom count", atoms.row_count(), 1, AtomIndex::MAX.into())?;
    find_max_magnitude(atoms)?;
    let mut normalized = Matrix::new(atoms.values().to_vec(), atoms.column_count())?;
    match normalized.iter_rows_mut().position(|atom| !normalize_vector(atom)) {
        Some(index) => Err(Error::ZeroAtom { index }),
        None => Ok(normalized),
    }
}
