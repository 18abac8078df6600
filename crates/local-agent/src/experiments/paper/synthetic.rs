//! Reproduces section V-A of the paper: recovery of a random dictionary from exact sparse
//! combinations of its atoms.

use std::f64::consts::TAU;

use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use serde::Serialize;
use shared::learn::{Method, Settings};
use shared::linalg::{Matrix, MatrixRef, Real, multiply_by_transpose};
use shared::pursuit::{AtomIndex, Codes, Dictionary, PursuitConfig, synthesize};
use signals::Input;

use super::runner::{AgreementMetrics, ExperimentRunner, METHODS, derive_experiment_key};
use crate::Result;
use crate::coding::EncodeOptions;
use crate::learning::LearnOptions;

const SIGNAL_LENGTH: usize = 30;
const ATOM_COUNT: usize = 60;
const SPARSITY: usize = 4;
const SIGNAL_COUNT: usize = 4000;
/// The absolute cosine above which an atom counts as recovered, following Aharon, Elad and
/// Bruckstein.
const MIN_RECOVERY_COSINE: f64 = 0.99;

/// The error of the learned atoms and codes relative to the ground truth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct RecoveryMetrics {
    /// The fraction of the true atoms that were recovered.
    #[serde(rename = "atoms_recovered")]
    pub recovered_atom_fraction: f64,
    /// The mean of ‖x − x̂‖² / ‖x‖² over the true codes x and their estimates x̂.
    pub code_error: f64,
    /// The mean distance between true and estimated supports (equation 28 of the paper).
    pub support_distance: f64,
}

impl RecoveryMetrics {
    fn add_weighted_metrics(&mut self, other: Self, weight: f64) {
        self.recovered_atom_fraction += weight * other.recovered_atom_fraction;
        self.code_error += weight * other.code_error;
        self.support_distance += weight * other.support_distance;
    }
}

/// The result of one method's last iteration on ciphertext, averaged over the trials.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SyntheticTrainingResult {
    /// The dictionary update method.
    pub method: Method,
    /// The error of the learned atoms and codes relative to the ground truth.
    #[serde(flatten)]
    pub recovery: RecoveryMetrics,
    /// The differences in atoms and supports between training on ciphertext and on plaintext.
    #[serde(flatten)]
    pub agreement: AgreementMetrics,
}

pub struct ConvergenceCurves {
    pub result: SyntheticTrainingResult,
    /// The metrics of training on plaintext, after each iteration.
    pub plain: Vec<RecoveryMetrics>,
    /// The `(iteration_count, metrics)` pairs of training on ciphertext. The server returns only a
    /// job's final dictionary, so each pair requires a separate job.
    pub secure: Vec<(usize, RecoveryMetrics)>,
}

impl ConvergenceCurves {
    /// Returns the mean of the `plain` metrics over all iterations, which measures convergence
    /// speed.
    pub fn compute_mean_recovery(&self) -> RecoveryMetrics {
        let mut mean = RecoveryMetrics::default();
        let weight = 1.0 / self.plain.len() as f64;
        self.plain.iter().for_each(|&point| mean.add_weighted_metrics(point, weight));
        mean
    }
}

pub fn run_synthetic_experiment<T: Real>(
    runner: &ExperimentRunner,
    options: &LearnOptions,
    trial_count: usize,
) -> Result<Vec<ConvergenceCurves>> {
    let Settings { iterations, seed, .. } = options.settings;
    let mut iteration_counts: Vec<_> =
        [1, 2, 4, 7, 10, 15, 20, 30].into_iter().filter(|&count| count < iterations).collect();
    iteration_counts.push(iterations);
    let config = PursuitConfig::omp(SPARSITY)?;
    let weight = 1.0 / trial_count as f64;
    let measure_method = |method| {
        let mut plain = vec![RecoveryMetrics::default(); iterations];
        let mut secure: Vec<_> =
            iteration_counts.iter().map(|&count| (count, RecoveryMetrics::default())).collect();
        let mut agreement = AgreementMetrics::default();
        for trial in 0..trial_count {
            let seed = seed.wrapping_add(trial as u64);
            let truth = SyntheticGroundTruth::from_seed(seed)?;
            let key = derive_experiment_key("owner", seed);
            let signals = truth.synthesize_signals().view().cast::<T>();
            let input = [Input::from_rows(signals.view())];
            let settings = Settings {
                method,
                atoms: ATOM_COUNT,
                sparsity: SPARSITY,
                seed,
                ..Settings::default()
            };
            for (count, mean) in &mut secure {
                let settings = Settings { iterations: *count, ..settings };
                let options = LearnOptions { settings, ..LearnOptions::default() };
                let model = runner.agent.learn(&key, &input, &options)?;
                let codes = runner.agent.codes::<T>(&model, &input, &EncodeOptions::default())?;
                mean.add_weighted_metrics(truth.measure_recovery(model.atoms(), &codes), weight);
                if *count < iterations {
                    continue;
                }
                let mut means = plain.iter_mut();
                let mut plain_codes = Codes::default();
                let trainer =
                    runner.train_plaintext_dictionary::<T>(&model, &input, &options, |atoms| {
                        plain_codes = Dictionary::new(atoms)?.encode(signals.view(), &config)?;
                        let recovery = truth.measure_recovery(atoms.cast().view(), &plain_codes);
                        if let Some(mean) = means.next() {
                            mean.add_weighted_metrics(recovery, weight);
                        }
                        Ok(())
                    })?;
                agreement.record_atom_differences(model.atoms(), trainer.atoms());
                agreement.record_support_differences(&codes, &plain_codes);
            }
            runner.report_experiment_completed();
        }
        let recovery = secure[iteration_counts.len() - 1].1;
        Ok(ConvergenceCurves {
            result: SyntheticTrainingResult { method, recovery, agreement },
            plain,
            secure,
        })
    };
    METHODS.into_iter().map(measure_method).collect()
}

