use std::path::Path;
use std::sync::Arc;

use shared::Cancellation;
use shared::linalg::{MatrixRef, Real};
use shared::pursuit::Codes;
use signals::{Dataset, Input};

use crate::Result;
use crate::backend::remote::learning::fetch_model;
use crate::classification::{self, Classifier, ClassifierOptions, Prediction};
use crate::client::{Client, Job, Remote, jobs};
use crate::coding::{EncodeOptions, EncodeReport, encode, unshuffle};
use crate::compression::{CompressReport, CompressionTarget, compress};
use crate::crypto::Key;
use crate::learning::{self, LearnOptions};
use crate::model::Model;
use crate::progress::Observer;
use crate::storage::container::{ContainerReader, write_to_memory};
use crate::storage::{Destination, FileKind, PublicModel};

/// Runs the operations that need a server.
///
/// An `Agent`'s methods block, and may be called from several threads at once. In async code, call
/// them inside `spawn_blocking`.
pub struct Agent {
    client: Client,
}

impl Agent {
    /// Runs the server inside this process, on rayon's global pool.
    #[cfg(feature = "embedded")]
    pub fn embedded() -> Result<Self> {
        Self::start_embedded_with_observer(None, Arc::new(()))
    }

    /// Like [`Self::embedded`], with an `observer` and an optional pool of `thread_count` threads.
    #[cfg(feature = "embedded")]
    pub fn start_embedded_with_observer(
        thread_count: Option<usize>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        Ok(Self { client: Client::start_embedded(thread_count, observer)? })
    }

    /// Connects to a remote server, and checks that the server accepts `remote.token`.
    pub fn connect(remote: &Remote) -> Result<Self> {
        Self::connect_with_observer(remote, Arc::new(()))
    }

    /// Like [`Self::connect`], with an `observer` for progress and cancellation.
    pub fn connect_with_observer(remote: &Remote, observer: Arc<dyn Observer>) -> Result<Self> {
        Ok(Self { client: Client::connect(remote, observer)? })
    }

    /// Returns whether the server is a separate process.
    pub fn is_remote(&self) -> bool {
        self.client.is_remote()
    }

    /// Learns a dictionary on the ciphertext of `inputs`. Deletes the job on cancellation. Also
    /// deletes the job after the model is verified, unless `options.keep_upload` is set.
    pub fn learn(&self, key: &Key, inputs: &[Input], options: &LearnOptions) -> Result<Model> {
        self.learn_and_save(key, inputs, options, Ok)
    }

    /// Like [`Self::learn`], but a remote server keeps the job until `save` has succeeded.
    pub fn learn_and_save<R>(
        &self,
        key: &Key,
        inputs: &[Input],
        options: &LearnOptions,
        save: impl FnOnce(Model) -> Result<R>,
    ) -> Result<R> {
        learning::learn_model(&self.client, key, inputs, options, |model| save(Model(model)))
    }

    /// Returns `model` after one more pass of online learning over `signals`. The server encodes
    /// each mini-batch with the model's settings, and the atoms are updated locally.
    pub fn adapt_model<T: Real>(&self, model: &Model, signals: MatrixRef<T>) -> Result<Model> {
        learning::adapt_model(&self.client, &model.0, signals).map(Model)
    }

    /// Uploads a learning job, and returns its id for a later [`Self::fetch`].
    pub fn submit_job(
        &self,
        key: &Key,
        inputs: &[Input],
        options: &LearnOptions,
    ) -> Result<String> {
        learning::submit_job(&self.client, key, inputs, options)
    }

    /// Waits for the job `job_id` and returns its model. `key` is the job's key or its owner key.
    pub fn fetch(&self, key: &Key, job_id: &str) -> Result<Model> {
        fetch_model(&self.client, key, job_id, None, 1.0).map(Model)
    }

    /// Returns this tenant's jobs, oldest first.
    pub fn list_jobs(&self) -> Result<Vec<Job>> {
        jobs::list_jobs(&self.client)
    }

    /// Reports the progress of the job `job_id` until the job terminates. Returns an error if the
    /// job failed or was cancelled.
    pub fn watch_job(&self, job_id: &str) -> Result<Job> {
        jobs::watch_job(&self.client, job_id, 1.0)
    }

    /// Cancels the job `job_id`. The server retains the job record.
    pub fn cancel_job(&self, job_id: &str) -> Result<Job> {
        jobs::cancel_job(&self.client, job_id)
    }

