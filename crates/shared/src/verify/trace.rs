//! Replays a support by Gram-Schmidt in f64, to recover the state of pursuit before each selection.

use std::iter::once;

use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, BLOCK_ROWS, MatrixRef, PackedMatrix, Precision, Real, lanes};
use crate::pursuit::{AtomIndex, get_dependence_threshold};
use crate::{Cancellation, Result};

/// The squared distance from the span of the support below which every precision rejects an atom.
pub const MIN_SQUARED_DISTANCE: f64 = get_dependence_threshold(Precision::F64) / 4.0;

/// The least-squares fit on a prefix of the support.
#[derive(Clone, Copy)]
pub struct TraceStep {
    /// The residual norm ‖r‖.
    pub residual_norm: f64,
    /// The magnitude √(‖y‖² + ‖x‖²) of the terms that cancel in the residual r.
    pub term_magnitude: f64,
    /// The bound 1 + ‖L⁻¹‖² on the amplification of an error in the Gram matrix of the prefix.
    pub error_amplification: f64,
}

/// The squared distance and the correlation of the atom that was selected at one step.
#[derive(Clone, Copy)]
pub struct SelectedAtomMetrics {
    /// The atom's squared distance from the span of the previously selected atoms.
    pub squared_distance: f64,
    /// The inner product of the atom with the residual.
    pub correlation: f64,
}

pub struct PursuitTrace<T> {
    /// The least-squares fit on each prefix of the support. The length is
    /// `selected_atoms.len() + 1`, unless a squared distance below [`MIN_SQUARED_DISTANCE`] ends
    /// the trace.
    pub steps: Vec<TraceStep>,
    pub selected_atoms: Vec<SelectedAtomMetrics>,
    /// The inner products with all atoms: one row for the signal, then one row for each of the
    /// first `max_support_size - 1` orthonormalized selected atoms.
    products: AlignedBuffer<T>,
    atom_count: usize,
}

impl<T: Real> PursuitTrace<T> {
    /// Replays `support`, which has at most `max_support_size` atoms.
    pub fn new(
        atoms: MatrixRef<T>,
        packed: &PackedMatrix<T>,
        signal: &[f64],
        support: &[AtomIndex],
        max_support_size: usize,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        // Each vector is augmented with its coefficients in terms of the atoms. These are −x for
        // the residual, and a row of L⁻¹ for each orthonormal vector.
        let length = signal.len();
        let stride =
            (length + support.len()).next_multiple_of(AlignedBuffer::<f64>::VALUES_PER_LINE);
        let mut vectors = AlignedBuffer::zeros((support.len() + 1) * stride);
        let (residual, basis) = vectors.split_at_mut(stride);
        residual[..length].copy_from_slice(signal);
        let mut cast_vectors = Vec::with_capacity((support.len() + 1) * length);
        cast_vectors.extend(signal.iter().map(|&value| T::from_f64(value)));
        let mut steps = Vec::with_capacity(support.len() + 1);
        let mut selected_atoms = Vec::with_capacity(support.len());
        let mut poller = CancellationPoller::new(cancellation);

        vectorized!(simd => {
            let energy = lanes::compute_dot_product(simd, signal, signal);
            let mut amplification = 1.0;
            for step in 0..=support.len() {
                let (samples, coefficients) = residual.split_at(length);
                steps.push(TraceStep {
                    residual_norm: lanes::compute_dot_product(simd, samples, samples).sqrt(),
                    term_magnitude: (energy + lanes::compute_dot_product(simd, coefficients, coefficients)).sqrt(),
                    error_amplification: amplification,
                });
                let Some(&atom) = support.get(step) else { break };
                poller.record_operations(2 * step * stride)?;
                let (previous, remaining) = basis.split_at_mut(step * stride);
                let vector = &mut remaining[..stride];
                let atom = atoms.row(atom.into());
                vector.iter_mut().zip(atom).for_each(|(value, x)| *value = x.to_f64());
                vector[length + step] = 1.0;
                for other in previous.chunks_exact(stride) {
                    let projection = lanes::compute_dot_product(simd, &other[..length], vector);
                    lanes::add_weighted_rows(simd, None, once((-projection, other)), vector);
                }
                let distance = lanes::compute_dot_product(simd, &vector[..length], vector);
                let correlation = lanes::compute_dot_product(simd, samples, vector);
                selected_atoms.push(SelectedAtomMetrics { squared_distance: distance, correlation });
                if distance < MIN_SQUARED_DISTANCE {
                    break;
                }
                let inverse = distance.sqrt().recip();
                vector.iter_mut().for_each(|value| *value *= inverse);
                amplification += lanes::compute_dot_product(simd, &vector[length..], &vector[length..]);
                let term = once((-correlation * inverse, &*vector));
                lanes::add_weighted_rows(simd, None, term, residual);
                cast_vectors.extend(vector[..length].iter().map(|&value| T::from_f64(value)));
            }
            Ok(())
        })?;

        let rows: Vec<&[T]> =
            cast_vectors.chunks_exact(length).take(max_support_size.max(1)).collect();
        let mut products = AlignedBuffer::zeros(rows.len() * atoms.row_count());
        for (block, output) in
            rows.chunks(BLOCK_ROWS).zip(products.chunks_mut(BLOCK_ROWS * atoms.row_count()))
        {
            poller.record_operations(block.len() * atoms.values().len())?;
            packed.multiply_rows(block, 0..atoms.row_count(), output, atoms.row_count());
        }
        Ok(Self { steps, selected_atoms, products, atom_count: atoms.row_count() })
    }

