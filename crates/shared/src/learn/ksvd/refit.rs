//! Worker-side K-SVD: computes the sums over the residual blocks for each atom update.

use serde::{Deserialize, Serialize};

use super::residual_block::{ResidualBlock, compute_row_stride};
use super::scatter::ScatterAccumulator;
use crate::learn::distributed::partial_sums::{PartialSums, add_vector};
use crate::linalg::{AlignedBuffer, MatrixRef, Real};

/// A request for one weighted sum of the rows of E, the residual matrix of the signals that use
/// `atom_index`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RefitRequest {
    /// The previous atom's update, sent with this request to save one round trip. It is `None` for
    /// the first refitted atom and after an atom's first step.
    previous_update: Option<UpdatedAtom>,
    atom_index: usize,
    old_atom: Vec<f64>,
    /// The vector v of [`RefitStep::ScatterProduct`].
    operand: Vec<f64>,
    /// A power of two that scales this atom's coefficients to about 1, independently of the others.
    scale: f64,
    step: RefitStep,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum RefitStep {
    /// Computes xᵀE, and EᵀE if `with_scatter_matrix`. It must be the first step for each atom.
    WeightedSum { jitter: f64, with_scatter_matrix: bool },
    /// Computes EᵀEv, which is the sum of E's rows with the weights Ev.
    ScatterProduct,
}

/// The result of refitting one atom.
#[derive(Clone, Serialize, Deserialize)]
pub struct UpdatedAtom {
    pub(super) atom_index: usize,
    pub(super) values: Vec<f64>,
}

impl RefitRequest {
    /// Creates a request for `atom_index`. Call [`Self::set_step`] before sending the request.
    pub(super) fn new(
        previous_update: Option<UpdatedAtom>,
        atom_index: usize,
        old_atom: Vec<f64>,
        scale: f64,
    ) -> Self {
        let step = RefitStep::ScatterProduct;
        Self { previous_update, atom_index, old_atom, operand: Vec::new(), scale, step }
    }

    /// Sets `step` and `operand`. Clears `previous_update` if `step` is
    /// [`RefitStep::ScatterProduct`].
    pub(super) fn set_step(&mut self, step: RefitStep, operand: &[f64]) {
        self.previous_update.take_if(|_| step == RefitStep::ScatterProduct);
        operand.clone_into(&mut self.operand);
        self.step = step;
    }

    pub(crate) fn write_buffers<T: Real>(&self, buffers: &mut RefitBuffers<T>) {
        copy_to_padded_row(&self.old_atom, &mut buffers.old_atom);
        copy_to_padded_row(&self.operand, &mut buffers.operand);
        buffers.store_updated_atom(self.previous_update.as_ref());
    }

    /// Returns the number of values that this request reads from `blocks`, counted once per pass.
    pub(crate) fn estimate_read_count<T: Real>(&self, blocks: &[ResidualBlock<T>]) -> usize {
        let row_count: usize =
            blocks.iter().map(|block| block.usage_index.get_entries(self.atom_index).len()).sum();
        let pass_count = if self.needs_scatter_matrix() { 1 + self.old_atom.len() / 16 } else { 1 };
        pass_count * row_count * self.old_atom.len()
    }

    fn needs_scatter_matrix(&self) -> bool {
        matches!(self.step, RefitStep::WeightedSum { with_scatter_matrix: true, .. })
    }

