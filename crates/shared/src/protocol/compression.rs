//! Conversions for the messages of `Coding.Compress`.

use bytes::Bytes;

use super::{CHUNK_BYTES, v1};
use crate::codec::{TrialConfig, TrialResult};

impl From<TrialConfig> for v1::Trial {
    fn from(TrialConfig { signal_count, step, pursuit_step }: TrialConfig) -> Self {
        Self { signals: signal_count as u64, step, pursuit_step }
    }
}

impl From<v1::Trial> for TrialConfig {
    fn from(v1::Trial { signals, step, pursuit_step }: v1::Trial) -> Self {
        Self { signal_count: usize::try_from(signals).unwrap_or(usize::MAX), step, pursuit_step }
    }
}

/// Returns the responses to one trial: the stream in chunks, followed by the squared error.
pub fn build_trial_responses(result: TrialResult) -> impl Iterator<Item = v1::CompressResponse> {
    use v1::compress_response::Part;
    let stream = Bytes::from(result.stream);
    let chunks = (0..stream.len())
        .step_by(CHUNK_BYTES)
        .map(move |start| Part::Stream(stream.slice(start..stream.len().min(start + CHUNK_BYTES))));
    chunks
        .chain([Part::Error(result.squared_error)])
        .map(|part| v1::CompressResponse { part: Some(part) })
}
