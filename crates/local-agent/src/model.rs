use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};

use shared::learn::Settings;
use shared::linalg::{MatrixRef, Precision};
use shared::{Cancellation, run_to_completion};
use signals::{ColumnSchema, DecodedInput, Input, SignalTransform};

use crate::Result;
use crate::coding::{decode, export};
use crate::compression::{EncryptReport, encrypt};
use crate::crypto::{Id, Key};
use crate::storage::container::{ContainerReader, write_to_memory};
use crate::storage::{Destination, FileKind, PublicModel, TrainingSummary, UnlockedModel};

/// A learned dictionary, unlocked with its key. Its methods run locally, without a server.
pub struct Model(pub(crate) UnlockedModel);

impl Model {
    /// Reads a model file that was created with `key` or a device key derived from `key`.
    pub fn open(path: impl AsRef<Path>, key: &Key) -> Result<Self> {
        UnlockedModel::from_reader(ContainerReader::open(path.as_ref())?, key).map(Self)
    }

    /// Like [`Self::open`], from the bytes of a model file.
    pub fn from_bytes(bytes: &[u8], key: &Key) -> Result<Self> {
        UnlockedModel::from_reader(ContainerReader::new(bytes, "the model")?, key).map(Self)
    }

    /// Opens the model that was used to create `file`. `model_path` is the model file or a
    /// directory that contains it.
    pub fn open_for_file(file: &Path, model_path: &Path, key: &Key) -> Result<Self> {
        Self::open(UnlockedModel::find_model_path(file, model_path, key)?, key)
    }

    /// Writes the model file to `output`. The file contains no key.
    pub fn save(&self, output: impl Into<Destination>) -> Result<()> {
        output.into().write_container(FileKind::Model, |(sink, path)| {
            self.0.write_container(sink, path).map(drop)
        })
    }

    /// Returns the bytes that [`Self::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.write_container(Vec::new(), Path::new("the model"))
    }

    /// Returns the model id, which is stored in the header of every file created with this model.
    pub fn id(&self) -> Id {
        self.0.public.id()
    }

    /// Returns the model's public sections, which can be read without the key.
    pub fn public(&self) -> &PublicModel {
        &self.0.public
    }

    /// Returns the transform that splits an input into signals.
    pub fn transform(&self) -> SignalTransform {
        self.0.parameters.transform
    }

    /// Returns the precision of training.
    pub fn precision(&self) -> Precision {
        self.0.parameters.precision
    }

    /// Returns the training settings, in the signals' units: 8-bit intensity levels for an image.
    pub fn settings(&self) -> &Settings {
        &self.0.parameters.settings
    }

    /// Returns the Lasso weight in the units of the training inputs, or `None` if no weight was
    /// set.
    pub fn alpha(&self) -> Option<f64> {
        self.0.parameters.inputs.alpha
    }

    /// Returns the scale factor from signal units to training input units: 257 for 16-bit images.
    pub fn sample_scale(&self) -> f64 {
        self.0.parameters.inputs.sample_scale
    }

    /// Returns the signal columns of the training table.
    pub fn schema(&self) -> &ColumnSchema {
        &self.0.parameters.inputs.schema
    }

    /// Returns the model with its column `schema` replaced, for a model learned from in-memory
    /// rows.
    pub fn with_schema(mut self, schema: ColumnSchema) -> Self {
        self.0.parameters.inputs.schema = schema;
        self
    }

    /// Returns `inputs` with each text table's signal columns matched to the model's schema, by
    /// name if both have column names. Every encoding method applies this matching automatically.
    pub fn match_columns<'a>(&self, inputs: &[Input<'a>]) -> Result<Vec<Input<'a>>> {
        self.0.match_columns(inputs)
    }

    /// Returns the training summary, or `None` if the atoms were imported without training.
    pub fn training(&self) -> Option<&TrainingSummary> {
        self.0.training.as_ref()
    }

    /// Returns the decrypted atoms: one per row, each of unit norm.
    pub fn atoms(&self) -> MatrixRef<'_, f64> {
        run_to_completion(|cancellation| self.0.decrypt_atoms(cancellation))
    }

    /// Like [`Self::atoms`], polling `cancellation`. The first call derives the rotation, which
    /// takes seconds for long signals; the result is cached.
    pub fn atoms_cancellable(&self, cancellation: &dyn Cancellation) -> Result<MatrixRef<'_, f64>> {
        Ok(self.0.decrypt_atoms(cancellation)?)
    }

    /// Encrypts images or waveforms into the file `output`. Compressing that file needs no key, but
    /// decoding it does. `rms` is the error bound, in input units, that a later compression must be
    /// able to reach, or `None` to quantize to about one byte per sample.
    pub fn encrypt(
        &self,
        inputs: &[Input],
        rms: Option<f64>,
        output: impl Into<Destination>,
    ) -> Result<EncryptReport> {
        let output = output.into().protect_paths(inputs.iter().filter_map(Input::path));
        output.write_container(FileKind::Encrypted, |sink| {
            encrypt::encrypt_inputs(&self.0, inputs, rms, sink)
        })
    }

    /// Like [`Self::encrypt`], but returns the bytes of the file.
    pub fn encrypt_bytes(
        &self,
        inputs: &[Input],
        rms: Option<f64>,
    ) -> Result<(Vec<u8>, EncryptReport)> {
        write_to_memory(|sink| encrypt::encrypt_inputs(&self.0, inputs, rms, sink))
    }

    /// Decodes a codes, encrypted or compressed file to `output`, in the format given by the
    /// extension of `output`, and returns the paths written. If `file` has several inputs, `output`
    /// is a directory.
    pub fn decode(
        &self,
        file: impl AsRef<Path>,
        output: impl Into<Destination>,
    ) -> Result<Vec<PathBuf>> {
        decode::decode_to_files(&self.0, file.as_ref(), &output.into().protect_paths([&file]))
    }

    /// Like [`Self::decode`], but decodes `bytes` in memory and returns each decoded input.
    pub fn decode_bytes(&self, bytes: &[u8]) -> Result<Vec<DecodedInput>> {
        self.decode_bytes_cancellable(bytes, shared::NEVER_CANCELLED)
    }

    /// Like [`Self::decode_bytes`], polling `cancellation`.
    pub fn decode_bytes_cancellable(
        &self,
        bytes: &[u8],
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<DecodedInput>> {
        decode::decode_to_memory(&self.0, bytes, cancellation)
    }

    /// Writes the decrypted atoms: one per row to `.npy` or CSV, or as a grid to an image file.
    pub fn export_atoms(&self, output: impl Into<Destination>) -> Result<()> {
        export::export_atoms(&self.0, &output.into())
    }

    /// Writes a codes file as a SciPy sparse matrix, with a row for each signal in the input's
    /// order, so that `codes @ atoms` approximates the signals. For oriented patches, the array
    /// `turns` holds the index of each patch's [`Orientation`](signals::Orientation).
    pub fn export_codes(
        &self,
        file: impl AsRef<Path>,
        output: impl Into<Destination>,
    ) -> Result<()> {
        export::export_codes(&self.0, file.as_ref(), &output.into().protect_paths([&file]))
    }
}

impl Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("id", &self.id()).finish_non_exhaustive()
    }
}
