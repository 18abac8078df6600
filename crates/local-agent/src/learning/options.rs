use std::collections::HashSet;

use shared::learn::{Method, Settings};
use shared::linalg::{Matrix, Precision, compute_norm};
use shared::pursuit::PursuitAlgorithm;
use signals::{Input, SignalTransform, align_columns};

use crate::backend::remote::encryption::partition_inputs;
use crate::error::{InputError, Result};

/// The options of [`Agent::learn`](crate::Agent::learn).
#[derive(Clone, Debug)]
pub struct LearnOptions {
    /// The solver's settings.
    pub settings: Settings,
    /// The width and height of an image's patches, in pixels.
    pub patch_size: usize,
    /// Whether patches are sent without dither or a canonical
    /// [`Orientation`](signals::Orientation). A server can then compute the rotation, and match
    /// more neighboring patches.
    pub keep_orientation: bool,
    /// Whether to also learn the codec's prior, and split images into wavelet patches, ignoring
    /// `patch_size`. See [`Self::from_compression_preset`].
    pub compression: bool,
    /// The number of samples per waveform frame, or `None` for the input type's default. If `Some`,
    /// a table's columns are read as waveform channels.
    pub frame_length: Option<usize>,
    /// The fraction of the signals to learn from, selected by the keyed shuffle.
    pub sample_fraction: f64,
    /// The initial atoms, one per row, or `None` to sample them from the signals. The row count
    /// overrides `settings.atoms`. A server that knows the initial atoms can solve for the model's
    /// rotation. With zero iterations, they become the model's atoms.
    pub initial_atoms: Option<Matrix<f64>>,
    /// The training precision, or `None` to use the input precision.
    pub precision: Option<Precision>,
    /// Whether the server retains the upload, so that another job on the same inputs can reuse it.
    pub keep_upload: bool,
}

impl Default for LearnOptions {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            patch_size: 8,
            keep_orientation: false,
            compression: false,
            frame_length: None,
            sample_fraction: 1.0,
            initial_atoms: None,
            precision: None,
            keep_upload: false,
        }
    }
}

impl LearnOptions {
    /// Returns the options of `learn --preset compression`. The atom count increases with the
    /// signal count of `inputs`.
    pub fn from_compression_preset(inputs: &[Input], frame_length: Option<usize>) -> Result<Self> {
        const SIGNALS_PER_ATOM: usize = 32;
        const MAX_ATOMS: usize = 2048;
        const TRAINING_SIGNAL_BUDGET: usize = 1_400_000;
        let mut options = Self { compression: true, frame_length, ..Self::default() };
        let inputs = &align_columns(inputs, frame_length)?.0;
        let transform = options.select_transform(inputs)?;
        let signal_count = partition_inputs(inputs, transform, Precision::F32)?.row_count();
        let is_image = transform == SignalTransform::Wavelet;
        // With fewer atoms than the signal length, some error targets would be unreachable.
        let min_atom_count = 2 * transform.get_signal_length();
        let atom_count = (signal_count / SIGNALS_PER_ATOM).min(MAX_ATOMS).max(min_atom_count);
        options.settings = Settings {
            method: Method::Online,
            atoms: (count_distinct_directions(inputs, transform, 2 * atom_count)? / 2).max(1),
            selection: PursuitAlgorithm::Ormp,
            sparsity: if is_image { 12 } else { 6 },
            // Images have a known scale. The `rms` bound gives low-variance patches empty codes.
            rms: is_image.then_some(8.0),
            iterations: (TRAINING_SIGNAL_BUDGET / signal_count).clamp(2, 20),
            ..options.settings
        };
        Ok(options)
    }

    pub(super) fn select_transform(&self, inputs: &[Input]) -> Result<SignalTransform> {
        let first = inputs.first().ok_or(InputError::NoInput)?;
        Ok(match first.select_transform(self.patch_size, self.frame_length)? {
            SignalTransform::OrientedPatches { .. } if self.compression => SignalTransform::Wavelet,
            other if self.keep_orientation => other.to_unoriented(),
            other => other,
        })
    }
}

/// Counts the signals that differ by more than scale, up to `max_count`. Synthetic images, such as
/// screenshots, have few distinct patches.
fn count_distinct_directions(
    inputs: &[Input],
    transform: SignalTransform,
    max_count: usize,
) -> Result<usize> {
    const BLOCK_ROW_COUNT: usize = 256;
    let mut directions = HashSet::new();
    let mut block = Matrix::<f64>::zeros(0, transform.get_signal_length());
    for input in inputs {
        let reader = input.create_reader(transform)?;
        let signal_count = reader.layout().count_signals();
        for start in (0..signal_count).step_by(BLOCK_ROW_COUNT) {
            block.resize_rows(BLOCK_ROW_COUNT.min(signal_count - start));
            reader.read_rows(start, block.values_mut())?;
            directions.extend(block.iter_rows().filter_map(quantize_direction));
            if directions.len() >= max_count {
                return Ok(max_count);
            }
        }
    }
    Ok(directions.len())
}

/// Returns a hash key that is invariant to the scale of `row`, or `None` if `row` is zero.
fn quantize_direction(row: &[f64]) -> Option<Vec<u16>> {
    let norm = compute_norm(row);
    (norm > 0.0).then(|| row.iter().map(|x| (1e4 * x.abs() / norm) as u16).collect())
}
