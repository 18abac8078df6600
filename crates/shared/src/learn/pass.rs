//! The input and output of one pass over the signals, common to all methods.

use std::ops::Range;

use super::distributed::partial_sums::PartialSums;
use super::fit_norms::MIN_RELATIVE_RESIDUAL;
use super::signal_source::SignalSource;
use crate::linalg::{Matrix, MatrixRef, Real};
use crate::pursuit::{Codes, Dictionary, PursuitConfig, compute_residual_norms_cancellable};
use crate::{Cancellation, Result};

#[derive(Clone, Copy)]
pub struct PassContext<'a, T> {
    pub signals: &'a dyn SignalSource<T>,
    pub pursuit_config: PursuitConfig,
    /// A power of two that scales the signals to about 1, so that their squares stay in range.
    pub scale: f64,
    pub cancellation: &'a dyn Cancellation,
}

impl<T: Real> PassContext<'_, T> {
    /// Encodes the signals in `rows` locally, and calls `visit(signals, codes)`.
    pub fn encode_rows(
        &self,
        dictionary: &Dictionary<T>,
        rows: Range<usize>,
        visit: &mut impl FnMut(MatrixRef<T>, &Codes<T>) -> Result<()>,
    ) -> Result<()> {
        let Self { signals, ref pursuit_config, cancellation, .. } = *self;
        cancellation.check_cancelled()?;
        signals.visit_rows(rows.clone(), &mut |block| {
            let codes = dictionary
                .encode_with_threshold(block, pursuit_config, MIN_RELATIVE_RESIDUAL, cancellation)
                .map_err(|error| error.with_row_offset(rows.start))?;
            visit(block, &codes)
        })
    }

    /// Returns the residual norms of the signals in `rows` after [`Dictionary::encode`]. Unlike
    /// [`Self::encode_rows`], this method does not stop pursuit at [`MIN_RELATIVE_RESIDUAL`].
    pub fn compute_residual_norms(
        &self,
        dictionary: &Dictionary<T>,
        rows: Range<usize>,
    ) -> Result<Vec<f64>> {
        let Self { signals, ref pursuit_config, cancellation, .. } = *self;
        let mut norms = Vec::new();
        signals.visit_rows(rows.clone(), &mut |block| {
            let codes = dictionary.encode_cancellable(block, pursuit_config, cancellation);
            let codes = codes.map_err(|error| error.with_row_offset(rows.start))?;
            norms = compute_residual_norms_cancellable(
                dictionary.atoms(),
                block,
                &codes,
                cancellation,
            )?;
            Ok(())
        })?;
        Ok(norms)
    }
}

/// The updated atoms and the statistics from one pass over the signals.
pub struct DictionaryUpdate<T> {
    pub atoms: Matrix<T>,
    /// For each atom, whether any signal used it.
    pub is_used: Vec<bool>,
    pub partial_sums: PartialSums,
}

impl<T: Real> DictionaryUpdate<T> {
    pub fn new(atoms: MatrixRef<T>) -> Self {
        let partial_sums = PartialSums::new(atoms.row_count());
        Self { atoms: atoms.cast(), is_used: vec![false; atoms.row_count()], partial_sums }
    }

    pub fn mark_used_atoms(&mut self, codes: &Codes<T>) {
        for &atom in codes.supports() {
            self.is_used[usize::from(atom)] = true;
        }
    }
}
