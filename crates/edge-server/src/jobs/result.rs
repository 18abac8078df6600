//! Writes and reads the result file of a job. Reads are split into chunks.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use shared::codec::AtomPrior;
use shared::learn::{Executor, SignalSource, StopReason, Trainer};
use shared::linalg::Real;
use shared::protocol::{self, CHUNK_BYTES, JobSpec, v1};

use super::Job;
use crate::error::{ConflictError, Result, ServiceError};
use crate::storage::{JobFileKind, JobState, ResultLayout};

/// A reader of a job's result file. The open file remains readable after the job is deleted.
#[derive(Clone)]
pub struct ResultReader {
    file: Arc<File>,
    spec: JobSpec,
}

impl ResultReader {
    /// Opens the result file of `job` and reads its summary. Fails unless `job` has succeeded.
    pub fn open(job: &Job) -> Result<(v1::ResultSummary, Self)> {
        let _write_state = job.lock_write_state();
        let progress = job.progress();
        match progress.state {
            JobState::Succeeded => Ok(()),
            JobState::Failed => Err(ConflictError::JobFailed(progress.failure_message)),
            JobState::Cancelled => Err(ConflictError::JobCancelled),
            _ => Err(ConflictError::JobUnfinished),
        }?;
        let files = &job.store.files;
        let job_number = job.record.sequence_number;
        let spec = job.record.spec;
        let summary_offset = ResultLayout::from_spec(&spec).summary_offset;
        let summary = files.read_file(job_number, JobFileKind::Result, summary_offset)?;
        let summary = v1::ResultSummary::decode(Bytes::from(summary)).map_err(|_| {
            ServiceError::from_storage_error(shared::Error::Corrupted { name: "job result" })
        })?;
        Ok((summary, Self { file: files.open_file(job_number, JobFileKind::Result)?, spec }))
    }

    pub fn iter_atom_chunks(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let spec = &self.spec;
        let row_count = protocol::compute_rows_per_chunk(spec.signal_length(), spec.precision());
        let layout = ResultLayout::from_spec(spec);
        split_byte_range(0..layout.norms_offset, row_count * spec.compute_row_bytes())
    }

    pub fn iter_norm_chunks(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let layout = ResultLayout::from_spec(&self.spec);
        split_byte_range(layout.norms_offset..layout.summary_offset, CHUNK_BYTES)
    }

    pub fn read_chunk(&self, chunk: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (chunk.end - chunk.start) as usize];
        self.file.read_exact_at(&mut bytes, chunk.start)?;
        Ok(bytes.into())
    }
}

fn split_byte_range(bytes: Range<u64>, chunk_bytes: usize) -> impl Iterator<Item = Range<u64>> {
    bytes
        .clone()
        .step_by(chunk_bytes)
        .map(move |start| start..bytes.end.min(start + chunk_bytes as u64))
}

/// Writes and syncs the result file, which is valid only once the stored state is `Succeeded`.
pub(super) fn write_result<T: Real>(
    job: &Job,
    trainer: &Trainer<T>,
    executor: Executor<'_>,
    signals: &dyn SignalSource<T>,
) -> Result<()> {
    let must_stop = &|| job.check_job_interruption().is_err();
    let files = &job.store.files;
    let job_number = job.record.sequence_number;
    let spec = job.record.spec;
    let sealed_metadata = files.read_file(job_number, JobFileKind::SealedMetadata, 0)?;
    let prior = spec.is_prior_requested().then(|| {
        let config = spec.training_config().pursuit_config();
        AtomPrior::fit_to_signals(trainer.atoms(), &config, signals, must_stop)
    });
    let summary = v1::ResultSummary {
        prior: prior.transpose()?.unwrap_or_default().into(),
        spec: Some(spec.into()),
        history: trainer.history().iter().map(|&iteration| iteration.into()).collect(),
        converged: trainer.get_stop_reason() == Some(StopReason::Converged),
        sealed_note: sealed_metadata.into(),
    };
    let file = files.create_file(job_number, JobFileKind::Result)?;
    let layout = ResultLayout::from_spec(&spec);

    file.write_all_at(bytemuck::cast_slice(trainer.atoms().values()), 0)?;
    // `shared::Error` cannot represent a full disk, so `write_result` carries the I/O error.
    let mut write_result = Ok(());
    let mut write_norms = |first_index: usize, norms: &[f64]| {
        let norms: Vec<T> = norms.iter().map(|&norm| T::from_f64(norm)).collect();
        let offset = layout.norms_offset + (first_index * size_of::<T>()) as u64;
        write_result = file.write_all_at(bytemuck::cast_slice(&norms), offset);
        write_result.is_ok().ok_or(shared::Error::Cancelled)
    };
    let solver_result =
        trainer.compute_residual_norms(executor, signals, must_stop, &mut write_norms);
    write_result?;
    solver_result?;
    file.write_all_at(&summary.encode_to_vec(), layout.summary_offset)?;
    Ok(files.sync_files(job_number, &[JobFileKind::Result])?)
}
