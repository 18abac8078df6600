//! Decides whether pursuit could have produced a code, under any admissible rounding.
//!
//! Pursuit is exact for a Gram matrix that is perturbed by the rounding error e of one inner
//! product. At a [`TraceStep`], this changes a correlation by at most
//! e·`term_magnitude`·√`error_amplification`, and a squared distance by at most
//! e·`error_amplification`. Every comparison applies both bounds in favor of the code.

use std::iter;

use super::VerificationError;
use super::trace::{
    CandidateScores, MIN_SQUARED_DISTANCE, PursuitTrace, SelectedAtomMetrics, TraceStep,
};
use crate::linalg::simd::vectorized;
use crate::linalg::{
    MatrixRef, PackedMatrix, Precision, Real, compute_dot_product, compute_norm, compute_unit_scale,
};
use crate::pursuit::{
    Code, PursuitAlgorithm, PursuitConfig, PursuitLimits, SignalThresholds, compute_rounding_bound,
    get_dependence_threshold, get_kkt_tolerance, get_tie_tolerance, get_zero_threshold,
    is_lasso_optimal,
};
use crate::{Cancellation, Result};

/// Verifies codes against a dictionary and a [`PursuitConfig`].
pub struct CodeVerifier<'a, T> {
    atoms: MatrixRef<'a, T>,
    packed_atoms: PackedMatrix<T>,
    config: PursuitConfig,
}

impl<'a, T: Real> CodeVerifier<'a, T> {
    /// Creates a verifier for `atoms`, which must have unit norm.
    #[inline(never)]
    pub fn new(atoms: MatrixRef<'a, T>, config: PursuitConfig) -> Self {
        Self { atoms, packed_atoms: PackedMatrix::new(atoms), config }
    }

    /// Verifies the coefficients, each atom selection and the stopping criterion of `code`, or the
    /// KKT conditions for Lasso. The outer result reports cancellation, and the inner result
    /// reports whether `code` is valid.
    ///
    /// # Panics
    /// If `signal` and the atoms differ in length, or an atom index in `code` is out of bounds.
    #[inline(never)]
    pub fn verify_code(
        &self,
        signal: &[T],
        code: Code<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<Result<(), VerificationError>> {
        let verifier = SignalVerifier::new(self, signal);
        if code.support.len() > verifier.max_support_size {
            return Ok(Err(VerificationError::TooManyAtoms));
        }
        let mut sorted = code.support.to_vec();
        sorted.sort_unstable();
        if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
            return Ok(Err(VerificationError::RepeatedAtom));
        }
        if let Some(alpha) = self.config.alpha() {
            cancellation.check_cancelled()?;
            return Ok(verifier.check_lasso_optimality(code, alpha));
        }
        if let Err(error) = verifier.check_coefficients(code) {
            return Ok(Err(error));
        }
        Ok(verifier.build_trace(code, cancellation)?.visit_steps(|step, selected, candidates| {
            match selected {
                Some(_) if verifier.is_stop_required(step) => Err(VerificationError::StoppedLate),
                Some(selected) if verifier.has_better_candidate(step, selected, candidates) => {
                    Err(VerificationError::SuboptimalAtom)
                }
                None if code.support.len() < verifier.max_support_size
                    && verifier.is_next_atom_required(step, candidates) =>
                {
                    Err(VerificationError::StoppedEarly)
                }
                _ => Ok(()),
            }
        }))
    }

    /// Returns an upper bound on the difference in residual norm between the valid `code` and any
    /// other valid code of `signal`. Returns infinity if rounding could change the support.
    ///
    /// # Panics
    /// If `signal` and the atoms differ in length, or an atom index in `code` is out of bounds.
    #[inline(never)]
    pub fn compute_norm_tolerance(
        &self,
        signal: &[T],
        code: Code<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<f64> {
        let verifier = SignalVerifier::new(self, signal);
        if self.config.alpha().is_some() {
            // The objective is strongly convex in r, so its tolerance bounds the squared norm
            // difference.
            let relative_tolerance = (32.0 * get_kkt_tolerance(T::PRECISION)).sqrt();
            return Ok((relative_tolerance * verifier.compute_residual(code).1
                + verifier.underflow_bound)
                / verifier.scale);
        }
        let mut tolerance = 0.0;
        let trace = verifier.build_trace(code, cancellation)?;
        let result = trace.visit_steps(|step, selected, candidates| {
            tolerance = 4.0 * verifier.compute_error_bounds(step).correlation_error
                + verifier.underflow_bound;
            let is_determined = match selected {
                Some(selected) => {
                    !verifier.is_stop_allowed(step)
                        && verifier.is_selection_unambiguous(step, selected, candidates)
                }
                None => {
                    code.support.len() == verifier.max_support_size
                        || verifier.is_stop_required(step)
                }
            };
            is_determined.ok_or(())
        });
        Ok(if result.is_ok() { tolerance / verifier.scale } else { f64::INFINITY })
    }
}

/// One signal, scaled by a power of two, and the solver's thresholds in the same units.
struct SignalVerifier<'a, T> {
    verifier: &'a CodeVerifier<'a, T>,
    signal: Vec<f64>,
    scale: f64,
    norm: f64,
    max_support_size: usize,
    thresholds: SignalThresholds,
    rounding_bound: f64,
    /// The maximum error from underflow of the stored coefficients.
    underflow_bound: f64,
}

