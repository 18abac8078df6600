//! One step of online learning without the moments of earlier batches, so that training can
//! continue from any saved dictionary.
//!
//! The earlier batches are represented by a proximal penalty cₖ‖dₖ − old dₖ‖² on each atom, which
//! adds cₖ to Aₖₖ and cₖ·dₖ to Bₖ.

use super::moments::MomentMatrices;
use super::online::run_coordinate_descent;
use crate::linalg::{Matrix, MatrixRef, compute_unit_scale, find_max_magnitude};
use crate::pursuit::Codes;
use crate::{Cancellation, Result};

/// The weight of the proximal penalty, as a fraction of `previous_signal_count`.
const HISTORY_FRACTION: f64 = 0.1;
/// The minimum weight of the proximal penalty, in signals. It limits how much a small batch can
/// change an atom.
const MIN_HISTORY_SIGNALS: f64 = 64.0;

/// Returns the unit-norm `atoms` updated with one batch of `signals` and their `codes`.
/// `previous_signal_count` is the number of signals that `atoms` were trained on.
///
/// # Panics
/// If the shapes of `atoms`, `signals` and `codes` are inconsistent.
pub fn adapt_atoms(
    atoms: MatrixRef<f64>,
    signals: MatrixRef<f64>,
    codes: &Codes<f64>,
    previous_signal_count: u64,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<f64>> {
    let mut moments = MomentMatrices::<f64>::zeros(atoms.row_count(), atoms.column_count());
    let scale = compute_unit_scale(find_max_magnitude(signals)?);
    moments.accumulate_block(1.0, signals, codes, scale, cancellation)?;
    let energies: Vec<f64> =
        (0..atoms.row_count()).map(|index| moments.code_moments.row(index)[index]).collect();
    let mean_energy = energies.iter().sum::<f64>() / energies.len() as f64;
    let history_size = (HISTORY_FRACTION * previous_signal_count as f64).max(MIN_HISTORY_SIGNALS);
    let weight = history_size / signals.row_count() as f64;
    for (index, atom) in atoms.iter_rows().enumerate() {
        // `energies[index]` is a noisy estimate from one batch, so it is averaged with
        // `mean_energy`.
        let penalty = weight * (energies[index] + mean_energy) / 2.0;
        moments.code_moments.row_mut(index)[index] += penalty;
        for (moment, value) in moments.signal_moments.row_mut(index).iter_mut().zip(atom) {
            *moment += penalty * value;
        }
    }
    let mut updated_atoms = atoms.cast();
    run_coordinate_descent(&moments, &mut updated_atoms, cancellation)?;
    Ok(updated_atoms)
}
