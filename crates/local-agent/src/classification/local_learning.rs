//! Learns the atoms of a class of at most `MAX_LOCAL_ROWS` rows locally, without a server job.

use std::collections::BTreeSet;

use shared::Cancellation;
use shared::learn::{Settings, Trainer, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, multiply_by_transpose};

use crate::Result;

/// The maximum row count of a class that is learned locally. At this size, K-SVD takes about as
/// long as the rotation and verification of one server job.
pub const MAX_LOCAL_ROWS: usize = 1024;
/// The `convergence` setting that detects K-SVD's fixed point at sparsity 1, at which no row's
/// selected atom changes.
const CONVERGENCE_TOLERANCE: f64 = 1e-6;

/// Runs K-SVD at sparsity 1 on the unit-norm `rows`, with the first `atom_count` rows as initial
/// atoms.
///
/// Only atoms that are selected by one of the remaining rows are trained; the other atoms keep
/// their initial values. The cost is therefore proportional to the number of remaining rows.
pub fn learn_atoms(
    rows: MatrixRef<f64>,
    atom_count: usize,
    iterations: usize,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<f64>> {
    let mut atoms = rows.slice_rows(0..atom_count.min(rows.row_count())).cast();
    let surplus = atoms.row_count()..rows.row_count();
    if surplus.is_empty() || iterations == 0 {
        return Ok(atoms);
    }
    let find_closest_atom = |cosines: &[f64]| {
        (0..cosines.len()).max_by(|&a, &b| cosines[a].abs().total_cmp(&cosines[b].abs()))
    };
    let cosines = multiply_by_transpose(rows.slice_rows(surplus.clone()), atoms.view());
    let selected: BTreeSet<usize> = cosines.iter_rows().filter_map(find_closest_atom).collect();
    let signal_indices: Vec<usize> = selected.iter().copied().chain(surplus).collect();
    let signals = rows.select_rows(signal_indices);

    let config = TrainingConfig::new(Settings {
        atoms: selected.len(),
        sparsity: 1,
        iterations,
        convergence: Some(CONVERGENCE_TOLERANCE),
        ..Default::default()
    })?;
    let initial_atoms = signals.view().slice_rows(0..selected.len());
    let mut trainer = Trainer::new(config, &signals, Some(initial_atoms))?;
    while trainer.get_stop_reason().is_none() {
        trainer.run_iteration(&signals, cancellation)?;
    }
    for (&index, atom) in selected.iter().zip(trainer.atoms().iter_rows()) {
        atoms.row_mut(index).copy_from_slice(atom);
    }
    Ok(atoms)
}
