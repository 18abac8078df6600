use shared::Cancellation;
use shared::learn::TrainingConfig;
use shared::linalg::{Matrix, Real};
use shared::protocol::JobSpec;
use shared::pursuit::Dictionary;
use signals::{Input, SignalTransform, align_columns};

use super::LearnOptions;
use super::dominant_column::find_dominant_column;
use crate::backend::remote::encryption::{
    EncryptionPipeline, count_sampled_rows, partition_inputs, select_precision,
};
use crate::backend::remote::learning::TrainingJob;
use crate::crypto::{Key, Salt};
use crate::error::{Error, InputError, Result};
use crate::storage::{ModelParameters, SealedJobMetadata, TrainingInputMetadata};

/// Checks `options` against the inputs' shapes, as [`Agent::learn`](crate::Agent::learn) does
/// before it uploads anything.
pub fn validate_learn_options(inputs: &[Input], options: &LearnOptions) -> Result<()> {
    LearnRequest::new(inputs, options).map(drop)
}

/// Options that are validated against the inputs' shapes, before any input is decoded.
pub struct LearnRequest<'a> {
    /// The inputs, with their columns aligned.
    inputs: Vec<Input<'a>>,
    pub input_metadata: TrainingInputMetadata,
    transform: SignalTransform,
    pub spec: JobSpec,
    sample_fraction: f64,
    /// The initial atoms, normalized to unit norm, or `None` to sample them from the signals.
    pub initial_atoms: Option<Matrix<f64>>,
}

impl<'a> LearnRequest<'a> {
    pub fn new(inputs: &[Input<'a>], options: &LearnOptions) -> Result<Self> {
        let LearnOptions { sample_fraction: fraction, keep_upload, mut settings, .. } = *options;
        if !(fraction > 0.0 && fraction <= 1.0) {
            return Err(Error::from_invalid_parameter("sample", fraction, "above 0 and at most 1"));
        }
        let (inputs, schema) = align_columns(inputs, options.frame_length)?;
        SealedJobMetadata::check_schema_size(&schema)?;
        let transform = options.select_transform(&inputs)?;
        let precision = options.precision.unwrap_or_else(|| select_precision(&inputs));
        let signal_count = partition_inputs(&inputs, transform, precision)?.row_count();
        let sampled_count = count_sampled_rows(signal_count, fraction);
        let has_initial_atoms = options.initial_atoms.is_some();
        let min_count = if has_initial_atoms { 1 } else { settings.atoms.max(1) };
        if sampled_count == 0 || (sampled_count < min_count && min_count <= signal_count) {
            let error =
                InputError::SampleTooSmall { fraction, sampled_count, signal_count, min_count };
            return Err(error.into());
        }
        let length = transform.get_signal_length();
        let normalize = |atoms| normalize_initial_atoms(atoms, length);
        let initial_atoms = options.initial_atoms.as_ref().map(normalize).transpose()?;
        settings.atoms = initial_atoms.as_ref().map_or(settings.atoms, Matrix::row_count);
        let unit = inputs.iter().map(Input::get_sample_scale).fold(1.0, f64::max);
        let input_metadata =
            TrainingInputMetadata { schema, sample_scale: unit, alpha: settings.alpha };
        settings.alpha = settings.alpha.map(|alpha| alpha / unit);
        let config = TrainingConfig::new(settings).map_err(Error::InvalidArgument)?;
        let count = sampled_count as u64;
        let spec = JobSpec::new(precision, length, count, config, has_initial_atoms, keep_upload)
            .map_err(Error::InvalidArgument)?
            .with_prior(options.compression);
        let sample_fraction = fraction;
        Ok(Self { inputs, input_metadata, transform, spec, sample_fraction, initial_atoms })
    }

    /// Builds the training job. Reads the first shuffle partition, whose digest determines the
    /// salt.
    pub fn build_training_job<T: Real>(
        &self,
        key: &Key,
        cancellation: &dyn Cancellation,
    ) -> Result<TrainingJob<'_, T>> {
        let Self { transform, spec, sample_fraction, .. } = *self;
        let settings = *spec.training_config();
        let initial_atoms = self.initial_atoms.as_ref().map(Matrix::view);
        let mut pipeline = EncryptionPipeline::new(&self.inputs, transform, cancellation)?;
        let (rows, digest) = pipeline.read_partition(0)?;
        if initial_atoms.is_none()
            && matches!(transform, SignalTransform::Rows { .. })
            && let Some(index) = find_dominant_column(rows, settings.atoms, cancellation)?
        {
            let column = self.inputs[0].describe_column(index);
            return Err(InputError::DominantColumn { column }.into());
        }
        let salt = Salt::new(key, digest, initial_atoms);
        let inputs = self.input_metadata.clone();
        let parameters =
            ModelParameters { salt, transform, precision: T::PRECISION, settings, inputs };
        Ok(TrainingJob { spec, parameters, pipeline, sample_fraction, initial_atoms })
    }
}

fn normalize_initial_atoms(
    atoms: &Matrix<f64>,
    signal_length: usize,
) -> Result<Matrix<f64>, InputError> {
    let row_count = atoms.row_count();
    let column_count = atoms.column_count();
    if column_count != signal_length {
        return Err(InputError::InitialAtomShape { row_count, column_count, signal_length });
    }
    Ok(Dictionary::new(atoms.view()).map_err(InputError::InitialAtoms)?.atoms().cast())
}
