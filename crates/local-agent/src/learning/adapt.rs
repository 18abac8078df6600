//! Incremental learning under a model's existing rotation.

use shared::learn::{IterationStats, StopReason, TrainingConfig, adapt_atoms, compute_batch_size};
use shared::linalg::{Matrix, MatrixRef, Real, compute_norm, find_max_magnitude};
use shared::pursuit::compute_residual_norms_cancellable;

use crate::client::Client;
use crate::coding::EncodeOptions;
use crate::coding::encode::encode_rows;
use crate::storage::{TrainingSummary, UnlockedModel};
use crate::{Error, Result};

pub fn adapt_model<T: Real>(
    client: &Client,
    model: &UnlockedModel,
    signals: MatrixRef<T>,
) -> Result<UnlockedModel> {
    // `signals` is validated before batching, so that an error has the row's index in `signals`.
    find_max_magnitude(signals)?;
    let settings = model.parameters.settings;
    let config = TrainingConfig::new(settings).map_err(Error::InvalidArgument)?.pursuit_config();
    let options = EncodeOptions {
        algorithm: settings.selection,
        sparsity: config.sparsity(),
        rms: config.rms(),
        ..Default::default()
    };
    let (mut signal_count, mut history) = (model.training.clone())
        .map_or_default(|training| (training.signal_count, training.history));

    let batch_count = signals.row_count().div_ceil(compute_batch_size(settings.atoms)).max(1);
    let mut updated = None;
    let mut residual_norm = 0.0_f64;
    for batch_index in 0..batch_count {
        let current: &UnlockedModel = updated.as_ref().unwrap_or(model);
        // Batches are strided, because neighboring rows tend to be similar.
        let values = signals.iter_rows().skip(batch_index).step_by(batch_count).flatten();
        let batch = Matrix::new(values.map(|x| x.to_f64()).collect(), signals.column_count())?;
        let codes = encode_rows(client, current, batch.view(), &options)?;
        let atoms = current.decrypt_atoms(client)?;
        let norms = compute_residual_norms_cancellable(atoms, batch.view(), &codes, client)?;
        residual_norm = residual_norm.hypot(compute_norm(&norms));
        let atoms = adapt_atoms(atoms, batch.view(), &codes, signal_count, client)?;
        updated = Some(model.with_atoms(atoms.view(), None, client)?);
        signal_count += batch.row_count() as u64;
    }
    let rms = residual_norm / (signals.values().len() as f64).sqrt();
    history.push(IterationStats { rms, replaced: 0 });
    let training =
        TrainingSummary { signal_count, rms, history, stop_reason: StopReason::Iterations };
    let atoms = updated.as_ref().unwrap_or(model).decrypt_atoms(client)?;
    model.with_atoms(atoms, Some(training), client)
}