    /// Cancels the job `job_id` and deletes all of the job's data on the server.
    pub fn delete_job(&self, job_id: &str) -> Result<()> {
        jobs::delete_job(&self.client, job_id)
    }

    /// Encodes the inputs into the file `output`. Tables and waveforms may exceed memory.
    pub fn encode(
        &self,
        model: &Model,
        inputs: &[Input],
        options: &EncodeOptions,
        output: impl Into<Destination>,
    ) -> Result<EncodeReport> {
        let output = output.into().protect_paths(inputs.iter().filter_map(Input::path));
        output.write_container(FileKind::Codes, |sink| {
            encode::write_codes(&self.client, &model.0, inputs, options, sink)
        })
    }

    /// Like [`Self::encode`], but returns the bytes of the file.
    pub fn encode_bytes(
        &self,
        model: &Model,
        inputs: &[Input],
        options: &EncodeOptions,
    ) -> Result<(Vec<u8>, EncodeReport)> {
        write_to_memory(|sink| encode::write_codes(&self.client, &model.0, inputs, options, sink))
    }

    /// Returns the sparse codes of the inputs' signals, in order, computed in the precision `T`.
    pub fn codes<T: Real>(
        &self,
        model: &Model,
        inputs: &[Input],
        options: &EncodeOptions,
    ) -> Result<Codes<T>> {
        self.compute_code_blocks(model, inputs, options).map(unshuffle::concatenate_codes)
    }

    /// Like [`Self::codes`], but returns each input's codes in consecutive blocks, which avoids
    /// copying them into one buffer.
    pub fn compute_code_blocks<T: Real>(
        &self,
        model: &Model,
        inputs: &[Input],
        options: &EncodeOptions,
    ) -> Result<Vec<Vec<Codes<T>>>> {
        encode::compute_code_blocks(&self.client, &model.0, inputs, options)
    }

    /// Compresses images or waveforms into the file `output`. Each input meets `target`.
    pub fn compress(
        &self,
        model: &Model,
        inputs: &[Input],
        target: CompressionTarget,
        output: impl Into<Destination>,
    ) -> Result<CompressReport> {
        let output = output.into().protect_paths(inputs.iter().filter_map(Input::path));
        output.write_container(FileKind::Compressed, |sink| {
            compress::compress_inputs(&self.client, &model.0, inputs, target, sink)
        })
    }

    /// Like [`Self::compress`], but returns the bytes of the file.
    pub fn compress_bytes(
        &self,
        model: &Model,
        inputs: &[Input],
        target: CompressionTarget,
    ) -> Result<(Vec<u8>, CompressReport)> {
        write_to_memory(|sink| {
            compress::compress_inputs(&self.client, &model.0, inputs, target, sink)
        })
    }

    /// Compresses a file that [`Model::encrypt`] wrote. Needs no key.
    pub fn compress_encrypted(
        &self,
        model: &PublicModel,
        file: impl AsRef<Path>,
        target: CompressionTarget,
        output: impl Into<Destination>,
    ) -> Result<CompressReport> {
        let open_reader = || ContainerReader::open(file.as_ref());
        output.into().protect_paths([&file]).write_container(FileKind::Compressed, |sink| {
            compress::compress_encrypted(&self.client, model, open_reader, target, sink)
        })
    }

    /// Like [`Self::compress_encrypted`], but takes and returns the bytes of the files.
    pub fn compress_encrypted_bytes(
        &self,
        model: &PublicModel,
        encrypted: &[u8],
        target: CompressionTarget,
    ) -> Result<(Vec<u8>, CompressReport)> {
        let open_reader = || ContainerReader::new(encrypted, "the encrypted file");
        write_to_memory(|sink| {
            compress::compress_encrypted(&self.client, model, open_reader, target, sink)
        })
    }

    /// Trains a classifier on `dataset`. The projection is fitted locally, and the server learns
    /// the atoms of large classes on ciphertext.
    pub fn train_classifier(
        &self,
        key: &Key,
        dataset: &Dataset,
        options: &ClassifierOptions,
    ) -> Result<Classifier> {
        classification::train_classifier(&self.client, key, dataset, options)
    }

    /// Encodes each projected row of `samples` on the server, and predicts each row's class
    /// locally.
    pub fn classify(
        &self,
        classifier: &Classifier,
        samples: MatrixRef<f64>,
    ) -> Result<Vec<Prediction>> {
        classification::classify_samples(&self.client, classifier, samples)
    }
}

/// Polls the agent's [`Observer`].
impl Cancellation for Agent {
    fn is_cancelled(&self) -> bool {
        self.client.is_cancelled()
    }
}
