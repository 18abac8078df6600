use std::path::Path;

use serde::Serialize;

use super::compressed::CompressedFileHeader;
use super::container::ContainerReader;
use super::{FileKind, PublicModel};
use crate::Result;
use crate::crypto::Id;

/// The properties of a Sparseveil file that can be read without a key.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FileProperties {
    /// The kind of file.
    pub kind: FileKind,
    /// The format version.
    pub version: u8,
    /// The id of the key that made the file.
    pub key_id: Id,
    /// The id of the owner key, or `None` unless `key_id` identifies a device key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_key_id: Option<Id>,
    /// The id of the model that the file contains or was created with, or `None` if the file has no
    /// model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<Id>,
    /// The number of atoms, or `None` unless the file is a model.
    #[serde(rename = "atoms", skip_serializing_if = "Option::is_none")]
    pub atom_count: Option<usize>,
    /// The number of values per atom, or `None` unless the file is a model.
    #[serde(rename = "length", skip_serializing_if = "Option::is_none")]
    pub signal_length: Option<usize>,
    /// The number of images or waveforms, or `None` unless the file is encrypted or compressed.
    #[serde(rename = "inputs", skip_serializing_if = "Option::is_none")]
    pub input_count: Option<usize>,
    /// Whether the codes are sealed, or `None` unless the file is compressed. A file that was
    /// compressed without the key protects its codes only with a checksum.
    #[serde(rename = "authenticated", skip_serializing_if = "Option::is_none")]
    pub is_authenticated: Option<bool>,
}

/// Reads the properties of a Sparseveil file and verifies its checksum. Needs no key.
pub fn read_file_properties(path: impl AsRef<Path>) -> Result<FileProperties> {
    let mut reader = ContainerReader::open(path.as_ref())?;
    let header = reader.header();
    let model = (header.kind == FileKind::Model)
        .then(|| PublicModel::read_sections(&mut reader))
        .transpose()?;
    let (input_count, is_authenticated) = match header.kind {
        FileKind::Encrypted => (Some(reader.deserialize_public_section()?), None),
        FileKind::Compressed => {
            let CompressedFileHeader { input_count, is_sealed } =
                reader.deserialize_public_section()?;
            (Some(input_count), Some(is_sealed))
        }
        _ => (None, None),
    };
    reader.skip_remaining_and_finish()?;
    let atoms = model.as_ref().map(|model| model.atoms().view());
    Ok(FileProperties {
        kind: header.kind,
        version: reader.version(),
        key_id: header.key_ids.key_id,
        owner_key_id: Some(header.key_ids.owner_id).filter(|&owner| owner != header.key_ids.key_id),
        model_id: Some(header.model_id).filter(|&id| id != Id::default()),
        atom_count: atoms.map(|atoms| atoms.row_count()),
        signal_length: atoms.map(|atoms| atoms.column_count()),
        input_count,
        is_authenticated,
    })
}
