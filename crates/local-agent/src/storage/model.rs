//! A model file: the sections of a [`PublicModel`], then the sealed parameters and summary.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use shared::learn::{IterationStats, StopReason};
use shared::linalg::{Matrix, MatrixRef, Precision};
use shared::{Cancellation, with_precision};
use signals::Input;

use super::container::{ContainerReader, ContainerWriter, VersionedSection, serialize_to_bytes};
use super::model_parameters::{ModelParameters, ModelParametersV1};
use super::{ContainerHeader, FileKind, PublicModel};
use crate::crypto::{EncryptedMatrix, Key, ModelCipher};
use crate::error::{CorruptionError, Error, FileError, Result};

/// The statistics of a model's training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainingSummary {
    /// The number of training signals.
    pub signal_count: u64,
    /// The RMS error per sample of the training signals, with the final atoms.
    pub rms: f64,
    /// The statistics of each iteration, as the server reported them.
    pub history: Vec<IterationStats>,
    /// The reason that training stopped.
    pub stop_reason: StopReason,
}

impl VersionedSection for (ModelParameters, Option<TrainingSummary>) {
    type Version1 = (ModelParametersV1, Option<TrainingSummary>);

    fn from_version1((parameters, training): Self::Version1) -> Self {
        (parameters.into(), training)
    }
}

/// A model whose sealed section has been decrypted.
pub struct UnlockedModel {
    pub public: PublicModel,
    pub parameters: ModelParameters,
    pub training: Option<TrainingSummary>,
    pub cipher: ModelCipher,
    creator_key: Key,
    /// The key that opened the model. Files created with the model are sealed with this key, so a
    /// device cannot open the files that its owner created with the device's model.
    pub caller_key: Key,
    decrypted_atoms: OnceLock<Matrix<f64>>,
}

impl UnlockedModel {
    pub fn new(
        creator_key: &Key,
        caller_key: &Key,
        parameters: ModelParameters,
        cipher: ModelCipher,
        atoms: EncryptedMatrix<f64>,
        prior: Vec<u8>,
        training: Option<TrainingSummary>,
    ) -> Result<Self> {
        let transform = serialize_to_bytes(&parameters.transform)?;
        let model_id = cipher.derive_model_id(&[&transform, atoms.as_ref(), &prior]);
        let header =
            ContainerHeader { kind: FileKind::Model, key_ids: creator_key.ids(), model_id };
        // Untrained atoms are imported from the user, and are stored in f64 to avoid rounding.
        let precision = if training.is_some() { parameters.precision } else { Precision::F64 };
        Ok(Self {
            public: PublicModel { header, precision, atoms, prior },
            parameters,
            training,
            cipher,
            creator_key: creator_key.clone(),
            caller_key: caller_key.clone(),
            decrypted_atoms: OnceLock::new(),
        })
    }

    /// Returns a model with the plaintext `atoms` under the same rotation.
    pub fn with_atoms(
        &self,
        atoms: MatrixRef<f64>,
        training: Option<TrainingSummary>,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let Self { public, parameters, cipher, creator_key, caller_key, .. } = self;
        let atoms = cipher.encrypt_atoms(atoms, cancellation)?;
        // The atoms are rounded to the stored precision, so that saving does not change the codes.
        let atoms = with_precision!(parameters.precision, T => atoms.cast::<T>().cast());
        let prior = public.prior.clone();
        let cipher = cipher.clone();
        Self::new(creator_key, caller_key, parameters.clone(), cipher, atoms, prior, training)
    }

    pub fn from_reader(reader: ContainerReader<impl Read>, key: &Key) -> Result<Self> {
        let mut reader = reader.require_kind(FileKind::Model)?;
        let creator_key = reader.resolve_creator_key(key)?;
        let public = PublicModel::read_sections(&mut reader)?;
        let (parameters, training): (ModelParameters, Option<TrainingSummary>) =
            reader.deserialize_versioned_section(&creator_key.create_sealer())?;
        reader.finish()?;
        if parameters.transform.get_signal_length() != public.atoms.view().column_count() {
            return Err(reader.create_corruption_error(CorruptionError::Invalid("atom length")));
        }
        let cipher = parameters.create_cipher(&creator_key);
        let caller_key = key.clone();
        let decrypted_atoms = OnceLock::new();
        Ok(Self { public, parameters, training, cipher, creator_key, caller_key, decrypted_atoms })
    }

    /// Returns `model_path` if it is not a directory. Otherwise returns the path of the model in
    /// that directory whose id matches the header of `file`.
    pub fn find_model_path(file: &Path, model_path: &Path, key: &Key) -> Result<PathBuf> {
        // The caller reopens `file`, so it must be a regular file and not a pipe.
        if file.exists() && !file.is_file() {
            return Err(FileError::NotRegularFile { path: file.into() }.into());
        }
        let reader = ContainerReader::open(file)?;
        reader.resolve_creator_key(key)?;
        if !model_path.is_dir() {
            return Ok(model_path.into());
        }
        let model_id = reader.header().model_id;
        let is_match = |candidate: &PathBuf| {
            candidate.is_file()
                && ContainerReader::open(candidate)
                    .and_then(|reader| reader.require_kind(FileKind::Model))
                    .is_ok_and(|reader| reader.header().model_id == model_id)
        };
        let entries = model_path.read_dir().map_err(Error::map_io_error(model_path))?;
        entries.flatten().map(|entry| entry.path()).find(is_match).ok_or_else(|| {
            let name = reader.name().into();
            FileError::ModelNotFound { name, model_id, directory: model_path.into() }.into()
        })
    }

    pub fn write_container<W: Write>(&self, sink: W, path: &Path) -> Result<W> {
        let mut writer = ContainerWriter::new(sink, path, self.public.header)?;
        self.public.write_sections(&mut writer)?;
        let section = serialize_to_bytes(&(&self.parameters, &self.training))?;
        writer.write_sealed_section(&self.creator_key.create_sealer(), section)?;
        writer.finish()
    }

    pub fn match_columns<'a>(&self, inputs: &[Input<'a>]) -> Result<Vec<Input<'a>>> {
        let schema = &self.parameters.inputs.schema;
        Ok(signals::match_columns(inputs, schema, self.parameters.transform)?)
    }

    /// Returns the plaintext atoms, which are cached after the first call.
    pub fn decrypt_atoms(
        &self,
        cancellation: &dyn Cancellation,
    ) -> shared::Result<MatrixRef<'_, f64>> {
        if let Some(atoms) = self.decrypted_atoms.get() {
            return Ok(atoms.view());
        }
        // Decryption runs outside `get_or_init` to avoid re-entry; see
        // `ModelCipher::derive_rotation`.
        let atoms =
            self.cipher.decrypt_rows(self.public.atoms.to_normalized().view(), cancellation)?;
        Ok(self.decrypted_atoms.get_or_init(|| atoms).view())
    }

    /// Creates the header for a file of `kind` that is created with this model.
    pub fn create_header(&self, kind: FileKind) -> ContainerHeader {
        ContainerHeader { kind, key_ids: self.caller_key.ids(), model_id: self.public.id() }
    }

    /// Returns the key that opens the file in `reader`, which must have been made with this model.
    pub fn resolve_file_key(&self, reader: &ContainerReader<impl Read>) -> Result<Key> {
        let key = reader.resolve_creator_key(&self.caller_key)?;
        self.public.check_model_id(reader).map(|()| key)
    }
}