    /// Calls `visit` with each step, the atom selected at that step (`None` after the last atom),
    /// and the candidates' scores. For a code of `max_support_size` atoms, the scores at the last
    /// step are unspecified.
    pub fn visit_steps<E, F>(&self, mut visit: F) -> Result<(), E>
    where
        F: FnMut(TraceStep, Option<SelectedAtomMetrics>, &CandidateScores<T>) -> Result<(), E>,
    {
        let (correlations, rows) = self.products.split_at(self.atom_count);
        let correlations = correlations.to_vec();
        let mut rows = rows.chunks_exact(self.atom_count);
        let mut candidates =
            CandidateScores { squared_distances: vec![T::ONE; correlations.len()], correlations };
        for (index, &step) in self.steps.iter().enumerate() {
            if index > 0
                && let Some(products) = rows.next()
            {
                candidates.project_out_atom(self.selected_atoms[index - 1], products);
            }
            visit(step, self.selected_atoms.get(index).copied(), &candidates)?;
        }
        Ok(())
    }
}

/// Each atom's correlation with the residual, and its squared distance from the support's span.
pub struct CandidateScores<T> {
    correlations: Vec<T>,
    squared_distances: Vec<T>,
}

impl<T: Real> CandidateScores<T> {
    fn project_out_atom(&mut self, selected: SelectedAtomMetrics, products: &[T]) {
        let projection = T::from_f64(selected.correlation / selected.squared_distance.sqrt());
        let atoms = self.correlations.iter_mut().zip(&mut self.squared_distances).zip(products);
        vectorized!(_ => for ((correlation, distance), &product) in atoms {
            *correlation -= projection * product;
            *distance -= product * product;
        });
    }

    /// Counts the atoms whose |correlation| and squared distance satisfy `predicate`.
    pub fn count_matches(&self, predicate: impl Fn(f64, f64) -> bool) -> usize {
        let atoms = self.correlations.iter().zip(&self.squared_distances);
        vectorized!(_ => {
            // `predicate` and `count` must be local to this block, or they stay in memory and the
            // loop is not vectorized.
            let predicate = predicate;
            let mut count = 0;
            for (correlation, distance) in atoms {
                count += usize::from(predicate(correlation.to_f64().abs(), distance.to_f64()));
            }
            count
        })
    }
}
