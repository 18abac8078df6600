//! Online learning (Mairal, Bach, Ponce and Sapiro).
//!
//! Each mini-batch is added to the exponentially decaying moments A and B. Each atom in turn is
//! then set to its least-squares direction, dₖ ∝ Bₖ − Σⱼ≠ₖ Aₖⱼdⱼ.

use super::config::compute_batch_size;
use super::distributed::executor::Executor;
use super::fit_norms::compute_fit_norms;
use super::moments::MomentMatrices;
use super::pass::{DictionaryUpdate, PassContext};
use super::signal_source::split_range_evenly;
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{Matrix, MatrixRef, Real, lanes};
use crate::pursuit::Dictionary;
use crate::{Cancellation, Result};

/// The decay's time constant, as a fraction of `batch_count`. Early batches must decay because
/// they were encoded with less accurate atoms.
const HISTORY_FRACTION: f64 = 0.1;

/// The state that the online method keeps between iterations.
#[derive(Clone)]
pub struct OnlineLearner<T> {
    pub moments: MomentMatrices<T>,
    /// The number of mini-batches processed in all iterations.
    pub batch_count: u64,
}

impl<T: Real> OnlineLearner<T> {
    pub fn new(atoms: MatrixRef<T>) -> Self {
        Self {
            moments: MomentMatrices::zeros(atoms.row_count(), atoms.column_count()),
            batch_count: 0,
        }
    }

    /// Runs one pass over the signals, starting from `atoms`.
    pub fn update_dictionary(
        &mut self,
        executor: Executor,
        pass: PassContext<T>,
        atoms: MatrixRef<T>,
    ) -> Result<DictionaryUpdate<T>> {
        let PassContext { scale, cancellation, .. } = pass;
        let mut update = DictionaryUpdate::new(atoms);
        let signal_count = pass.signals.signal_count();
        let batches_per_pass = signal_count.div_ceil(compute_batch_size(atoms.row_count()));
        for batch in split_range_evenly(signal_count, batches_per_pass) {
            self.batch_count += 1;
            // `window` is capped at one pass, because older batches hold the same signals with
            // stale codes.
            let window = (HISTORY_FRACTION * self.batch_count as f64).min(batches_per_pass as f64);
            let decay = (-window.recip()).exp();
            let dictionary = Dictionary::new(update.atoms.view())?;
            executor.encode_batch(pass, &dictionary, batch.clone(), &mut |block, codes| {
                let update_atoms = || {
                    self.moments.accumulate_block(decay, block, codes, scale, cancellation)?;
                    run_coordinate_descent(&self.moments, &mut update.atoms, cancellation)
                };
                let measure_fits =
                    || compute_fit_norms(dictionary.atoms(), block, codes, cancellation);
                let (result, fits) = rayon::join(update_atoms, measure_fits);
                result?;
                update.partial_sums.record_fits(batch.start, &fits?, scale, T::PRECISION);
                update.mark_used_atoms(codes);
                Ok(())
            })?;
        }
        Ok(update)
    }
}

/// Runs one sweep of block-coordinate descent over `atoms`.
pub fn run_coordinate_descent<T: Real>(
    moments: &MomentMatrices<T>,
    atoms: &mut Matrix<T>,
    cancellation: &dyn Cancellation,
) -> Result<()> {
    let mut direction = vec![T::ZERO; atoms.column_count()];
    let mut poller = CancellationPoller::new(cancellation);
    vectorized!(simd => {
        for (index, code_row) in moments.code_moments.iter_rows().enumerate() {
            poller.record_operations(atoms.values().len())?;
            // Moments that have decayed to almost zero do not determine a direction.
            if code_row[index].to_f64() < 1e-20 {
                continue;
            }
            let terms = code_row.iter().zip(atoms.iter_rows()).map(|(&weight, row)| (-weight, row));
            lanes::add_weighted_rows(simd, Some(moments.signal_moments.row(index)), terms, &mut direction);
            let atom = atoms.row_mut(index);
            lanes::add_weighted_rows(simd, None, std::iter::once((code_row[index], &*atom)), &mut direction);
            let norm = lanes::compute_norm(simd, &direction);
            if norm > 0.0 {
                let correlation = lanes::compute_dot_product(simd, &direction, atom).to_f64();
                let scale = T::from_f64(norm.recip().copysign(correlation));
                for (value, &new) in atom.iter_mut().zip(&direction) {
                    *value = new * scale;
                }
            }
        }
        Ok(())
    })
}
