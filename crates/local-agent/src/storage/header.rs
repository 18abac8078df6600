use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::FileKind;
use crate::crypto::{Id, KeyIds};
use crate::error::{CorruptionError, Error, FileError, Result};

const MAGIC: [u8; 8] = *b"SPRSVEIL";
/// The format version of written files. All earlier versions can also be read.
pub const FORMAT_VERSION: u8 = 2;

/// Returns the kind in the header of the file at `path`, or `None` if it is not a readable
/// Sparseveil file.
pub fn detect_file_kind(path: &Path) -> Option<FileKind> {
    let file = path.is_file().then(|| File::open(path))?;
    file.and_then(RawHeader::from_reader).ok()?.parse_kind()
}

/// The header of every file. The header has a separate checksum, so that a corrupted id is not
/// reported as a wrong key or model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContainerHeader {
    pub kind: FileKind,
    pub key_ids: KeyIds,
    /// The id of the file's model, or zero if the file has no model.
    pub model_id: Id,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct RawHeader {
    magic: [u8; 8],
    pub version: u8,
    kind: u8,
    owner_id: [u8; 8],
    key_id: [u8; 8],
    model_id: [u8; 8],
    checksum: [u8; 4],
}

impl RawHeader {
    /// Reads a header, and pads it with zeros if `source` is shorter.
    pub fn from_reader(source: impl Read) -> std::io::Result<Self> {
        let mut bytes = Vec::new();
        source.take(size_of::<Self>() as u64).read_to_end(&mut bytes)?;
        bytes.resize(size_of::<Self>(), 0);
        Ok(bytemuck::pod_read_unaligned(&bytes))
    }

    /// Returns the stored kind, or `None` if `magic` or `kind` is invalid. Does not verify the
    /// checksum.
    pub fn parse_kind(&self) -> Option<FileKind> {
        FileKind::from_byte(self.kind).filter(|_| self.magic == MAGIC)
    }

    pub fn parse_header(&self, name: &str) -> Result<ContainerHeader> {
        let Self { version, .. } = *self;
        if self.magic != MAGIC {
            return Err(FileError::UnknownSignature { name: name.into() }.into());
        }
        if self.checksum != self.compute_checksum() {
            return Err(Error::from_corruption(name, CorruptionError::HeaderChecksum));
        }
        let kind = self.parse_kind().filter(|_| (1..=FORMAT_VERSION).contains(&version));
        let kind =
            kind.ok_or_else(|| FileError::UnsupportedVersion { name: name.into(), version })?;
        let key_ids = KeyIds { owner_id: Id(self.owner_id), key_id: Id(self.key_id) };
        Ok(ContainerHeader { kind, key_ids, model_id: Id(self.model_id) })
    }

    fn compute_checksum(&self) -> [u8; 4] {
        let covered = &bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)];
        let hash = blake3::hash(covered);
        std::array::from_fn(|index| hash.as_bytes()[index])
    }
}

impl From<ContainerHeader> for RawHeader {
    fn from(header: ContainerHeader) -> Self {
        let raw = Self {
            magic: MAGIC,
            version: FORMAT_VERSION,
            kind: header.kind as u8,
            owner_id: header.key_ids.owner_id.0,
            key_id: header.key_ids.key_id.0,
            model_id: header.model_id.0,
            checksum: [0; 4],
        };
        Self { checksum: raw.compute_checksum(), ..raw }
    }
}
