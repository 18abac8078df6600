//! MOD (Engan, Aase and Husøy; Eq. 4 of the paper): with the codes fixed, D solves AD = B.
//!
//! The system is solved for the change, AΔ = B − AD, so an atom that the codes do not determine
//! stays unchanged.

use std::mem::take;

use super::distributed::executor::ReductionRunner;
use super::distributed::messages::{ReductionRequest, serialize_atoms};
use super::pass::{DictionaryUpdate, PassContext};
use crate::Result;
use crate::linalg::{
    Matrix, MatrixRef, PackedMatrix, Real, compute_dot_product, normalize_vector,
    solve_semidefinite_system,
};

/// The minimum fraction of an atom's coefficient energy that must be linearly independent of the
/// earlier atoms' coefficients for the atom to be updated. Rounding error is amplified by the
/// reciprocal of this fraction.
const INDEPENDENCE_THRESHOLD: f64 = 1e-5;

/// Runs one iteration of MOD from the unit-norm `atoms`.
pub fn update_dictionary<T: Real>(
    reducer: &mut ReductionRunner<T>,
    atoms: MatrixRef<T>,
) -> Result<DictionaryUpdate<T>> {
    let PassContext { scale, cancellation, .. } = reducer.pass;
    let mut sums = reducer
        .run_reduction(&ReductionRequest::Moments { atoms: serialize_atoms(atoms), scale })?;
    let code_moments = Matrix::new(take(&mut sums.code_moments), atoms.row_count())?;
    let signal_moments = Matrix::new(take(&mut sums.signal_moments), atoms.column_count())?;
    let is_used = sums.usage_counts.iter().map(|&count| count > 0.0).collect();

    // `gradient` is (B − AD)ᵀ, in which each row is the right-hand side for one column of Δ.
    let mut gradient = PackedMatrix::new(code_moments.view()).compute_products_parallel(
        atoms.to_transposed().view().cast::<f64>().view(),
        cancellation,
    )?;
    for (column, row) in gradient.iter_rows_mut().enumerate() {
        cancellation.check_cancelled()?;
        for (value, moments) in row.iter_mut().zip(signal_moments.iter_rows()) {
            *value = moments[column] - *value;
        }
    }
    let mut delta = gradient.clone();
    solve_semidefinite_system(code_moments, INDEPENDENCE_THRESHOLD, &mut delta, cancellation)?;
    sums.squared_error =
        (sums.squared_error - compute_dot_product(delta.values(), gradient.values())).max(0.0);

    let mut atoms = atoms.cast::<T>();
    for (index, atom) in atoms.iter_rows_mut().enumerate() {
        let pairs = atom.iter().zip(delta.iter_rows());
        let mut updated: Vec<f64> = pairs.map(|(old, delta)| old.to_f64() + delta[index]).collect();
        if normalize_vector(&mut updated) {
            let cosine: f64 = updated.iter().zip(&*atom).map(|(new, old)| new * old.to_f64()).sum();
            for (value, new) in atom.iter_mut().zip(updated) {
                *value = T::from_f64(new * cosine.signum());
            }
        }
    }
    Ok(DictionaryUpdate { atoms, is_used, partial_sums: sums })
}
