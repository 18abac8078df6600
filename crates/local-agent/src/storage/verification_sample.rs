//! The sample of an upload in a job's metadata, which allows verification without the inputs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::RngExt;
use rand_chacha::ChaCha20Rng;
use serde::{Deserialize, Serialize};
use shared::Cancellation;
use shared::linalg::{Matrix, MatrixRef, Real, compute_norm};
use shared::protocol::{self, JobSpec};
use shared::pursuit::{Dictionary, compute_residual_norms};

use crate::Result;
use crate::crypto::EncryptedMatrix;

/// The maximum size of the sampled rows. The remainder of the protocol's 1 MiB limit is reserved
/// for the other metadata.
const MAX_SAMPLE_BYTES: usize = 768 << 10;
const MAX_SAMPLE_ROWS: usize = 3072;

/// A secret priority sample (Duffield, Lund and Thorup). A signal of norm s is included with
/// probability min(1, s²/threshold²), so the signals that dominate the error are likely included.
#[derive(Serialize, Deserialize)]
pub struct VerificationSample {
    /// The highest priority among the excluded signals, or zero if the sample includes every
    /// signal.
    pub threshold: f64,
    /// The sampled signals' indices, in ascending order. Each index has a fixed width, so that the
    /// metadata's size does not reveal its value.
    signal_indices: Vec<[u8; 8]>,
    /// The encrypted values of the sampled rows, in the job's precision.
    rows: Vec<u8>,
    pub initial_atoms: Option<InitialAtomsSummary>,
}

/// The properties of the user's initial atoms that verification needs.
#[derive(Serialize, Deserialize)]
pub struct InitialAtomsSummary {
    /// The first value of each atom, which suffices to identify a rotated atom.
    first_components: Vec<f32>,
    /// The residual norm of each sampled row, encoded with the initial atoms.
    pub residual_norms: Vec<f64>,
}

impl InitialAtomsSummary {
    pub fn matches_atoms<T: Real>(&self, atoms: MatrixRef<T>) -> bool {
        let mut pairs = atoms.iter_rows().zip(&self.first_components);
        pairs.all(|(atom, &expected)| (atom[0].to_f64() - f64::from(expected)).abs() < 1e-5)
    }
}

impl VerificationSample {
    /// Returns 1/√p for the inclusion probability p of `row`. The sum of squares of the weighted
    /// rows is an unbiased estimate of the sum of squares of all signals.
    pub fn compute_weight<T: Real>(&self, row: &[T]) -> f64 {
        let norm = compute_norm(row);
        if norm > 0.0 { (self.threshold / norm).max(1.0) } else { 1.0 }
    }

    /// Yields each sampled row's index among the job's signals.
    pub fn iter_signal_indices(&self) -> impl Iterator<Item = u64> {
        self.signal_indices.iter().map(|&index| u64::from_le_bytes(index))
    }

    pub fn parse_rows<T: Real>(&self, signal_length: usize) -> shared::Result<Matrix<T>> {
        let rows = Matrix::new(protocol::decode_values(&self.rows)?.into_owned(), signal_length)?;
        let count = self.signal_indices.len();
        let norm_count =
            self.initial_atoms.as_ref().map_or(count, |atoms| atoms.residual_norms.len());
        if rows.row_count() != count || norm_count != count {
            return Err(shared::Error::Corrupted { name: "verification sample" });
        }
        Ok(rows)
    }
}

/// Draws a [`VerificationSample`] in one pass over an upload.
pub struct PrioritySampler<T> {
    spec: JobSpec,
    rng: ChaCha20Rng,
    capacity: usize,
    /// The number of rows added, including the initial atoms.
    row_count: u64,
    initial_atoms: Vec<T>,
    /// A min-heap of (priority bits, signal index, row).
    reservoir: BinaryHeap<Reverse<(u64, u64, Vec<u8>)>>,
    threshold: f64,
}

impl<T: Real> PrioritySampler<T> {
    pub fn new(spec: JobSpec, rng: ChaCha20Rng) -> Self {
        Self {
            spec,
            rng,
            capacity: (MAX_SAMPLE_BYTES / spec.compute_row_bytes()).min(MAX_SAMPLE_ROWS),
            row_count: 0,
            initial_atoms: Vec::new(),
            reservoir: BinaryHeap::new(),
            threshold: 0.0,
        }
    }

    pub fn add_chunk(&mut self, chunk: &EncryptedMatrix<T>) {
        for row in chunk.view().iter_rows() {
            match self.row_count.checked_sub(self.spec.count_initial_atoms()) {
                Some(index) => self.add_signal(index, row),
                None => self.initial_atoms.extend_from_slice(row),
            }
            self.row_count += 1;
        }
    }

    fn add_signal(&mut self, index: u64, row: &[T]) {
        let priority = compute_norm(row) / (1.0 - self.rng.random::<f64>()).sqrt();
        if self.reservoir.len() >= self.capacity && priority <= self.threshold {
            return;
        }
        let bytes = bytemuck::cast_slice(row).to_vec();
        self.reservoir.push(Reverse((priority.to_bits(), index, bytes)));
        if self.reservoir.len() > self.capacity
            && let Some(Reverse((lowest, ..))) = self.reservoir.pop()
        {
            self.threshold = f64::from_bits(lowest);
        }
    }

    pub fn finish(self, cancellation: &dyn Cancellation) -> Result<VerificationSample> {
        let mut entries: Vec<_> = self.reservoir.into_iter().map(|Reverse(entry)| entry).collect();
        entries.sort_unstable_by_key(|&(_, index, _)| index);
        let (signal_indices, rows): (_, Vec<_>) =
            entries.into_iter().map(|(_, index, row)| (index.to_le_bytes(), row)).unzip();
        let mut sample = VerificationSample {
            threshold: self.threshold,
            signal_indices,
            rows: rows.concat(),
            initial_atoms: None,
        };
        if self.spec.has_initial_atoms() {
            let signal_length = self.spec.signal_length();
            let rows = sample.parse_rows::<T>(signal_length)?;
            let dictionary = Dictionary::new(MatrixRef::new(&self.initial_atoms, signal_length)?)?;
            let config = self.spec.training_config().pursuit_config();
            let codes = dictionary.encode_cancellable(rows.view(), &config, cancellation)?;
            let atoms = dictionary.atoms();
            sample.initial_atoms = Some(InitialAtomsSummary {
                first_components: atoms.iter_rows().map(|atom| atom[0].to_f64() as f32).collect(),
                residual_norms: compute_residual_norms(atoms, rows.view(), &codes),
            });
        }
        Ok(sample)
    }
}
