//! Greedy pursuit of one signal: atom selection, stopping criteria and coefficients.
//!
//! The weights of each sweep are a row of L in LΔLᵀ, the Gram matrix of the support, and the
//! projections z solve LΔz = Dy. The least-squares coefficients therefore solve Lᵀx = z.

use fearless_simd::Simd;

use super::sweep::{CorrelationSweep, SweepUpdate};
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, MatrixRef, Real, compute_dot_product, lanes};
use crate::pursuit::synthesis::compute_residual;
use crate::pursuit::tolerance::{PursuitLimits, SignalThresholds};
use crate::pursuit::{AtomIndex, Code, get_dependence_threshold};

#[derive(Clone, Copy, PartialEq)]
pub enum PursuitSearchStatus {
    Running,
    /// A configured bound is reached, or the residual is only rounding error.
    Finished,
    /// The residual is not negligible, but in this precision no atom reduces it measurably.
    Stalled,
}

/// The read-only inputs that all searches share.
#[derive(Clone, Copy)]
pub struct SearchContext<'a, T> {
    pub atoms: MatrixRef<'a, T>,
    /// The squared norm of each atom, zero-padded to the length of a row of correlations.
    pub squared_norms: &'a [T],
    pub limits: &'a PursuitLimits,
}

/// The OMP or ORMP search state of one signal. Its buffers are reused across signals.
pub struct GreedySearch<'a, T> {
    pub status: PursuitSearchStatus,
    sweep: CorrelationSweep<'a, T>,
    /// The index of the highest-scoring atom of the last sweep.
    candidate_index: usize,
    thresholds: SignalThresholds,
    signal_norm: f64,
    /// The squared residual norm ‖r‖², updated by subtracting each gain. Catastrophic cancellation
    /// makes this estimate inexact, so it is used only to decide when to compute the exact
    /// residual.
    residual_energy: f64,
    /// The `residual_energy` at or below which `target_norm` may have been reached.
    energy_threshold: f64,
    support_size: usize,
    support: Vec<AtomIndex>,
    /// The strictly lower triangle of −L, packed by rows.
    factor: &'a mut [T],
    projections: &'a mut [T],
    coefficients: &'a mut [T],
    /// The reciprocals of −Δ, where Δ is the diagonal factor of LΔLᵀ.
    inverse_pivots: &'a mut [T],
    residual: &'a mut [T],
}

impl<'a, T: Real> GreedySearch<'a, T> {
    /// Returns the length of each buffer, rounded up to whole cache lines.
    fn compute_buffer_lengths(context: SearchContext<T>) -> [usize; 6] {
        let max_support_size = context.limits.max_support_size;
        let (tile_count, stride) =
            CorrelationSweep::<T>::compute_shape(context.atoms.row_count(), max_support_size);
        [
            tile_count * stride,
            count_subdiagonal_entries(max_support_size),
            max_support_size,
            max_support_size,
            max_support_size,
            context.atoms.column_count(),
        ]
        .map(|length| length.next_multiple_of(AlignedBuffer::<T>::VALUES_PER_LINE))
    }

    /// Returns the length of the `workspace` that [`Self::new`] requires.
    pub fn compute_workspace_length(context: SearchContext<T>) -> usize {
        Self::compute_buffer_lengths(context).iter().sum()
    }

    pub fn new(context: SearchContext<T>, mut workspace: &'a mut [T]) -> Self {
        let max_support_size = context.limits.max_support_size;
        let [rows, factor, projections, coefficients, inverses, residual] =
            Self::compute_buffer_lengths(context).map(|length| {
                workspace.split_off_mut(..length).expect("the workspace is long enough")
            });
        let shape =
            CorrelationSweep::<T>::compute_shape(context.atoms.row_count(), max_support_size);
        Self {
            status: PursuitSearchStatus::Finished,
            sweep: CorrelationSweep::new(rows, shape),
            candidate_index: 0,
            thresholds: SignalThresholds::default(),
            signal_norm: 0.0,
            residual_energy: 0.0,
            energy_threshold: 0.0,
            support_size: 0,
            support: vec![0; max_support_size],
            factor,
            projections,
            coefficients,
            inverse_pivots: inverses,
            residual: &mut residual[..context.atoms.column_count()],
        }
    }

