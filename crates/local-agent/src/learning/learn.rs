//! Submits a learning job, fetches its model and deletes the job.

use shared::with_precision;
use signals::Input;

use super::LearnOptions;
use super::request::LearnRequest;
use crate::backend::remote::learning as backend;
use crate::client::{Client, jobs};
use crate::crypto::{Key, ModelCipher};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::UnlockedModel;

/// Learns a model and passes it to `save`. Deletes the job on cancellation, and after `save`
/// succeeds unless `options.keep_upload` is set. After any other error, a remote server retains the
/// job.
pub fn learn_model<R>(
    client: &Client,
    key: &Key,
    inputs: &[Input],
    options: &LearnOptions,
    save: impl FnOnce(UnlockedModel) -> Result<R>,
) -> Result<R> {
    let request = LearnRequest::new(inputs, options)?;
    if let (Some(atoms), 0) = (&request.initial_atoms, options.settings.iterations) {
        let parameters = with_precision!(request.spec.precision(), T => {
            request.build_training_job::<T>(key, client)?.parameters
        });
        let cipher = parameters.create_cipher(key);
        let atoms = cipher.encrypt_atoms(atoms.view(), client)?;
        return save(UnlockedModel::new(key, key, parameters, cipher, atoms, Vec::new(), None)?);
    }
    let (job_id, cipher) = submit_request(client, key, &request)?;
    let model = backend::fetch_model(
        client,
        key,
        &job_id,
        Some(cipher),
        request.input_metadata.sample_scale,
    );
    if !client.is_remote() {
        // No later command can fetch a job from the embedded server.
        jobs::try_delete_job(client, &job_id);
        return save(model?);
    }
    match model.map(save) {
        Ok(Ok(saved)) => {
            if !options.keep_upload {
                jobs::delete_finished_job(client, &job_id);
            }
            Ok(saved)
        }
        Err(Error::Cancelled) | Ok(Err(Error::Cancelled)) => {
            jobs::try_delete_job(client, &job_id);
            Err(Error::Cancelled)
        }
        Err(error) if error.kind() != ErrorKind::Connection => Err(error),
        Err(error) | Ok(Err(error)) => Err(Error::ModelNotFetched { job_id, source: error.into() }),
    }
}

/// Uploads a job, and returns its id.
pub fn submit_job(
    client: &Client,
    key: &Key,
    inputs: &[Input],
    options: &LearnOptions,
) -> Result<String> {
    Ok(submit_request(client, key, &LearnRequest::new(inputs, options)?)?.0)
}

fn submit_request(
    client: &Client,
    key: &Key,
    request: &LearnRequest,
) -> Result<(String, ModelCipher)> {
    with_precision!(request.spec.precision(), T => {
        let job = request.build_training_job::<T>(key, client)?;
        let cipher = job.parameters.create_cipher(key);
        Ok((backend::submit_job(client, key, &cipher, job)?, cipher))
    })
}
