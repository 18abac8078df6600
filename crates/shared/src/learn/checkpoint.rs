//! The state of training between iterations. A checkpoint stores it as a protobuf record followed
//! by the record's BLAKE3 hash.

use prost::Message;

use super::config::TrainingConfig;
use super::history::IterationStats;
use super::moments::MomentMatrices;
use super::online::OnlineLearner;
use crate::error::check_size;
use crate::linalg::{Matrix, Real};
use crate::{Error, Result};

const FORMAT_VERSION: u32 = 1;
const CORRUPTED_CHECKPOINT: Error = Error::Corrupted { name: "checkpoint" };

pub struct TrainingState<T> {
    pub atoms: Matrix<T>,
    /// The normalization factor of the signals; see
    /// [`PassContext::scale`](super::pass::PassContext::scale).
    pub scale: f64,
    pub history: Vec<IterationStats>,
    /// The state of [`Method::Online`](super::Method::Online), or `None` before its first iteration
    /// and for other methods.
    pub online_learner: Option<OnlineLearner<T>>,
}

/// The protobuf form of [`TrainingState`]. Matrices are stored as f64, which is lossless for f32.
#[derive(Clone, PartialEq, Message)]
struct CheckpointRecord {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(uint64, repeated, tag = "2")]
    config_fingerprint: Vec<u64>,
    #[prost(double, tag = "3")]
    scale: f64,
    #[prost(double, repeated, tag = "4")]
    atoms: Vec<f64>,
    #[prost(double, repeated, tag = "5")]
    rms_errors: Vec<f64>,
    #[prost(uint32, repeated, tag = "6")]
    replaced_counts: Vec<u32>,
    /// The online learner's mini-batch count. If `online_learner` is `None`, this field is 0, and
    /// `code_moments` and `signal_moments` are empty.
    #[prost(uint64, tag = "7")]
    batch_count: u64,
    #[prost(double, repeated, tag = "8")]
    code_moments: Vec<f64>,
    #[prost(double, repeated, tag = "9")]
    signal_moments: Vec<f64>,
}

/// Returns the parameters that must match for a checkpoint to be resumed. `iterations` and
/// `convergence` are excluded, so that a job can resume with different stopping criteria.
fn compute_config_fingerprint<T: Real>(config: &TrainingConfig, signal_length: usize) -> Vec<u64> {
    let sizes = [size_of::<T>(), signal_length, config.atoms, config.sparsity];
    // `rms` and `alpha` can share a slot, because `selection` determines which one may be set.
    let threshold = config.rms.or(config.alpha).map_or(0, f64::to_bits);
    let parameters = [config.method as u64, config.selection as u64, threshold, config.seed];
    [sizes.map(|size| size as u64), parameters].concat()
}

impl<T: Real> TrainingState<T> {
    pub fn to_checkpoint(&self, config: &TrainingConfig) -> Vec<u8> {
        let to_f64_values = |matrix: &Matrix<T>| matrix.view().cast().into_values();
        let mut record = CheckpointRecord {
            version: FORMAT_VERSION,
            config_fingerprint: compute_config_fingerprint::<T>(config, self.atoms.column_count()),
            scale: self.scale,
            atoms: to_f64_values(&self.atoms),
            rms_errors: self.history.iter().map(|stats| stats.rms).collect(),
            replaced_counts: self.history.iter().map(|stats| stats.replaced).collect(),
            ..CheckpointRecord::default()
        };
        if let Some(learner) = &self.online_learner {
            record.batch_count = learner.batch_count;
            record.code_moments = to_f64_values(&learner.moments.code_moments);
            record.signal_moments = to_f64_values(&learner.moments.signal_moments);
        }
        let mut bytes = record.encode_to_vec();
        let hash = blake3::hash(&bytes);
        bytes.extend_from_slice(hash.as_bytes());
        bytes
    }

    pub fn from_checkpoint(
        config: &TrainingConfig,
        signal_length: usize,
        checkpoint: &[u8],
    ) -> Result<Self> {
        let record = checkpoint
            .split_last_chunk::<{ blake3::OUT_LEN }>()
            .filter(|(bytes, hash)| blake3::hash(bytes) == **hash)
            .and_then(|(bytes, _)| CheckpointRecord::decode(bytes).ok())
            .ok_or(CORRUPTED_CHECKPOINT)?;
        check_size("checkpoint version", record.version as usize, FORMAT_VERSION as usize)?;
        if record.config_fingerprint != compute_config_fingerprint::<T>(config, signal_length) {
            return Err(Error::CheckpointMismatch);
        }
        let to_matrix = |values: Vec<f64>, column_count| match Matrix::new(values, column_count) {
            Ok(matrix) if matrix.row_count() == config.atoms => Ok(matrix.view().cast()),
            _ => Err(CORRUPTED_CHECKPOINT),
        };
        let online_learner = if record.batch_count > 0 {
            let moments = MomentMatrices {
                code_moments: to_matrix(record.code_moments, config.atoms)?,
                signal_moments: to_matrix(record.signal_moments, signal_length)?,
            };
            Some(OnlineLearner { moments, batch_count: record.batch_count })
        } else {
            None
        };
        let history = record.rms_errors.into_iter().zip(record.replaced_counts);
        let history = history.map(|(rms, replaced)| IterationStats { rms, replaced }).collect();
        let atoms = to_matrix(record.atoms, signal_length)?;
        Ok(Self { atoms, scale: record.scale, history, online_learner })
    }
}
