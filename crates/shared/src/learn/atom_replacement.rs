//! Replaces unused and nearly duplicate atoms with the signals that have the largest residuals.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::initialization::{PARALLEL_COSINE, compute_max_cosine_similarity};
use super::pass::{DictionaryUpdate, PassContext};
use super::signal_source::read_signal;
use crate::linalg::{BLOCK_ROWS, MatrixRef, PackedMatrix, Real, normalize_vector};
use crate::{Cancellation, Result};

/// The |cosine| above which two atoms are duplicates. It is not a round number, so that the cosines
/// of synthetic images, which are simple fractions, do not tie with it.
const DUPLICATE_COSINE: f64 = 0.990_123;

/// Replaces the unused and duplicate atoms in `update`, and returns their indices. An atom is
/// unchanged if every candidate signal is too correlated with an existing atom.
pub fn replace_redundant_atoms<T: Real>(
    pass: PassContext<T>,
    update: &mut DictionaryUpdate<T>,
) -> Result<Vec<usize>> {
    let is_used = &update.is_used;
    let is_duplicate = find_duplicate_atoms(update.atoms.view(), is_used, pass.cancellation)?;
    let mut redundant: VecDeque<_> =
        (0..is_used.len()).filter(|&atom| is_duplicate[atom] || !is_used[atom]).collect();
    let mut replaced = Vec::new();
    if redundant.is_empty() {
        return Ok(replaced);
    }
    let mut atoms = update.atoms.view().cast::<f64>();
    for row in update.partial_sums.candidates.rank_rows(T::PRECISION) {
        pass.cancellation.check_cancelled()?;
        let mut signal: Vec<f64> =
            read_signal(pass.signals, row)?.into_iter().map(T::to_f64).collect();
        normalize_vector(&mut signal);
        // `cosine` must be below `DUPLICATE_COSINE` to replace a used atom, but only below
        // `PARALLEL_COSINE` to replace an unused atom.
        let cosine = compute_max_cosine_similarity(atoms.values(), &signal);
        let position = redundant.iter().position(|&atom| {
            cosine < if is_used[atom] { DUPLICATE_COSINE } else { PARALLEL_COSINE }
        });
        if let Some(atom) = position.and_then(|position| redundant.remove(position)) {
            atoms.row_mut(atom).copy_from_slice(&signal);
            for (value, new) in update.atoms.row_mut(atom).iter_mut().zip(signal) {
                *value = T::from_f64(new);
            }
            replaced.push(atom);
        }
        if redundant.is_empty() {
            break;
        }
    }
    Ok(replaced)
}

/// Returns, for each atom, whether it duplicates a used atom with a lower index.
fn find_duplicate_atoms<T: Real>(
    atoms: MatrixRef<T>,
    is_used: &[bool],
    cancellation: &dyn Cancellation,
) -> Result<Vec<bool>> {
    let packed = PackedMatrix::new(atoms);
    let rows: Vec<&[T]> = atoms.iter_rows().collect();
    let blocks = rows.par_chunks(BLOCK_ROWS).enumerate().map(|(index, block)| {
        cancellation.check_cancelled()?;
        let start = index * BLOCK_ROWS;
        let end = start + block.len();
        let mut cosines = vec![T::ZERO; block.len() * end];
        packed.multiply_rows(block, 0..end, &mut cosines, end);
        let is_duplicate = |atom: usize| {
            let mut earlier = cosines[(atom - start) * end..][..atom].iter().zip(is_used);
            earlier.any(|(cosine, &is_used)| is_used && cosine.to_f64().abs() > DUPLICATE_COSINE)
        };
        Ok((start..end).map(is_duplicate).collect())
    });
    Ok(blocks.collect::<Result<Vec<Vec<bool>>>>()?.concat())
}
