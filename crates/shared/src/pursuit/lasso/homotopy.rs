//! The homotopy method of Osborne, Presnell and Turlach: LARS with removal of atoms.
//!
//! The penalty starts at the maximum correlation, where the code is empty, and decreases to α. The
//! code is piecewise linear in the penalty: an atom enters the support when its correlation reaches
//! the penalty, and leaves when its coefficient reaches zero. Among simultaneous events, the lowest
//! atom index is processed first, which is Murty's rule against cycling.

use fearless_simd::Simd;

use super::cholesky::CholeskyFactor;
use super::optimality::{compute_kkt_violation, get_kkt_tolerance};
use super::segment::PathSegment;
use crate::Result;
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, Real, lanes};
use crate::pursuit::precomputed::PrecomputedDictionary;
use crate::pursuit::tolerance::SignalThresholds;
use crate::pursuit::{AtomIndex, Code};

/// The maximum number of homotopy steps per support atom. A path usually takes one or two steps per
/// atom, but adversarial atoms can make it exponentially long.
const MAX_STEPS_PER_ATOM: usize = 64;

/// A Lasso solver for one signal at a time. Its buffers are reused across signals.
pub struct HomotopySolver<'a, T> {
    gram: SupportGramRows<'a, T>,
    max_support_size: usize,
    factor: CholeskyFactor<T>,
    support: Vec<AtomIndex>,
    signs: Vec<T>,
    coefficients: Vec<T>,
    direction: Vec<T>,
    /// Each atom's correlation with the residual. The entries of atoms in `support` are kept at
    /// zero, so that no atom enters twice.
    correlations: AlignedBuffer<T>,
    rates: AlignedBuffer<T>,
    zeros: AlignedBuffer<T>,
}

/// The support's rows of the Gram matrix.
struct SupportGramRows<'a, T> {
    dictionary: &'a PrecomputedDictionary<T>,
    full_matrix: Option<&'a [T]>,
    /// The Gram rows in support order, used only if `full_matrix` is `None`.
    computed_rows: Vec<T>,
}

impl<'a, T: Real> HomotopySolver<'a, T> {
    pub fn new(dictionary: &'a PrecomputedDictionary<T>, max_support_size: usize) -> Self {
        let allocate_row = || AlignedBuffer::zeros(dictionary.squared_norms.len());
        Self {
            gram: SupportGramRows {
                dictionary,
                full_matrix: dictionary.gram(),
                computed_rows: Vec::new(),
            },
            max_support_size,
            factor: CholeskyFactor::new(max_support_size),
            support: Vec::new(),
            signs: Vec::new(),
            coefficients: Vec::new(),
            direction: Vec::new(),
            correlations: allocate_row(),
            rates: allocate_row(),
            zeros: allocate_row(),
        }
    }

