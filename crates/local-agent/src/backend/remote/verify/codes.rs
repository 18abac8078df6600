//! Selects the codes that `CodeVerifier` checks: a random sample, and the codes flagged by
//! screening.

use rand::RngExt;
use rand::seq::{IndexedRandom, index};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;
use shared::Cancellation;
use shared::linalg::{AlignedBuffer, MatrixRef, Real};
use shared::pursuit::{Codes, PursuitConfig};
use shared::verify::{CodeVerifier, ScreeningReport, screen_codes};

use crate::crypto::{EncryptedMatrix, create_secure_rng};
use crate::error::{ReplyError, Result};

/// The cost of verifying the sample, as a fraction of the cost of coding.
const SAMPLE_COST_FRACTION: f64 = 0.01;
/// The minimum sample size for the first chunk. The size is reduced to fit `INITIAL_SAMPLE_FLOPS`,
/// though not below 1, and is halved for each later chunk.
const INITIAL_SAMPLE_SIZE: f64 = 16.0;
/// The multiplication budget of the first chunk's minimum sample, equivalent to under 1 ms.
const INITIAL_SAMPLE_FLOPS: f64 = 2e7;
/// The maximum number of flagged codes verified per chunk. Screening flags many correct codes only
/// if the dictionary is degenerate.
const MAX_FLAGGED_CODES: usize = 2;
/// The minimum number of multiplications per parallel task.
const MIN_PARALLEL_FLOPS: f64 = 1e7;

/// Verifies the codes of one `Encode` call, one chunk at a time.
pub struct CodeChecker<'a, T> {
    atoms: MatrixRef<'a, T>,
    /// An aligned copy of `atoms`, since screening is limited by the load throughput of the atoms.
    aligned_atoms: AlignedBuffer<T>,
    pursuit_config: PursuitConfig,
    verifier: CodeVerifier<'a, T>,
    rng: ChaCha20Rng,
    min_sample_scale: f64,
}

impl<'a, T: Real> CodeChecker<'a, T> {
    /// Creates a checker for codes over `atoms`, which must have unit norm.
    pub fn new(atoms: &'a EncryptedMatrix<T>, pursuit_config: PursuitConfig) -> Result<Self> {
        let atoms = atoms.view();
        Ok(Self {
            atoms,
            aligned_atoms: AlignedBuffer::from_slice(atoms.values()),
            pursuit_config,
            verifier: CodeVerifier::new(atoms, pursuit_config),
            rng: create_secure_rng()?,
            min_sample_scale: 1.0,
        })
    }

    /// Verifies a sample of `codes`, and returns each signal's residual norm ‖y − xD‖. If
    /// `pursuit_config` sets `rms` without `sparsity`, the code that exceeds `rms` the most is
    /// always verified, so that the server cannot fake an unreachable bound.
    pub fn check(
        &mut self,
        signals: &EncryptedMatrix<T>,
        codes: &Codes<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<f64>> {
        let signals = signals.view();
        let atoms = MatrixRef::new(&self.aligned_atoms, self.atoms.column_count())?;
        let ScreeningReport { residual_norms, flagged_rows } =
            screen_codes(atoms, &self.pursuit_config, signals, codes);
        let (coding_cost, verify_cost) = self.estimate_costs(codes);
        let min_size = self.min_sample_scale
            * (INITIAL_SAMPLE_FLOPS / verify_cost).clamp(1.0, INITIAL_SAMPLE_SIZE);
        self.min_sample_scale /= 2.0;
        let expected_size =
            (SAMPLE_COST_FRACTION * coding_cost / verify_cost * codes.len() as f64).max(min_size);
        let sample_size = ((expected_size + self.rng.random::<f64>()) as usize).min(codes.len());

        let mut rows = index::sample(&mut self.rng, codes.len(), sample_size).into_vec();
        rows.extend(flagged_rows.sample(&mut self.rng, MAX_FLAGGED_CODES));
        if let (Some(rms), None) = (self.pursuit_config.rms(), self.pursuit_config.sparsity()) {
            let bound = rms * (signals.column_count() as f64).sqrt();
            let violations = residual_norms.iter().enumerate().filter(|&(_, &norm)| norm > bound);
            rows.extend(violations.max_by(|a, b| a.1.total_cmp(b.1)).map(|(row, _)| row));
        }
        (rows.into_par_iter().with_min_len((MIN_PARALLEL_FLOPS / verify_cost).ceil() as usize))
            .try_for_each(|row| {
                let result =
                    self.verifier.verify_code(signals.row(row), codes.get(row), cancellation)?;
                result.map_err(|cause| crate::Error::from(ReplyError::WrongCode(cause)))
            })?;
        Ok(residual_norms)
    }

    /// Returns `(coding_cost, verify_cost)` per signal, in multiplications. `coding_cost` includes
    /// the network transfer.
    fn estimate_costs(&self, codes: &Codes<T>) -> (f64, f64) {
        let atom_count = self.atoms.row_count() as f64;
        let signal_length = self.atoms.column_count() as f64;
        let support_size = codes.supports().len() as f64 / codes.len().max(1) as f64;
        let coding_cost = atom_count * (signal_length + support_size * (support_size / 2.0 + 16.0))
            + 400.0 * signal_length;
        let replay_cost = signal_length * support_size * (4.0 * support_size + 100.0);
        (
            coding_cost,
            atom_count * (support_size + 1.0) * (signal_length + 24.0) + replay_cost + 40_000.0,
        )
    }
}