    /// Returns the sums over the `blocks` of one part, added in order.
    pub(crate) fn compute_partial_sums<T: Real>(
        &self,
        buffers: &RefitBuffers<T>,
        blocks: &mut [ResidualBlock<T>],
    ) -> PartialSums {
        let Self { atom_index, scale, .. } = *self;
        let length = self.old_atom.len();
        let mut scatter = self.needs_scatter_matrix().then(|| ScatterAccumulator::<T>::new(length));
        let block_sums = blocks.iter_mut().map(|block| -> Vec<f64> {
            match self.step {
                RefitStep::WeightedSum { jitter, .. } => block.accumulate_weighted_residuals(
                    atom_index,
                    &buffers.old_atom,
                    buffers.updated_atoms(),
                    scale,
                    jitter,
                ),
                RefitStep::ScatterProduct => {
                    block.apply_scatter_matrix(atom_index, &buffers.operand, T::from_f64(scale))
                }
            }
            if let Some(scatter) = &mut scatter {
                scatter.accumulate_rows(block.iter_residual_rows(atom_index), T::from_f64(scale));
            }
            block.partial_sum[..length].iter().map(|sum| sum.to_f64() * scale).collect()
        });
        let total = block_sums.reduce(|mut total, block_sum| {
            add_vector(&mut total, &block_sum);
            total
        });
        PartialSums {
            weighted_residual: total.unwrap_or_default(),
            scatter_triangle: scatter.map_or_default(ScatterAccumulator::into_lower_triangle),
            ..PartialSums::default()
        }
    }
}

/// The vectors received in this iteration's requests, padded to the stride of the residual rows.
#[derive(Default)]
pub struct RefitBuffers<T> {
    /// [`RefitRequest::old_atom`] of the latest request.
    old_atom: AlignedBuffer<T>,
    /// [`RefitRequest::operand`] of the latest request.
    operand: AlignedBuffer<T>,
    /// The updated atoms, one per row, each written when it is received. The last row is all zeros.
    updated_atoms: AlignedBuffer<T>,
}

impl<T: Real> RefitBuffers<T> {
    pub fn new(atom_count: usize, signal_length: usize) -> Self {
        let stride = compute_row_stride::<T>(signal_length);
        let zeros = |row_count| AlignedBuffer::zeros(row_count * stride);
        Self { old_atom: zeros(1), operand: zeros(1), updated_atoms: zeros(atom_count + 1) }
    }

    pub fn store_updated_atom(&mut self, update: Option<&UpdatedAtom>) {
        if let Some(UpdatedAtom { atom_index, values }) = update {
            copy_to_padded_row(values, &mut self.updated_atoms[atom_index * self.old_atom.len()..]);
        }
    }

    fn updated_atoms(&self) -> MatrixRef<'_, T> {
        MatrixRef::new_unchecked(&self.updated_atoms, self.old_atom.len())
    }
}

/// Sums each atom's usage count and coefficient magnitudes over `blocks`.
pub fn sum_atom_statistics<T: Real>(blocks: &[ResidualBlock<T>], atom_count: usize) -> PartialSums {
    let mut usage_counts = vec![0.0; atom_count];
    let mut coefficient_magnitudes = vec![0.0; atom_count];
    for block in blocks {
        for atom in 0..atom_count {
            let entries = block.usage_index.get_entries(atom);
            usage_counts[atom] += entries.len() as f64;
            coefficient_magnitudes[atom] +=
                entries.iter().map(|entry| entry.coefficient.to_f64().abs()).sum::<f64>();
        }
    }
    PartialSums { usage_counts, coefficient_magnitudes, ..PartialSums::default() }
}

/// Returns the squared error and replacement candidates of `blocks` after all atom updates.
pub fn measure_final_residuals<T: Real>(
    buffers: &RefitBuffers<T>,
    blocks: &mut [ResidualBlock<T>],
    scale: f64,
    atom_count: usize,
) -> PartialSums {
    let mut sums = PartialSums::new(atom_count);
    for block in blocks {
        let first_row = block.first_row;
        let fits = block.compute_fit_norms(buffers.updated_atoms());
        sums.record_fits(first_row, fits, scale, T::PRECISION);
    }
    sums
}

fn copy_to_padded_row<T: Real>(vector: &[f64], padded: &mut [T]) {
    padded.iter_mut().zip(vector).for_each(|(target, &value)| *target = T::from_f64(value));
}
