//! Coordinator-side K-SVD: updates the atoms one at a time from sums over all signals.

use super::refit::{RefitRequest, RefitStep, UpdatedAtom};
use super::scatter::{MAX_SCATTER_LENGTH, build_symmetric_operator};
use crate::Result;
use crate::learn::distributed::executor::ReductionRunner;
use crate::learn::distributed::messages::{ReductionRequest, serialize_atoms};
use crate::learn::distributed::partial_sums::PartialSums;
use crate::learn::pass::DictionaryUpdate;
use crate::linalg::{
    MatrixRef, Precision, Real, compute_dot_product, compute_leading_eigenvector,
    compute_unit_scale, normalize_vector,
};
use crate::pursuit::get_tie_tolerance;

/// The relative perturbation of the weights x in the Lanczos start vector xᵀE. On symmetric data,
/// xᵀE can be a non-leading eigenvector, which the iteration never leaves. Perturbed weights give
/// it a component along every eigenvector, and keep it equivariant under rotations of E.
const JITTER: f64 = 0.25;
/// The minimum ratio of rows to columns of the residual matrix E for which EᵀE is computed. For
/// smaller ratios, iterating directly on E is faster.
const MIN_SCATTER_ASPECT_RATIO: f64 = 2.0;

/// Runs one K-SVD iteration from the unit-norm `atoms`. `is_exact` selects exact instead of
/// approximate K-SVD.
pub fn update_dictionary<T: Real>(
    reducer: &mut ReductionRunner<T>,
    atoms: MatrixRef<T>,
    is_exact: bool,
) -> Result<DictionaryUpdate<T>> {
    let signal_length = atoms.column_count();
    let mut update = DictionaryUpdate::new(atoms);
    let PartialSums { usage_counts, coefficient_magnitudes, .. } =
        reducer.run_reduction(&ReductionRequest::Load { atoms: serialize_atoms(atoms) })?;
    let mut updated_atom = None;
    for (atom_index, atom) in update.atoms.iter_rows_mut().enumerate() {
        update.is_used[atom_index] = usage_counts[atom_index] > 0.0;
        if !update.is_used[atom_index] {
            continue;
        }
        // The scale for subnormal signals would overflow f32.
        let min_magnitude = if T::PRECISION == Precision::F32 { 1e-37 } else { 0.0 };
        let scale = compute_unit_scale(coefficient_magnitudes[atom_index].max(min_magnitude));
        let with_scatter_matrix = is_exact
            && signal_length <= MAX_SCATTER_LENGTH
            && usage_counts[atom_index] >= MIN_SCATTER_ASPECT_RATIO * signal_length as f64;
        let old_atom: Vec<f64> = atom.iter().map(|value| value.to_f64()).collect();
        let request = RefitRequest::new(updated_atom, atom_index, old_atom.clone(), scale);
        let mut reduction = ReductionRequest::Refit(request);
        let mut run_step = |step, operand: &[f64]| {
            if let ReductionRequest::Refit(request) = &mut reduction {
                request.set_step(step, operand);
            }
            reducer.run_reduction(&reduction)
        };
        let values = refit_atom::<T>(&old_atom, is_exact, with_scatter_matrix, &mut run_step)?;
        atom.iter_mut().zip(&values).for_each(|(old, &new)| *old = T::from_f64(new));
        updated_atom = Some(UpdatedAtom { atom_index, values });
    }
    let scale = reducer.pass.scale;
    update.partial_sums =
        reducer.run_reduction(&ReductionRequest::Finish { updated_atom, scale })?;
    Ok(update)
}

/// Returns the unit-norm replacement for `old_atom`. `run_step` computes one [`RefitStep`] over the
/// residuals of the signals that use the atom.
fn refit_atom<T: Real>(
    old_atom: &[f64],
    is_exact: bool,
    with_scatter_matrix: bool,
    run_step: &mut impl FnMut(RefitStep, &[f64]) -> Result<PartialSums>,
) -> Result<Vec<f64>> {
    let jitter = if is_exact { JITTER } else { 0.0 };
    let PartialSums { weighted_residual: mut atom, scatter_triangle, .. } =
        run_step(RefitStep::WeightedSum { jitter, with_scatter_matrix }, &[])?;
    if !normalize_vector(&mut atom) {
        atom = old_atom.to_vec();
    }
    let tolerance = 8.0 * T::EPSILON;
    if with_scatter_matrix {
        let mut operator = build_symmetric_operator(&scatter_triangle, old_atom.len());
        atom = compute_leading_eigenvector(&atom, tolerance, &mut operator);
    } else if is_exact {
        let mut result = Ok(());
        atom = compute_leading_eigenvector(&atom, tolerance, &mut |vector, product| {
            match result.clone().and_then(|()| run_step(RefitStep::ScatterProduct, vector)) {
                Ok(sums) => product.copy_from_slice(&sums.weighted_residual),
                // Returning `vector` unchanged as `product` terminates the Lanczos iteration.
                Err(error) => {
                    result = Err(error);
                    product.copy_from_slice(vector);
                }
            }
        });
        result?;
    }
    // If the atoms are orthogonal, the product's sign is rounding error, so the start vector's sign
    // is kept.
    if compute_dot_product(&atom, old_atom) < -get_tie_tolerance(T::PRECISION) {
        atom.iter_mut().for_each(|value| *value = -*value);
    }
    Ok(atom)
}