    pub fn code(&self) -> Code<'_, T> {
        Code { support: &self.support, coefficients: &self.coefficients }
    }

    /// Solves Lasso for one signal. `products` holds the signal's inner products with the atoms.
    /// Returns whether the code is optimal within `thresholds`.
    #[inline(never)]
    pub fn solve_lasso(
        &mut self,
        products: &[T],
        alpha: f64,
        signal_norm: f64,
        thresholds: SignalThresholds,
        poller: &mut CancellationPoller,
    ) -> Result<bool> {
        self.factor.clear();
        self.gram.computed_rows.clear();
        self.support.clear();
        self.signs.clear();
        self.coefficients.clear();
        self.correlations.copy_from_slice(products);
        vectorized!(simd => {
            let penalty = lanes::compute_max_magnitude(simd, products);
            if penalty <= alpha + thresholds.zero_threshold {
                return Ok(true);
            }
            self.follow_path(simd, T::from_f64(penalty), T::from_f64(alpha), thresholds, poller)?;
            self.prune_coefficients(thresholds.tie_tolerance.min(thresholds.zero_threshold));
            let terms = self.gram.iter_weighted_rows(&self.support, &self.coefficients, -T::ONE);
            lanes::add_weighted_rows(simd, Some(products), terms, &mut self.correlations);
            Ok(compute_kkt_violation(simd, &self.correlations, self.code(), alpha, signal_norm)
                <= get_kkt_tolerance(T::PRECISION).max(2.0 * thresholds.zero_threshold / signal_norm))
        })
    }

    #[inline(always)]
    fn follow_path<S: Simd>(
        &mut self,
        simd: S,
        mut penalty: T,
        alpha: T,
        thresholds: SignalThresholds,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let zero_threshold = T::from_f64(thresholds.zero_threshold);
        let tie = T::from_f64(thresholds.tie_tolerance.min(thresholds.zero_threshold));
        let step_cost = self.gram.dictionary.atoms().values().len();
        for _ in 0..MAX_STEPS_PER_ATOM * (self.max_support_size + 1) {
            poller.record_operations(step_cost)?;
            self.factor.solve_direction(simd, &mut self.direction);
            let terms = self.gram.iter_weighted_rows(&self.support, &self.direction, T::ONE);
            lanes::add_weighted_rows(simd, Some(&self.zeros), terms, &mut self.rates);
            self.support.iter().for_each(|&atom| self.rates[usize::from(atom)] = T::ZERO);

            let segment = PathSegment { rates: &self.rates, penalty, alpha, zero_threshold };
            let remaining = penalty - alpha;
            let is_full = self.support.len() == self.max_support_size;
            let max_step = if is_full {
                remaining
            } else {
                segment.compute_max_step(simd, &self.correlations)
            };
            let (step, leaving) = self.find_first_zero_crossing(
                if max_step < remaining { max_step } else { remaining },
                remaining,
                tie,
            );
            for (coefficient, &rate) in self.coefficients.iter_mut().zip(&self.direction) {
                *coefficient += step * rate;
            }
            if step >= remaining {
                return Ok(());
            }
            let entering = segment.apply_step(simd, &mut self.correlations, step, tie);
            penalty -= step;
            let is_first =
                |&atom: &usize| leaving.is_none_or(|index| atom < self.support[index].into());
            if let Some(atom) = entering.filter(|atom| !is_full && is_first(atom)) {
                self.activate_atom(simd, atom, penalty - alpha);
            } else if let Some(index) = leaving {
                self.deactivate_atom(index, penalty);
            }
        }
        Ok(())
    }

    /// Returns the penalty decrease at which a coefficient first reaches zero, and the support
    /// index of that coefficient, or `(max_step, None)` if no coefficient reaches zero within
    /// `max_step`. A coefficient is ignored if it would cross zero by at most `tie_tolerance` over
    /// the `remaining` penalty decrease.
    #[inline(always)]
    fn find_first_zero_crossing(
        &self,
        max_step: T,
        remaining: T,
        tie_tolerance: T,
    ) -> (T, Option<usize>) {
        let entries = self.coefficients.iter().zip(&self.direction).zip(&self.signs).enumerate();
        let crossings = entries.filter_map(|(index, ((&coefficient, &rate), &sign))| {
            let magnitude = coefficient * sign;
            let decay = -rate * sign;
            let magnitude = if magnitude > T::ZERO { magnitude } else { T::ZERO };
            let is_near = magnitude - max_step * decay <= tie_tolerance
                && magnitude - remaining * decay < -tie_tolerance;
            is_near.then(|| (index, magnitude / decay, decay))
        });
        let mut step = max_step;
        let mut has_crossing = false;
        for (_, crossing_step, _) in crossings.clone() {
            step = if crossing_step < step { crossing_step } else { step };
            has_crossing = true;
        }
        if !has_crossing {
            return (step, None);
        }
        let tied = crossings
            .filter(|&(_, crossing_step, decay)| (crossing_step - step) * decay <= tie_tolerance);
        (step, tied.map(|(index, ..)| index).min_by_key(|&index| self.support[index]))
    }

    #[inline(always)]
    fn activate_atom<S: Simd>(&mut self, simd: S, atom: usize, remaining: T) {
        let final_correlation = self.correlations[atom] - remaining * self.rates[atom];
        let sign = if final_correlation < T::ZERO { -T::ONE } else { T::ONE };
        self.gram.push_row(atom);
        let row = self.gram.get_row(self.support.len(), atom);
        let products = self.support.iter().map(|&other| row[usize::from(other)]);
        self.factor.push_atom(simd, products, row[atom], sign);
        self.support.push(atom as AtomIndex);
        self.signs.push(sign);
        self.coefficients.push(T::ZERO);
        self.correlations[atom] = T::ZERO;
    }

    fn deactivate_atom(&mut self, index: usize, penalty: T) {
        self.correlations[usize::from(self.support[index])] = penalty * self.signs[index];
        self.factor.remove_atom(index);
        self.signs.remove(index);
        self.remove_support_entry(index);
    }

    /// Removes the coefficients of magnitude at most `threshold`, which are rounding errors from
    /// ties.
    fn prune_coefficients(&mut self, threshold: f64) {
        for index in (0..self.support.len()).rev() {
            if (self.coefficients[index] * self.signs[index]).to_f64() <= threshold {
                self.remove_support_entry(index);
            }
        }
    }

    fn remove_support_entry(&mut self, index: usize) {
        self.gram.remove_row(index);
        self.support.remove(index);
        self.coefficients.remove(index);
    }
}

impl<T: Real> SupportGramRows<'_, T> {
    #[inline(always)]
    fn get_row(&self, index: usize, atom: usize) -> &[T] {
        match self.full_matrix {
            Some(matrix) => &matrix[atom * self.dictionary.get_gram_stride()..],
            None => &self.computed_rows[index * self.dictionary.squared_norms.len()..],
        }
    }

    /// Yields `(scale * weights[i], Gram row of support[i])` for each index i of `support`.
    #[inline(always)]
    fn iter_weighted_rows<'s>(
        &'s self,
        support: &'s [AtomIndex],
        weights: &'s [T],
        scale: T,
    ) -> impl Iterator<Item = (T, &'s [T])> + Clone {
        let weighted = support.iter().zip(weights).enumerate();
        weighted.map(move |(index, (&atom, &weight))| {
            (scale * weight, self.get_row(index, atom.into()))
        })
    }

    #[inline(always)]
    fn push_row(&mut self, atom: usize) {
        if self.full_matrix.is_none() {
            let atoms = self.dictionary.atoms();
            let row_length = self.dictionary.squared_norms.len();
            let start = self.computed_rows.len();
            self.computed_rows.resize(start + row_length, T::ZERO);
            let row = &mut self.computed_rows[start..];
            self.dictionary.packed_atoms.multiply_rows(
                &[atoms.row(atom)],
                0..atoms.row_count(),
                row,
                row_length,
            );
        }
    }

    fn remove_row(&mut self, index: usize) {
        if self.full_matrix.is_none() {
            let row_length = self.dictionary.squared_norms.len();
            self.computed_rows.drain(index * row_length..(index + 1) * row_length);
        }
    }
}
