//! The public sections of a model file: the atoms' format, the rotated atoms and the prior.

use std::io::{Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use shared::codec::Codebook;
use shared::linalg::{Precision, find_max_magnitude};
use shared::{protocol, with_precision};

use super::container::{ContainerReader, ContainerWriter, serialize_to_bytes};
use super::{ContainerHeader, FileKind};
use crate::crypto::{EncryptedMatrix, Id, KeyIds};
use crate::error::{CorruptionError, Error, FileError, Result};

#[derive(Serialize, Deserialize)]
struct AtomFormat {
    precision: Precision,
    signal_length: usize,
}

/// The public sections of a model: its rotated atoms and prior. They can be read without the key.
pub struct PublicModel {
    pub(super) header: ContainerHeader,
    /// The precision of the stored atoms, which may exceed `ModelParameters::precision`.
    pub(super) precision: Precision,
    pub(super) atoms: EncryptedMatrix<f64>,
    /// The atoms' co-occurrence statistics; empty unless the model was learned for compression.
    pub(crate) prior: Vec<u8>,
}

impl PublicModel {
    /// Reads the public part of a model file. It is checked for corruption, but not authenticated.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_reader(ContainerReader::open(path.as_ref())?)
    }

    /// Like [`Self::open`], from the bytes of a model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_reader(ContainerReader::new(bytes, "the model")?)
    }

    fn from_reader(reader: ContainerReader<impl Read>) -> Result<Self> {
        let mut reader = reader.require_kind(FileKind::Model)?;
        let model = Self::read_sections(&mut reader)?;
        reader.skip_remaining_and_finish()?;
        Ok(model)
    }

    /// Returns the model id, which is stored in the header of every file created with this model.
    pub fn id(&self) -> Id {
        self.header.model_id
    }

    /// Returns the ids of the key that made the model.
    pub fn key_ids(&self) -> KeyIds {
        self.header.key_ids
    }

    /// Returns the rotated atoms, one per row.
    pub fn atoms(&self) -> &EncryptedMatrix<f64> {
        &self.atoms
    }

    pub(crate) fn build_codebook(&self) -> Result<Codebook> {
        Codebook::new(&self.atoms.to_quantized_atoms(), &self.prior)
            .map_err(|cause| Error::from_corruption("the model", cause))
    }

    /// Fails unless the file in `reader` was made with this model.
    pub(crate) fn check_model_id(&self, reader: &ContainerReader<impl Read>) -> Result<()> {
        let expected = reader.header().model_id;
        if expected == self.id() {
            return Ok(());
        }
        Err(FileError::ModelMismatch { name: reader.name().into(), expected, actual: self.id() }
            .into())
    }

    pub(super) fn read_sections(reader: &mut ContainerReader<impl Read>) -> Result<Self> {
        let AtomFormat { precision, signal_length } = reader.deserialize_public_section()?;
        let bytes = reader.read_public_section()?;
        let atoms: EncryptedMatrix<f64> = with_precision!(precision, T => {
            EncryptedMatrix::<T>::deserialize_rows(&bytes, signal_length).map(|atoms| atoms.cast())
        })
        .and_then(|atoms| find_max_magnitude(atoms.view()).map(|_| atoms))
        .map_err(|error| reader.create_corruption_error(error))?;
        if signal_length > protocol::MAX_SIGNAL_LENGTH
            || !(1..=protocol::MAX_ATOMS).contains(&atoms.row_count())
        {
            return Err(
                reader.create_corruption_error(CorruptionError::Invalid("dictionary shape"))
            );
        }
        let prior = reader.read_public_section()?;
        Ok(Self { header: reader.header(), precision, atoms, prior })
    }

    pub(super) fn write_sections(&self, writer: &mut ContainerWriter<impl Write>) -> Result<()> {
        let signal_length = self.atoms.view().column_count();
        let format = AtomFormat { precision: self.precision, signal_length };
        writer.write_public_section(&serialize_to_bytes(&format)?)?;
        with_precision!(self.precision, T => {
            writer.write_public_section(self.atoms.cast::<T>().as_ref())
        })?;
        writer.write_public_section(&self.prior)
    }
}
