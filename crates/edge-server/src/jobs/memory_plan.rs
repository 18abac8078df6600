use shared::codec::AtomPrior;
use shared::learn::{self, Method};
use shared::protocol::JobSpec;

use crate::config::MIB;
use crate::error::{LimitError, LimitedResource};
use crate::resources::ResourceManager;

/// Maximum size in bytes of an upload that is preloaded into memory. Larger uploads are read from
/// disk on every pass.
const MAX_RESIDENT_BYTES: u64 = 256 * MIB;

/// The memory that the server reserves for one training attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryPlan {
    pub bytes: u64,
    pub preloads_signals: bool,
}

/// Returns the memory plan for training on the server. Fails if the job exceeds `job_memory`.
pub fn plan_local_memory(
    resources: &ResourceManager,
    spec: &JobSpec,
) -> Result<MemoryPlan, LimitError> {
    let config = spec.training_config();
    let max_bytes = resources.job_memory.capacity();
    let bytes = learn::estimate_training_memory(
        config,
        get_signal_count(spec),
        spec.signal_length(),
        spec.precision(),
        resources.compute.thread_count(),
    )
    .saturating_add(estimate_overhead_bytes(spec));
    let resource = match config.method {
        Method::Online => LimitedResource::OnlineTrainingMemory,
        _ => LimitedResource::BatchTrainingMemory,
    };
    resource.check_limit(bytes, max_bytes)?;
    let preloads_signals = spec.compute_upload_bytes() <= MAX_RESIDENT_BYTES.min(max_bytes - bytes);
    let preloaded_bytes = if preloads_signals { spec.compute_upload_bytes() } else { 0 };
    Ok(MemoryPlan { bytes: bytes + preloaded_bytes, preloads_signals })
}

/// Estimates the bytes of the initial atoms and the prior, which are never sharded to workers.
pub fn estimate_overhead_bytes(spec: &JobSpec) -> u64 {
    let prior_bytes = if spec.is_prior_requested() {
        AtomPrior::estimate_memory(spec.training_config().atoms, get_signal_count(spec))
    } else {
        0
    };
    prior_bytes.saturating_add(spec.count_initial_atoms() * spec.compute_row_bytes() as u64)
}

/// Returns the signal count of `spec` as a `usize`, saturating at `usize::MAX`.
pub fn get_signal_count(spec: &JobSpec) -> usize {
    usize::try_from(spec.signal_count()).unwrap_or(usize::MAX)
}