/// The maximum errors of the solver's correlations and squared distances at one step.
#[derive(Clone, Copy)]
struct ErrorBounds {
    correlation_error: f64,
    distance_error: f64,
}

impl<'a, T: Real> SignalVerifier<'a, T> {
    fn new(verifier: &'a CodeVerifier<'a, T>, signal: &[T]) -> Self {
        let atom_count = verifier.atoms.row_count();
        let length = verifier.atoms.column_count();
        assert_eq!(signal.len(), length, "the signal and the atoms differ in length");
        let scale = compute_unit_scale(compute_norm(signal));
        let signal: Vec<f64> = signal.iter().map(|value| value.to_f64() * scale).collect();
        let norm = compute_norm(&signal);
        let precision = T::PRECISION;
        let threshold = get_zero_threshold(precision);
        let limits = PursuitLimits::new(verifier.config, atom_count, length, precision, threshold);
        let min_subnormal = match precision {
            Precision::F32 => f32::from_bits(1).into(),
            Precision::F64 => f64::from_bits(1),
        };
        Self {
            verifier,
            signal,
            scale,
            norm,
            max_support_size: limits.max_support_size,
            thresholds: limits.compute_thresholds(norm, scale, precision),
            rounding_bound: compute_rounding_bound(precision, length),
            underflow_bound: min_subnormal
                * scale
                * ((limits.max_support_size + 1) * length) as f64,
        }
    }

