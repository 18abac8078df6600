use rayon::prelude::*;
use shared::linalg::{MatrixRef, find_max_magnitude};

use super::{Classifier, Prediction};
use crate::Result;
use crate::client::Client;
use crate::coding::EncodeOptions;
use crate::coding::encode::encode_rows;

/// The maximum number of projected rows in memory. This many rows fit in one shuffle partition.
pub const MAX_PROJECTED_ROWS: usize = 1 << 15;

pub fn classify_samples(
    client: &Client,
    classifier: &Classifier,
    samples: MatrixRef<f64>,
) -> Result<Vec<Prediction>> {
    // All `samples` are validated before any upload, so that an error has the row's index in
    // `samples`.
    find_max_magnitude(samples)?;
    let model = &classifier.model().0;
    let mut predictions = Vec::with_capacity(samples.row_count());
    for start in (0..samples.row_count()).step_by(MAX_PROJECTED_ROWS) {
        let block = samples.slice_rows(start..samples.row_count().min(start + MAX_PROJECTED_ROWS));
        let (rows, norms) = classifier.secrets.projection.project_samples(block, client)?;
        let codes = encode_rows(client, model, rows.view(), &EncodeOptions::default())?;
        // Caches the decrypted atoms before the parallel loop reads them.
        model.decrypt_atoms(client)?;
        let predict = |row| classifier.score_classes(rows.row(row), codes.get(row), norms[row]);
        predictions.par_extend((0..rows.row_count()).into_par_iter().map(predict));
    }
    Ok(predictions)
}
