//! Dictionary learning on a server.

use shared::codec::AtomPrior;
use shared::learn::{IterationStats, Settings, StopReason};
use shared::linalg::{MatrixRef, Real, compute_norm};
use shared::protocol::v1::result_part::Part;
use shared::protocol::{self, JobSpec};
use shared::with_precision;
use signals::SignalTransform;

use super::encryption::EncryptionPipeline;
use super::verify::{ReportedTrainingResult, verify_dictionary};
use crate::client::result::{PartReceiver, fetch_result};
use crate::client::{AttemptError, Client, jobs, upload};
use crate::crypto::{EncryptedMatrix, Key, ModelCipher, create_secure_rng, generate_random_bytes};
use crate::error::{Error, ReplyError, Result};
use crate::progress::Progress;
use crate::storage::verification_sample::PrioritySampler;
use crate::storage::{ModelParameters, SealedJobMetadata, TrainingSummary, UnlockedModel};

/// The contents of a learning job, before encryption.
pub struct TrainingJob<'a, T> {
    pub spec: JobSpec,
    pub parameters: ModelParameters,
    pub pipeline: EncryptionPipeline<'a, T>,
    pub sample_fraction: f64,
    pub initial_atoms: Option<MatrixRef<'a, f64>>,
}

/// Encrypts and uploads `job`, and returns its id. A failed upload is deleted.
pub fn submit_job<T: Real>(
    client: &Client,
    key: &Key,
    cipher: &ModelCipher,
    job: TrainingJob<T>,
) -> Result<String> {
    let TrainingJob { spec, parameters, mut pipeline, sample_fraction, initial_atoms } = job;
    let job_id = hex::encode(generate_random_bytes::<16>()?);
    let atoms = initial_atoms.map(|atoms| cipher.encrypt_atoms(atoms, client)).transpose()?;
    let rows_per_chunk = protocol::compute_rows_per_chunk(spec.signal_length(), T::PRECISION);
    let upload_name = cipher.derive_upload_name(spec.count_upload_rows());
    upload::submit_job(client, &job_id, spec, &upload_name, |send_rows| {
        let mut sampler = PrioritySampler::<T>::new(spec, create_secure_rng()?);
        let atom_chunks = atoms.iter().flat_map(|atoms| atoms.iter_chunks(rows_per_chunk)).map(Ok);
        let signal_chunks = pipeline.encrypt_chunks(cipher, sample_fraction, client)?;
        for chunk in atom_chunks.chain(signal_chunks.map(|chunk| chunk.map(|(_, rows)| rows))) {
            let chunk = chunk?;
            sampler.add_chunk(&chunk);
            send_rows(chunk)?;
        }
        let metadata = SealedJobMetadata {
            job_id: job_id.clone(),
            parameters: parameters.clone(),
            signal_count: spec.signal_count(),
            sample: sampler.finish(client)?,
        };
        Ok(metadata.to_sealed_bytes(key)?)
    })
    .inspect_err(|_| jobs::try_delete_job(client, &job_id))?;
    if client.is_remote() {
        client.observer().report_progress(Progress::Submitted { job_id: &job_id });
    }
    Ok(job_id)
}

/// Waits for the job `job_id` and returns the verified model. The job must have been submitted with
/// `key` or a device key derived from `key`.
///
/// The expected shape of the result comes from the sealed metadata, not from the server. `cipher`
/// is the job's cipher with its cached rotation, or `None` to derive it again. `sample_scale`
/// converts the RMS error in progress reports to input units.
pub fn fetch_model(
    client: &Client,
    key: &Key,
    job_id: &str,
    cipher: Option<ModelCipher>,
    sample_scale: f64,
) -> Result<UnlockedModel> {
    jobs::watch_job(client, job_id, sample_scale)?;
    let (creator_key, parameters, atoms, prior, training) =
        fetch_result(client, job_id, |receive| {
            let Some(Part::Summary(summary)) = receive()? else {
                return Err(ReplyError::Missing("result summary").into());
            };
            let unsealed = SealedJobMetadata::from_sealed_bytes(&summary.sealed_note, job_id, key);
            let (metadata, creator_key) = unsealed.map_err(|error| match error {
                // The metadata was stored only on the server, so corruption is a `ReplyError`.
                Error::File(error) => ReplyError::Metadata(error.into()).into(),
                other => other,
            })?;
            let history: Vec<IterationStats> =
                summary.history.into_iter().map(Into::into).collect();
            let stop_reason =
                if summary.converged { StopReason::Converged } else { StopReason::Iterations };
            check_training_history(&metadata.parameters.settings, &history, stop_reason)?;
            let (atoms, rms) = with_precision!(metadata.parameters.precision, T => {
                receive_verified_atoms::<T>(client, receive, &metadata)
            })?;
            if metadata.parameters.transform == SignalTransform::Wavelet && summary.prior.is_empty()
            {
                return Err(ReplyError::Missing("prior").into());
            }
            AtomPrior::new(&summary.prior, atoms.row_count()).map_err(ReplyError::Malformed)?;
            let training =
                TrainingSummary { signal_count: metadata.signal_count, rms, history, stop_reason };
            Ok((creator_key, metadata.parameters, atoms, summary.prior.into(), training))
        })?;
    let cipher = cipher.unwrap_or_else(|| parameters.create_cipher(&creator_key));
    UnlockedModel::new(&creator_key, key, parameters, cipher, atoms, prior, Some(training))
}

