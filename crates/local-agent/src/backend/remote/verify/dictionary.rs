//! Verifies that a learned dictionary has the error that the server reports.

use std::iter;

use rand_chacha::ChaCha20Rng;
use shared::Cancellation;
use shared::learn::TrainingConfig;
use shared::linalg::{MatrixRef, Real, compute_norm};
use shared::pursuit::{Dictionary, compute_residual_norms, get_zero_threshold};
use shared::verify::CodeVerifier;

use super::training::TrainingVerifier;
use crate::error::{Error, ReplyError, Result};
use crate::storage::SealedJobMetadata;

/// The verifiable part of a job's result.
pub struct ReportedTrainingResult<'a, T> {
    pub atoms: MatrixRef<'a, T>,
    /// The residual norms of the signals in the job's verification sample.
    pub sampled_norms: Vec<f64>,
    /// The Euclidean norm of the residual norms of all training signals.
    pub total_norm: f64,
}

/// Verifies `reported` on the sample in `metadata`. Returns the norm of all residuals, corrected by
/// `correct_total_norm`.
pub fn verify_dictionary<T: Real>(
    metadata: &SealedJobMetadata,
    reported: &ReportedTrainingResult<T>,
    rng: &mut ChaCha20Rng,
    cancellation: &dyn Cancellation,
) -> Result<f64> {
    let to_corruption_error = |error| Error::from_corruption("the job's metadata", error);
    let config = TrainingConfig::new(metadata.parameters.settings).map_err(to_corruption_error)?;
    let signal_length = reported.atoms.column_count();
    let rows = metadata.sample.parse_rows::<T>(signal_length).map_err(to_corruption_error)?;
    let dictionary = Dictionary::new(reported.atoms).map_err(ReplyError::Malformed)?;
    let codes =
        dictionary.encode_cancellable(rows.view(), &config.pursuit_config(), cancellation)?;
    let residual_norms = compute_residual_norms(dictionary.atoms(), rows.view(), &codes);
    let weights = rows.iter_rows().map(|row| metadata.sample.compute_weight(row)).collect();
    let training = TrainingVerifier {
        metadata,
        config,
        atoms: dictionary.atoms(),
        rows: rows.view(),
        codes,
        residual_norms,
        weights,
        cancellation,
    };

    let verifier = CodeVerifier::new(training.atoms, config.pursuit_config());
    let mut reported_part = 0.0_f64;
    let mut computed_part = 0.0_f64;
    let norm_pairs = iter::zip(&reported.sampled_norms, &training.residual_norms);
    for (row, (&reported_norm, &computed_norm)) in norm_pairs.enumerate() {
        let signal = rows.row(row);
        let difference = (reported_norm - computed_norm).abs();
        if difference <= get_zero_threshold(T::PRECISION) * compute_norm(signal) {
            continue;
        }
        let code = training.codes.get(row);
        if difference > verifier.compute_norm_tolerance(signal, code, cancellation)? {
            return Err(ReplyError::ResidualMismatch.into());
        }
        reported_part = reported_part.hypot(training.weights[row] * reported_norm);
        computed_part = computed_part.hypot(training.weights[row] * computed_norm);
    }
    if training.is_untrained(rng)? {
        return Err(ReplyError::Untrained.into());
    }
    Ok(correct_total_norm(reported.total_norm, reported_part, computed_part))
}

/// Returns √(`total_norm`² − `reported_norm`² + `computed_norm`²), which replaces the reported
/// residual norms of near-tied signals with locally computed norms. When two atoms are nearly tied,
/// an incorrect residual norm can pass verification, and a server can construct such ties.
fn correct_total_norm(total_norm: f64, reported_norm: f64, computed_norm: f64) -> f64 {
    let fraction = if reported_norm < total_norm { reported_norm / total_norm } else { 1.0 };
    (total_norm * (1.0 - fraction * fraction).sqrt()).hypot(computed_norm)
}
