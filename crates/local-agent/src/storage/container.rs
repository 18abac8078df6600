//! The container of every file: a header, length-prefixed sections, and a checksum.
//!
//! A sealed section's associated data is the hash of all preceding bytes. A sealed section
//! therefore authenticates the header and the earlier public sections, and cannot be moved within a
//! file or to another file.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use super::FileKind;
use super::header::{ContainerHeader, RawHeader};
use crate::crypto::{Key, Sealer};
use crate::error::{CorruptionError, Error, FileError, KeyError, Result};

const CHECKSUM_BYTES: usize = 8;

/// A byte sink, and its path for error messages.
pub type WriterWithPath<'a> = (&'a mut dyn Write, &'a Path);

/// Returns the bytes that `write_contents` writes, and the return value of `write_contents`.
pub fn write_to_memory<R>(
    write_contents: impl FnOnce(WriterWithPath) -> Result<R>,
) -> Result<(Vec<u8>, R)> {
    let mut bytes = Vec::new();
    write_contents((&mut bytes, Path::new("memory"))).map(|result| (bytes, result))
}

/// Serializes `value` as the contents of a section.
pub fn serialize_to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    // The capacity fits a sealed secret, so that no reallocation leaves a copy in freed memory.
    let mut bytes = Vec::with_capacity(256);
    postcard::to_extend(value, &mut bytes).map_err(FileError::Serialization)?;
    Ok(bytes)
}

/// A section value whose encoding differs between format versions. Only `FORMAT_VERSION` is
/// written.
pub trait VersionedSection: DeserializeOwned {
    /// The type stored in format version 1. Its definition must not change.
    type Version1: DeserializeOwned;

    fn from_version1(stored: Self::Version1) -> Self;
}

pub struct ContainerWriter<W> {
    sink: W,
    path: PathBuf,
    hasher: Zeroizing<blake3::Hasher>,
}

impl<W: Write> ContainerWriter<W> {
    /// Writes `header` to `sink`. `path` identifies `sink` in error messages.
    pub fn new(sink: W, path: &Path, header: ContainerHeader) -> Result<Self> {
        let mut writer = Self { sink, path: path.into(), hasher: Zeroizing::default() };
        writer.write_bytes(bytemuck::bytes_of(&RawHeader::from(header)))?;
        Ok(writer)
    }

    /// Appends an unencrypted section.
    pub fn write_public_section(&mut self, section: &[u8]) -> Result<()> {
        let length = u32::try_from(section.len())
            .map_err(|_| FileError::SectionTooLarge { size_bytes: section.len() })?;
        self.write_bytes(&length.to_le_bytes())?;
        self.write_bytes(section)
    }

    pub fn write_sealed_section(&mut self, sealer: &Sealer, mut section: Vec<u8>) -> Result<()> {
        sealer.seal_in_place(self.hasher.finalize().as_bytes(), &mut section)?;
        self.write_public_section(&section)
    }

    /// Returns the number of bytes written, plus the size of the checksum.
    pub fn get_size_bytes(&self) -> u64 {
        self.hasher.count() + CHECKSUM_BYTES as u64
    }

    pub fn finish(mut self) -> Result<W> {
        let hash = self.hasher.finalize();
        self.write_bytes(&hash.as_bytes()[..CHECKSUM_BYTES])?;
        Ok(self.sink)
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.sink.write_all(bytes).map_err(Error::map_io_error(&self.path))
    }
}

pub struct ContainerReader<R> {
    source: R,
    name: String,
    header: ContainerHeader,
    version: u8,
    hasher: Zeroizing<blake3::Hasher>,
}

impl ContainerReader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::map_io_error(path))?;
        Self::new(BufReader::new(file), path.display())
    }
}

impl<R: Read> ContainerReader<R> {
    /// Reads and validates the header of `source`. `name` identifies `source` in error messages.
    pub fn new(mut source: R, name: impl Display) -> Result<Self> {
        let name = name.to_string();
        let raw =
            RawHeader::from_reader(&mut source).map_err(Error::map_io_error(name.as_ref()))?;
        let mut hasher = Zeroizing::new(blake3::Hasher::new());
        hasher.update(bytemuck::bytes_of(&raw));
        Ok(Self { source, header: raw.parse_header(&name)?, version: raw.version, name, hasher })
    }

    pub fn header(&self) -> ContainerHeader {
        self.header
    }