    fn build_trace(
        &self,
        code: Code<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<PursuitTrace<T>> {
        let CodeVerifier { atoms, packed_atoms: packed, .. } = self.verifier;
        PursuitTrace::new(
            *atoms,
            packed,
            &self.signal,
            code.support,
            self.max_support_size,
            cancellation,
        )
    }

    /// Returns the residual of `code` in f64, and ‖y‖ + ‖x‖₁, which is the scale of its rounding
    /// error.
    fn compute_residual(&self, code: Code<T>) -> (Vec<f64>, f64) {
        let mut residual = self.signal.clone();
        let mut magnitude = self.norm;
        vectorized!(_ => for (atom, coefficient) in code.iter_entries() {
            let coefficient = coefficient.to_f64() * self.scale;
            iter::zip(&mut residual, self.verifier.atoms.row(atom.into()))
                .for_each(|(residual, value)| *residual -= coefficient * value.to_f64());
            magnitude += coefficient.abs();
        });
        (residual, magnitude)
    }

    /// Checks the normal equations Dr = 0, which a Cholesky solution satisfies even on an
    /// ill-conditioned support.
    fn check_coefficients(&self, code: Code<T>) -> Result<(), VerificationError> {
        let (residual, magnitude) = self.compute_residual(code);
        let residual = cast_from_f64::<T>(&residual);
        let tolerance = self.rounding_bound * magnitude + self.underflow_bound;
        let mut atoms = code.support.iter().map(|&atom| self.verifier.atoms.row(atom.into()));
        let is_orthogonal =
            atoms.all(|atom| compute_dot_product(atom, &residual).to_f64().abs() <= tolerance);
        (is_orthogonal && magnitude.is_finite()).ok_or(VerificationError::WrongCoefficients)
    }

    fn check_lasso_optimality(&self, code: Code<T>, alpha: f64) -> Result<(), VerificationError> {
        let CodeVerifier { atoms, packed_atoms: packed, .. } = self.verifier;
        let atom_count = atoms.row_count();
        let mut correlations = vec![T::ZERO; atom_count];
        let residual = cast_from_f64(&self.compute_residual(code).0);
        packed.multiply_rows(&[&residual], 0..atom_count, &mut correlations, atom_count);
        let scaled: Vec<T> =
            code.coefficients.iter().map(|x| T::from_f64(x.to_f64() * self.scale)).collect();
        let code = Code { coefficients: &scaled, ..code };
        // The KKT tolerance is proportional to `norm`, so this term adds `underflow_bound` to the
        // tolerance.
        let norm = self.norm + self.underflow_bound / get_zero_threshold(T::PRECISION);
        let is_optimal = is_lasso_optimal(&correlations, code, alpha * self.scale, norm);
        is_optimal.ok_or(VerificationError::NotOptimal)
    }

    fn compute_error_bounds(&self, step: TraceStep) -> ErrorBounds {
        let distance_error = self.rounding_bound * step.error_amplification;
        // These are first-order bounds, which are invalid once the errors approach the distances.
        let correlation_error = match distance_error {
            ..0.25 => self.rounding_bound * step.term_magnitude * step.error_amplification.sqrt(),
            _ => f64::INFINITY,
        };
        ErrorBounds { correlation_error, distance_error }
    }

    /// Returns whether the algorithm is ORMP, which divides each score by the atom's distance from
    /// the span of the support.
    fn is_ormp(&self) -> bool {
        self.verifier.config.algorithm() == PursuitAlgorithm::Ormp
    }

    /// Returns whether any score in `candidates` exceeds the score of `selected` by more than the
    /// tie tolerance.
    fn has_better_candidate(
        &self,
        step: TraceStep,
        selected: SelectedAtomMetrics,
        candidates: &CandidateScores<T>,
    ) -> bool {
        let errors = self.compute_error_bounds(step);
        let min_distance = get_dependence_threshold(T::PRECISION);
        let upper_bound = selected.correlation.abs() + errors.correlation_error;
        if !self.is_ormp() {
            let threshold = upper_bound + self.thresholds.tie_tolerance + errors.correlation_error;
            return candidates.count_matches(|correlation, _| correlation > threshold) > 0;
        }
        // A signal on which the f32 solver stalls is encoded again in f64, which accepts much
        // smaller distances.
        let accepted_distance = if selected.squared_distance < MIN_SQUARED_DISTANCE {
            min_distance
        } else {
            min_distance.min(selected.squared_distance)
        };
        let distance =
            (selected.squared_distance - errors.distance_error).max(accepted_distance / 2.0);
        let threshold = (upper_bound / distance.sqrt() + self.thresholds.tie_tolerance).powi(2);
        let zero_threshold = self.thresholds.zero_threshold;
        let is_better = |correlation: f64, distance: f64| {
            let lower_bound = correlation - errors.correlation_error;
            (lower_bound > zero_threshold)
                & (distance - errors.distance_error > min_distance)
                & (lower_bound * lower_bound > threshold * (distance + errors.distance_error))
        };
        candidates.count_matches(is_better) > 0
    }

    /// Returns whether every valid pursuit selects the atom `selected` at `step`.
    fn is_selection_unambiguous(
        &self,
        step: TraceStep,
        selected: SelectedAtomMetrics,
        candidates: &CandidateScores<T>,
    ) -> bool {
        let errors = self.compute_error_bounds(step);
        let min_distance = get_dependence_threshold(T::PRECISION);
        let lower_bound = selected.correlation.abs() - errors.correlation_error;
        let divisor = |distance: f64| if self.is_ormp() { distance.max(min_distance) } else { 1.0 };
        let threshold = lower_bound
            / divisor(selected.squared_distance + errors.distance_error).sqrt()
            - self.thresholds.tie_tolerance;
        let is_competitive = |correlation: f64, distance: f64| {
            (correlation + errors.correlation_error).powi(2)
                >= threshold * threshold * divisor(distance - errors.distance_error)
        };
        lower_bound > self.thresholds.zero_threshold
            && threshold > 0.0
            && selected.squared_distance - errors.distance_error > min_distance
            && candidates.count_matches(is_competitive) == 1
    }

    /// Returns whether the solver must have stopped at `step`. The solver computes the exact
    /// residual only when its running estimate of ‖r‖², which accumulates rounding error,
    /// approaches `target_norm`².
    fn is_stop_required(&self, step: TraceStep) -> bool {
        let residual_norm = step.residual_norm + self.compute_error_bounds(step).correlation_error;
        let drift = self.rounding_bound * step.term_magnitude * step.term_magnitude;
        (residual_norm * residual_norm + drift).sqrt() < self.thresholds.target_norm
            || self.norm == 0.0
    }

    fn is_stop_allowed(&self, step: TraceStep) -> bool {
        let max_norm = match self.verifier.config.rms() {
            Some(_) => self.thresholds.target_norm,
            None => 16.0 * self.thresholds.zero_threshold,
        };
        step.residual_norm <= max_norm + self.rounding_bound * step.term_magnitude
    }

    /// Returns whether the solver must have added an atom after `step`. Before reaching a bound,
    /// the solver stops only in f64, when no atom reduces the residual or the highest-scoring atom
    /// is within the dependence threshold. The correlation of a dependent atom is at most
    /// √threshold·‖r‖.
    fn is_next_atom_required(&self, step: TraceStep, candidates: &CandidateScores<T>) -> bool {
        let precision = Precision::F64;
        let amplification = step.error_amplification.sqrt();
        let threshold = self.thresholds.zero_threshold
            + get_tie_tolerance(precision) * self.norm
            + 2.0 * get_dependence_threshold(precision).sqrt() * step.residual_norm
            + self.rounding_bound * (step.term_magnitude + amplification * step.residual_norm)
            + compute_rounding_bound(precision, self.signal.len())
                * step.term_magnitude
                * amplification;
        // Only ORMP skips an atom because of its small distance.
        let min_distance = if self.is_ormp() {
            self.rounding_bound + get_dependence_threshold(precision)
        } else {
            -1.0
        };
        !self.is_stop_allowed(step)
            && candidates.count_matches(|correlation, distance| {
                (correlation > threshold) & (distance > min_distance)
            }) > 0
    }
}

fn cast_from_f64<T: Real>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&value| T::from_f64(value)).collect()
}