    /// Returns the sparse code, which is valid once `status` is no longer `Running`.
    #[inline(always)]
    pub fn code(&self) -> Code<'_, T> {
        Code {
            support: &self.support[..self.support_size],
            coefficients: &self.coefficients[..self.support_size],
        }
    }

    #[inline(always)]
    pub fn candidate_index(&self) -> usize {
        self.candidate_index
    }

    #[inline(always)]
    pub fn start_search<S: Simd, const RECURSIVE: bool>(
        &mut self,
        simd: S,
        context: &SearchContext<T>,
        norm: f64,
        thresholds: SignalThresholds,
        correlations: &[T],
    ) {
        self.status = PursuitSearchStatus::Running;
        self.support_size = 0;
        self.signal_norm = norm;
        self.thresholds = thresholds;
        self.set_residual_norm(norm);
        self.sweep.zero_threshold = T::from_f64(thresholds.zero_threshold);
        self.sweep.tie_tolerance = T::from_f64(thresholds.tie_tolerance);
        self.sweep.initialize_scores::<S, RECURSIVE>(simd, correlations, context.squared_norms);
    }

    /// Stores the index of the highest-scoring atom in `candidate_index`.
    #[inline(always)]
    pub fn select_candidate<S: Simd, const RECURSIVE: bool>(&mut self, simd: S) {
        self.candidate_index = if RECURSIVE && self.support_size > 0 {
            self.sweep.find_best_atom::<S, true>(simd)
        } else {
            self.sweep.find_best_atom::<S, false>(simd)
        };
    }

    /// Adds the candidate to the support unless it is negligible, linearly dependent or below
    /// `min_gain`. Finishes the search if the candidate is rejected or a bound is reached.
    #[inline(always)]
    pub fn try_add_candidate<S: Simd>(
        &mut self,
        simd: S,
        context: &SearchContext<T>,
        signal: &[T],
    ) {
        if !self.sweep.has_candidate() {
            return self.finish_without_candidate(context, signal);
        }
        let support_size = self.support_size;
        let atom = self.candidate_index;
        let (correlation, products) = self.sweep.read_column(simd, atom, support_size);
        let mut distance = context.squared_norms[atom];
        let weights = &mut self.factor[count_subdiagonal_entries(support_size)..][..support_size];
        for ((weight, &inverse), product) in
            weights.iter_mut().zip(&self.inverse_pivots[..support_size]).zip(products)
        {
            *weight = product * inverse;
            distance += *weight * product;
        }
        // The threshold is halved, so that rounding cannot reject an atom that ORMP's ranking
        // accepted.
        if distance < T::from_f64(get_dependence_threshold(T::PRECISION) / 2.0) {
            return self.finish_without_candidate(context, signal);
        }
        let inverse = -T::ONE / distance;
        let projection = -correlation * inverse;
        if (projection * correlation).to_f64() < self.thresholds.min_gain {
            return self.finish_search(context, signal);
        }
        self.support[support_size] = atom as AtomIndex;
        self.inverse_pivots[support_size] = inverse;
        self.projections[support_size] = projection;
        self.residual_energy -= (projection * correlation).to_f64();
        self.support_size += 1;

        if self.support_size == self.support.len() {
            self.finish_search(context, signal);
        } else if self.residual_energy <= self.energy_threshold
            && self.is_residual_target_met(context, signal)
        {
            self.status = PursuitSearchStatus::Finished;
        }
    }

    /// Updates all scores for the next selection, given the `gram_row` of the latest atom.
    #[inline(always)]
    pub fn update_scores<S: Simd, const RECURSIVE: bool>(&mut self, simd: S, gram_row: &[T]) {
        let latest = self.support_size - 1;
        let update = SweepUpdate {
            gram_row,
            weights: &self.factor[count_subdiagonal_entries(latest)..][..latest],
            inverse_pivot: self.inverse_pivots[latest],
            projection: self.projections[latest],
        };
        self.sweep.update_scores::<S, RECURSIVE>(simd, update);
    }

    /// Finishes a search that has reached `max_support_size` or `min_gain`.
    #[inline(always)]
    fn finish_search(&mut self, context: &SearchContext<T>, signal: &[T]) {
        // At `signal.len()` atoms, the residual is only rounding error, which must satisfy `rms`.
        if context.limits.config.rms().is_some() && self.support_size == signal.len() {
            return self.finish_without_candidate(context, signal);
        }
        self.solve_coefficients();
        self.status = PursuitSearchStatus::Finished;
    }

    /// Finishes a search that has no candidate atom. Sets `status` to `Stalled` if the residual
    /// exceeds the `rms` bound, or if `rms` is `None` and the residual is not negligible.
    #[inline(never)]
    fn finish_without_candidate(&mut self, context: &SearchContext<T>, signal: &[T]) {
        let is_done = if context.limits.config.rms().is_none() {
            let residual_norm = self.compute_residual_norm(context, signal);
            self.thresholds.is_negligible_residual(residual_norm)
        } else {
            self.is_residual_target_met(context, signal) || {
                self.refine_projections(context);
                self.is_residual_target_met(context, signal)
            }
        };
        self.status =
            if is_done { PursuitSearchStatus::Finished } else { PursuitSearchStatus::Stalled };
    }

    /// Runs one step of iterative refinement: projecting the exact residual on the support recovers
    /// the accuracy that an ill-conditioned support loses.
    fn refine_projections(&mut self, context: &SearchContext<T>) {
        let mut products: Vec<T> = Vec::with_capacity(self.support_size);
        for (row, &atom) in self.support[..self.support_size].iter().enumerate() {
            let product = compute_dot_product(context.atoms.row(atom.into()), self.residual)
                + compute_dot_product(&products, &self.factor[count_subdiagonal_entries(row)..]);
            self.projections[row] -= product * self.inverse_pivots[row];
            products.push(product);
        }
    }

    #[inline(never)]
    fn is_residual_target_met(&mut self, context: &SearchContext<T>, signal: &[T]) -> bool {
        let residual_norm = self.compute_residual_norm(context, signal);
        self.set_residual_norm(residual_norm);
        // The rounding error of a reconstruction is proportional to the norm of the coefficients.
        let code_energy: f64 = self.code().coefficients.iter().map(|x| x.to_f64().powi(2)).sum();
        let rounding = context.limits.storage_precision.get_epsilon() * code_energy.sqrt();
        residual_norm + rounding.min(self.thresholds.target_norm / 2.0)
            <= self.thresholds.target_norm
    }

    #[inline(always)]
    fn set_residual_norm(&mut self, residual_norm: f64) {
        let target_norm = self.thresholds.target_norm;
        let drift = 16.0 * T::EPSILON * self.signal_norm * residual_norm;
        self.residual_energy = residual_norm * residual_norm;
        self.energy_threshold =
            if target_norm > 0.0 { target_norm * target_norm + drift } else { f64::NEG_INFINITY };
    }

    /// Solves for `coefficients`, writes y − xD to `residual`, and returns the residual norm.
    fn compute_residual_norm(&mut self, context: &SearchContext<T>, signal: &[T]) -> f64 {
        self.solve_coefficients();
        let support = &self.support[..self.support_size];
        let code = Code { support, coefficients: &self.coefficients[..self.support_size] };
        vectorized!(simd => {
            compute_residual(simd, context.atoms, signal, code, self.residual);
            lanes::compute_norm(simd, self.residual)
        })
    }

    #[inline(always)]
    fn solve_coefficients(&mut self) {
        let support_size = self.support_size;
        let coefficients = &mut self.coefficients[..support_size];
        let factor = &self.factor[..count_subdiagonal_entries(support_size)];
        for (row, &projection) in self.projections[..support_size].iter().enumerate().rev() {
            let mut sum = projection;
            let mut offset = factor.len() + row;
            // The most recently solved coefficient is added last, which shortens the dependency
            // chain.
            for later_row in (row + 1..support_size).rev() {
                offset -= later_row;
                sum += factor[offset] * coefficients[later_row];
            }
            coefficients[row] = sum;
        }
    }
}

/// Returns the number of entries below the diagonal in the first `row_count` rows.
#[inline(always)]
pub fn count_subdiagonal_entries(row_count: usize) -> usize {
    row_count * row_count.wrapping_sub(1) / 2
}