    /// Returns the format version of the file.
    pub fn version(&self) -> u8 {
        self.version
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn require_kind(self, kind: FileKind) -> Result<Self> {
        if self.header.kind == kind {
            return Ok(self);
        }
        Err(FileError::WrongKind { name: self.name, actual: self.header.kind, expected: kind }
            .into())
    }

    /// Returns the key that created this file. Fails unless `key` is the creator key or its owner
    /// key.
    pub fn resolve_creator_key(&self, key: &Key) -> Result<Key> {
        key.resolve_key(self.header.key_ids).ok_or_else(|| {
            let expected = self.header.key_ids.key_id;
            KeyError::Mismatch { name: self.name.clone(), expected, actual: key.ids().key_id }
                .into()
        })
    }

    pub fn read_public_section(&mut self) -> Result<Vec<u8>> {
        let length = self.read_exact_bytes(4)?;
        self.read_exact_bytes(u32::from_le_bytes(bytemuck::pod_read_unaligned(&length)) as usize)
    }

    pub fn read_sealed_section(&mut self, sealer: &Sealer) -> Result<Vec<u8>> {
        let context = self.hasher.finalize();
        let mut section = self.read_public_section()?;
        let result = sealer.open_in_place(context.as_bytes(), &mut section).map(|()| section);
        result.ok_or_else(|| self.create_corruption_error(CorruptionError::Authentication))
    }

    /// Decrypts the next section with the first of `sealers` that authenticates it, or returns
    /// `None` if no sealer does.
    pub fn try_read_sealed_section(
        &mut self,
        sealers: impl Iterator<Item = Result<Sealer>>,
    ) -> Result<Option<Vec<u8>>> {
        let context = self.hasher.finalize();
        let sealed_section = self.read_public_section()?;
        for sealer in sealers {
            let mut section = sealed_section.clone();
            if sealer?.open_in_place(context.as_bytes(), &mut section).is_some() {
                return Ok(Some(section));
            }
        }
        Ok(None)
    }

    pub fn deserialize_public_section<V: DeserializeOwned>(&mut self) -> Result<V> {
        let section = self.read_public_section()?;
        self.deserialize_section(section)
    }

    pub fn deserialize_sealed_section<V: DeserializeOwned>(
        &mut self,
        sealer: &Sealer,
    ) -> Result<V> {
        let section = self.read_sealed_section(sealer)?;
        self.deserialize_section(section)
    }

    /// Like [`Self::deserialize_sealed_section`], in the encoding of the file's version.
    pub fn deserialize_versioned_section<V: VersionedSection>(
        &mut self,
        sealer: &Sealer,
    ) -> Result<V> {
        match self.version {
            1 => self.deserialize_sealed_section(sealer).map(V::from_version1),
            _ => self.deserialize_sealed_section(sealer),
        }
    }

    /// Deserializes `section`, and then zeroizes it.
    pub fn deserialize_section<V: DeserializeOwned>(&self, section: Vec<u8>) -> Result<V> {
        postcard::from_bytes(&Zeroizing::new(section))
            .map_err(|_| self.create_corruption_error(CorruptionError::Invalid("section")))
    }

    /// Verifies that the remaining bytes are exactly the correct checksum.
    pub fn finish(&mut self) -> Result<()> {
        let hash = self.hasher.finalize();
        let rest = self.read_bytes_up_to(CHECKSUM_BYTES + 1)?;
        self.verify_checksum(hash, &rest)
    }

    /// Skips the remaining sections and verifies the checksum, which needs no key.
    pub fn skip_remaining_and_finish(&mut self) -> Result<()> {
        let mut tail = Vec::new();
        loop {
            let block = self.read_bytes_up_to(1 << 16)?;
            if block.is_empty() {
                return self.verify_checksum(self.hasher.finalize(), &tail);
            }
            tail.extend(block);
            let hashed_count = tail.len().saturating_sub(CHECKSUM_BYTES);
            self.hasher.update(tail.drain(..hashed_count).as_slice());
        }
    }

    pub fn create_corruption_error(&self, cause: impl Into<CorruptionError>) -> Error {
        Error::from_corruption(&self.name, cause)
    }

    fn verify_checksum(&self, hash: blake3::Hash, stored: &[u8]) -> Result<()> {
        let is_valid = stored == &hash.as_bytes()[..CHECKSUM_BYTES];
        if is_valid { Ok(()) } else { Err(self.create_corruption_error(CorruptionError::Checksum)) }
    }

    fn read_exact_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let bytes = self.read_bytes_up_to(length)?;
        if bytes.len() < length {
            return Err(self.create_corruption_error(CorruptionError::Truncated));
        }
        self.hasher.update(&bytes);
        Ok(bytes)
    }

    /// Reads at most `length` bytes. `length` is untrusted, so at most 1 MiB is preallocated.
    fn read_bytes_up_to(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(1 << 20));
        let result = (&mut self.source).take(length as u64).read_to_end(&mut bytes);
        result.map_err(Error::map_io_error(self.name.as_ref()))?;
        Ok(bytes)
    }
}