pub struct SyntheticGroundTruth {
    atoms: Matrix<f64>,
    codes: Codes<f64>,
}

impl SyntheticGroundTruth {
    /// Generates unit-norm Gaussian atoms, and Gaussian coefficients on uniformly random supports.
    pub fn from_seed(seed: u64) -> Result<Self> {
        let rng = &mut ChaCha20Rng::seed_from_u64(seed);
        let atoms = Matrix::from_fn(ATOM_COUNT, SIGNAL_LENGTH, |_, _| sample_gaussian(rng));
        let mut codes = Codes::default();
        for _ in 0..SIGNAL_COUNT {
            let support = index::sample(rng, ATOM_COUNT, SPARSITY);
            codes.push(support.into_iter().map(|atom| (atom as AtomIndex, sample_gaussian(rng))));
        }
        Ok(Self { atoms: Dictionary::new(atoms.view())?.atoms().cast(), codes })
    }

    pub fn synthesize_signals(&self) -> Matrix<f64> {
        synthesize(self.atoms.view(), &self.codes)
    }

    fn measure_recovery<T: Real>(
        &self,
        atoms: MatrixRef<f64>,
        codes: &Codes<T>,
    ) -> RecoveryMetrics {
        let matches = self.match_atoms(atoms);
        let recovered_count =
            matches.iter().filter(|(_, cosine)| cosine.abs() > MIN_RECOVERY_COSINE).count();
        let mut code_error = 0.0;
        let mut support_distance = 0.0;
        for (truth, estimate) in self.codes.iter().zip(codes.iter()) {
            let mut difference = [0.0; ATOM_COUNT];
            truth.iter_entries().for_each(|(atom, value)| difference[usize::from(atom)] = value);
            let mut common_count = 0;
            for (atom, value) in estimate.iter_entries() {
                let (atom, cosine) = matches[usize::from(atom)];
                common_count += usize::from(truth.support.contains(&(atom as AtomIndex)));
                difference[atom] -= cosine.signum() * value.to_f64();
            }
            let compute_energy =
                |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
            code_error += compute_energy(&difference) / compute_energy(truth.coefficients);
            let max_size = truth.support.len().max(estimate.support.len());
            support_distance += (max_size - common_count) as f64 / max_size as f64;
        }
        let signal_count = codes.len() as f64;
        RecoveryMetrics {
            recovered_atom_fraction: recovered_count as f64 / ATOM_COUNT as f64,
            code_error: code_error / signal_count,
            support_distance: support_distance / signal_count,
        }
    }

    /// Greedily matches each learned atom to a distinct true atom by descending absolute cosine,
    /// and returns `(true_atom_index, cosine)` per learned atom. Comparing codes requires this
    /// matching, because the order and signs of learned atoms are arbitrary.
    fn match_atoms(&self, learned: MatrixRef<f64>) -> [(usize, f64); ATOM_COUNT] {
        let cosines = multiply_by_transpose(learned, self.atoms.view());
        let mut pairs: Vec<_> = cosines.values().iter().copied().enumerate().collect();
        pairs.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let mut matches = [None; ATOM_COUNT];
        let mut is_matched = [false; ATOM_COUNT];
        for (pair, cosine) in pairs {
            let learned = pair / ATOM_COUNT;
            let truth = pair % ATOM_COUNT;
            if matches[learned].is_none() && !is_matched[truth] {
                (matches[learned], is_matched[truth]) = (Some((truth, cosine)), true);
            }
        }
        matches.map(Option::unwrap_or_default)
    }
}

/// Samples a standard normal value by the Box-Muller transform.
fn sample_gaussian(rng: &mut ChaCha20Rng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (TAU * rng.random::<f64>()).cos()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovery_ignores_order_and_sign_but_penalizes_missing_atoms() {
        let truth = SyntheticGroundTruth::from_seed(1).unwrap();
        let reversed = Matrix::from_fn(ATOM_COUNT, SIGNAL_LENGTH, |atom, column| {
            -truth.atoms.row(ATOM_COUNT - 1 - atom)[column]
        });
        let measure_truncated = |entry_count| {
            let mut codes = Codes::default();
            for code in truth.codes.iter() {
                let reverse_entry =
                    |(atom, value): (AtomIndex, f64)| (ATOM_COUNT as AtomIndex - 1 - atom, -value);
                codes.push(code.iter_entries().take(entry_count).map(reverse_entry));
            }
            truth.measure_recovery(reversed.view(), &codes)
        };
        let exact = RecoveryMetrics { recovered_atom_fraction: 1.0, ..Default::default() };
        assert_eq!(measure_truncated(4), exact);
        assert_eq!(measure_truncated(3).support_distance, 0.25);
        assert!((measure_truncated(3).code_error - 0.25).abs() < 0.02);
        assert!((measure_truncated(0).code_error - 1.0).abs() < 1e-12);
    }
}
