//! Detects a dictionary that was not trained.
//!
//! A dictionary is rejected only if it has a high error and one more update would improve it.
//! Neither condition suffices alone: noise always has a high error, and a few iterations do not
//! converge. Local baseline runs must also confirm that training reduces the error on the sample,
//! which is not true of all data.

use std::iter;

use rand::RngExt;
use rand_chacha::ChaCha20Rng;
use shared::learn::{Settings, Trainer, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, Real, compute_dot_product, compute_norm};
use shared::pursuit::{Codes, Dictionary, compute_residual_norms, synthesize};
use shared::{Cancellation, Error, Result};

use crate::storage::SealedJobMetadata;

/// The minimum iteration count and atom count for the baseline comparison. Below either minimum, a
/// trained dictionary can have a higher error than its initial atoms.
const MIN_ITERATIONS: usize = 3;
const MIN_ATOM_COUNT: usize = 16;
/// The minimum ratio of signal length to sparsity for the baseline comparison. Near a ratio of 1, a
/// few signals dominate the error and its variance.
const MIN_LENGTH_TO_SPARSITY_RATIO: usize = 4;
/// The minimum fraction of the squared error that one more update must remove for `is_improvable`
/// to return `true`.
const MIN_RELATIVE_GAIN: f64 = 0.05;
/// The threshold of `is_significantly_lower` on the ratio of two squared errors.
const IMPROVEMENT_RATIO: f64 = 0.8;
/// The number of local training runs on the sample, and the maximum iterations of each.
const BASELINE_RUN_COUNT: usize = 5;
const MAX_BASELINE_ITERATIONS: usize = 30;
/// The number of random sign vectors that estimate the sampling noise of the gain.
const NOISE_SAMPLE_COUNT: usize = 12;
/// The minimum gain of an improvable dictionary, in standard deviations of the sampling noise.
const MIN_Z_SCORE: f64 = 6.0;
/// The bound on unsampled energy, as a multiple of `threshold`². Signals with this total energy are
/// all excluded from the sample with probability e⁻¹².
const UNSAMPLED_ENERGY_FACTOR: f64 = 12.0;
/// The minimum gain that is distinguishable from rounding error, as a fraction of signal energy.
const MIN_ENERGY_FRACTION: f64 = 1e-6;

/// A dictionary with its codes for the `rows` of a job's verification sample.
pub struct TrainingVerifier<'a, T> {
    pub metadata: &'a SealedJobMetadata,
    pub config: TrainingConfig,
    pub atoms: MatrixRef<'a, T>,
    pub rows: MatrixRef<'a, T>,
    pub codes: Codes<T>,
    pub residual_norms: Vec<f64>,
    /// The weight of each row, from `VerificationSample::compute_weight`.
    pub weights: Vec<f64>,
    pub cancellation: &'a dyn Cancellation,
}