/// Returns the atoms and the RMS error of the training signals.
fn receive_verified_atoms<T: Real>(
    client: &Client,
    receive: &mut PartReceiver,
    metadata: &SealedJobMetadata,
) -> Result<(EncryptedMatrix<f64>, f64), AttemptError> {
    let signal_length = metadata.parameters.transform.get_signal_length();
    let expected_bytes = metadata.parameters.settings.atoms * signal_length * size_of::<T>();
    let mut atom_bytes = Vec::new();
    let mut norm_count = 0;
    let mut total_norm = 0.0_f64;
    let mut sampled_indices = metadata.sample.iter_signal_indices().peekable();
    let mut sampled_norms = Vec::new();
    while atom_bytes.len() <= expected_bytes
        && norm_count <= metadata.signal_count
        && let Some(part) = receive()?
    {
        match part {
            Part::Atoms(bytes) => atom_bytes.extend_from_slice(&bytes),
            Part::ResidualNorms(bytes) => {
                let norms = protocol::decode_values::<T>(&bytes).map_err(ReplyError::Malformed)?;
                let range = norm_count..norm_count + norms.len() as u64;
                while let Some(index) = sampled_indices.next_if(|index| range.contains(index)) {
                    sampled_norms.push(norms[(index - range.start) as usize].to_f64());
                }
                norm_count = range.end;
                total_norm = total_norm.hypot(compute_norm(&norms));
            }
            Part::Summary(_) => return Err(ReplyError::Invalid("second summary").into()),
        }
    }
    for (name, actual, expected) in [
        ("bytes of atoms", atom_bytes.len() as u64, expected_bytes as u64),
        ("residual norms", norm_count, metadata.signal_count),
    ] {
        if actual != expected {
            return Err(ReplyError::CountMismatch { name, actual, expected }.into());
        }
    }
    if !total_norm.is_finite() {
        return Err(ReplyError::Invalid("residual norm").into());
    }
    let atoms = EncryptedMatrix::<T>::deserialize_rows(&atom_bytes, signal_length)
        .map_err(ReplyError::Malformed)?;
    if !atoms.view().iter_rows().all(|atom| (compute_norm(atom) - 1.0).abs() < T::EPSILON.sqrt()) {
        return Err(ReplyError::AtomNorm.into());
    }
    let reported = ReportedTrainingResult { atoms: atoms.view(), sampled_norms, total_norm };
    let total_norm = verify_dictionary(metadata, &reported, &mut create_secure_rng()?, client)?;
    Ok((atoms.cast(), total_norm / (norm_count as f64 * signal_length as f64).sqrt()))
}

fn check_training_history(
    settings: &Settings,
    history: &[IterationStats],
    stop_reason: StopReason,
) -> Result<(), ReplyError> {
    let is_complete = match stop_reason {
        StopReason::Iterations => history.len() == settings.iterations,
        StopReason::Converged => {
            settings.convergence.is_some() && (2..=settings.iterations).contains(&history.len())
        }
    };
    if is_complete && history.iter().all(|stats| (0.0..f64::INFINITY).contains(&stats.rms)) {
        return Ok(());
    }
    Err(ReplyError::History { actual: history.len(), expected: settings.iterations })
}