impl<T: Real> TrainingVerifier<'_, T> {
    pub fn is_untrained(&self, rng: &mut ChaCha20Rng) -> Result<bool> {
        let initial = self.metadata.sample.initial_atoms.as_ref();
        if initial.is_some_and(|initial| initial.matches_atoms(self.atoms)) {
            return Ok(self.config.iterations > 0 && self.is_improvable(rng)?);
        }
        // Lasso and an rms bound trade error for sparsity, so the error does not rank dictionaries.
        let is_comparable = self.config.alpha.or(self.config.rms).is_none()
            && self.config.iterations >= MIN_ITERATIONS
            && self.config.sparsity <= self.rows.column_count() / MIN_LENGTH_TO_SPARSITY_RATIO
            && (MIN_ATOM_COUNT..self.rows.row_count()).contains(&self.config.atoms);
        let error = self.compute_weighted_norm(&self.residual_norms);
        let initial_error = initial.map(|atoms| self.compute_weighted_norm(&atoms.residual_norms));
        if !is_comparable || initial_error.is_some_and(|other| is_significantly_lower(error, other))
        {
            return Ok(false);
        }
        match self.is_worse_than_baselines(error, rng) {
            // If training on the sample fails, the comparison is inconclusive.
            Err(error) if error != Error::Cancelled => Ok(false),
            result => result,
        }
    }

    /// Returns the weighted norm of `norms`, which has one value per row.
    fn compute_weighted_norm(&self, norms: &[f64]) -> f64 {
        let weighted = iter::zip(&self.weights, norms).map(|(weight, norm)| weight * norm);
        compute_norm(&weighted.collect::<Vec<_>>())
    }

    /// Trains `BASELINE_RUN_COUNT` baselines on the sample. Returns `true` if `is_improvable` holds
    /// and `error` is not significantly lower than any baseline's initial error, but is
    /// significantly higher than every baseline's error from iteration `MIN_ITERATIONS` on.
    fn is_worse_than_baselines(&self, error: f64, rng: &mut ChaCha20Rng) -> Result<bool> {
        let sample =
            Matrix::from_fn(self.rows.row_count(), self.rows.column_count(), |row, column| {
                T::from_f64(self.rows.row(row)[column].to_f64() * self.weights[row])
            });
        // Rows used as initial atoms have zero error, and are a larger fraction of the sample than
        // of the job's signals. `correction` compensates for this bias.
        let unfitted_fraction = |count: f64| 1.0 - self.config.atoms as f64 / count;
        let correction = (unfitted_fraction(self.metadata.signal_count as f64)
            / unfitted_fraction(sample.row_count() as f64))
        .sqrt();
        let compute_error = |run: &Trainer<T>| {
            let dictionary = Dictionary::new(run.atoms())?;
            let pursuit = self.config.pursuit_config();
            let codes =
                dictionary.encode_cancellable(sample.view(), &pursuit, self.cancellation)?;
            let norms = compute_residual_norms(run.atoms(), sample.view(), &codes);
            Ok::<_, Error>(correction * compute_norm(&norms))
        };
        let mut runs = Vec::new();
        // If the sample has all signals, the job's seed reproduces the server's initial atoms.
        let seeds = iter::once(self.config.seed).chain(iter::repeat_with(|| rng.random()));
        for seed in seeds.take(BASELINE_RUN_COUNT) {
            let config = TrainingConfig::new(Settings { seed, ..*self.config })?;
            let run = Trainer::new_cancellable(config, &sample, None, self.cancellation)?;
            if is_significantly_lower(error, compute_error(&run)?) {
                return Ok(false);
            }
            runs.push(run);
        }
        if !self.is_improvable(rng)? {
            return Ok(false);
        }
        for mut run in runs {
            for iteration in 1..=self.config.iterations.min(MAX_BASELINE_ITERATIONS) {
                run.run_iteration(&sample, self.cancellation)?;
                if iteration >= MIN_ITERATIONS
                    && !is_significantly_lower(compute_error(&run)?, error)
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Returns whether one more update would significantly reduce the squared error. The gain of
    /// the least-squares update of atom k is ‖Σᵢ xᵢₖrᵢ‖² / Σᵢ xᵢₖ². Sampling noise inflates the
    /// gain, and is estimated by giving the terms random signs.
    fn is_improvable(&self, rng: &mut ChaCha20Rng) -> Result<bool> {
        let signal_norms: Vec<f64> = self.rows.iter_rows().map(compute_norm).collect();
        let total_norm = self.compute_weighted_norm(&signal_norms);
        let weights = &self.weights;
        let atoms = self.atoms.cast::<f64>();
        let reconstruction = synthesize(self.atoms, &self.codes);
        let residuals =
            Matrix::from_fn(self.rows.row_count(), self.rows.column_count(), |row, column| {
                (self.rows.row(row)[column] - reconstruction.row(row)[column]).to_f64() / total_norm
                    * weights[row]
            });
        let compute_gain = |factor: &mut dyn FnMut(usize) -> f64| -> Result<f64> {
            self.cancellation.check_cancelled()?;
            let mut sums = Matrix::<f64>::zeros(self.atoms.row_count(), self.atoms.column_count());
            let mut energies = vec![f64::MIN_POSITIVE; self.atoms.row_count()];
            for (row, code) in self.codes.iter().enumerate() {
                let factor = factor(row);
                for (atom, coefficient) in code.iter_entries() {
                    let coefficient = coefficient.to_f64() / total_norm * weights[row];
                    energies[usize::from(atom)] += coefficient * coefficient;
                    iter::zip(sums.row_mut(atom.into()), residuals.row(row))
                        .for_each(|(sum, residual)| *sum += factor * coefficient * residual);
                }
            }
            // Atoms have unit norm, so the gradient's component along the atom is subtracted.
            let gradients = iter::zip(sums.iter_rows(), atoms.iter_rows()).map(|(sum, atom)| {
                compute_dot_product(sum, sum) - compute_dot_product(sum, atom).powi(2)
            });
            Ok(gradients.zip(energies).map(|(gradient, energy)| gradient / energy).sum())
        };
        // A row with inclusion probability 1 adds no sampling noise.
        let mut draw_sign = |row: usize| {
            (1.0 - weights[row].powi(-2)).sqrt() * if rng.random() { 1.0 } else { -1.0 }
        };
        let mut noise = [0.0; NOISE_SAMPLE_COUNT];
        for draw in &mut noise {
            *draw = compute_gain(&mut draw_sign)?;
        }
        let mean = noise.iter().sum::<f64>() / NOISE_SAMPLE_COUNT as f64;
        let deviation =
            compute_norm(&noise.map(|draw| draw - mean)) / (NOISE_SAMPLE_COUNT as f64 - 1.0).sqrt();

        // After early stopping, the relative gain can be 2 × `convergence`, plus random variation.
        let relative_gain = MIN_RELATIVE_GAIN + 4.0 * self.config.convergence.unwrap_or(0.0);
        let min_gain = relative_gain * compute_norm(residuals.values()).powi(2);
        let unsampled_energy =
            UNSAMPLED_ENERGY_FACTOR * (self.metadata.sample.threshold / total_norm).powi(2);
        Ok(compute_gain(&mut |_| 1.0)? - mean - MIN_Z_SCORE * deviation
            > min_gain.max(unsampled_energy).max(MIN_ENERGY_FRACTION))
    }
}

/// Returns whether (`error` / `reference_error`)² < `IMPROVEMENT_RATIO`. Both are residual norms.
fn is_significantly_lower(error: f64, reference_error: f64) -> bool {
    error < IMPROVEMENT_RATIO.sqrt() * reference_error
}
