//! A compressed file: a [`CompressedFileHeader`], then a [`CompressedRecord`] for each input.

use std::io::{Read, Write};

use serde::{Deserialize, Serialize};

use super::container::{ContainerReader, ContainerWriter, serialize_to_bytes};
use super::sealed_parts::{EncodedLowBand, InputSecrets, PartSealer, deserialize_part};
use crate::crypto::Sealer;
use crate::error::{CorruptionError, Result};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CompressedFileHeader {
    pub input_count: usize,
    /// Whether each record is a sealed section. In a file that was compressed without the key, only
    /// a record's `secrets` and `band` are sealed.
    pub is_sealed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct CompressedRecord {
    pub secrets: Vec<u8>,
    pub band: Vec<u8>,
    /// The coefficients' quantizer step, in quanta.
    pub step: f32,
    pub stream: Vec<u8>,
}

/// A [`CompressedRecord`] with `secrets` and `band` decrypted and deserialized.
pub struct UnsealedRecord {
    pub secrets: InputSecrets,
    pub band: EncodedLowBand,
    pub step: f32,
    pub stream: Vec<u8>,
}

impl CompressedRecord {
    /// Returns the stored size of a record whose `secrets`, `band` and `stream` have `part_sizes`.
    pub fn compute_size(part_sizes: [usize; 3], is_sealed: bool) -> usize {
        let add_length_prefix = |size: usize| size + size.max(1).ilog2() as usize / 7 + 1;
        let seal_bytes = if is_sealed { Sealer::OVERHEAD_BYTES } else { 0 };
        size_of::<u32>()
            + size_of::<f32>()
            + seal_bytes
            + part_sizes.map(add_length_prefix).iter().sum::<usize>()
    }

    pub fn write_section(
        &self,
        writer: &mut ContainerWriter<impl Write>,
        sealer: Option<&Sealer>,
    ) -> Result<()> {
        match sealer {
            Some(sealer) => writer.write_sealed_section(sealer, serialize_to_bytes(self)?),
            None => writer.write_public_section(&serialize_to_bytes(self)?),
        }
    }

    pub fn read_unsealed_record(
        reader: &mut ContainerReader<impl Read>,
        is_sealed: bool,
        sealer: &PartSealer,
    ) -> Result<UnsealedRecord> {
        let Self { secrets, band, step, stream } = if is_sealed {
            reader.deserialize_sealed_section(sealer.sealer())
        } else {
            reader.deserialize_public_section()
        }?;
        let parts = if is_sealed {
            deserialize_part(secrets).zip(deserialize_part(band))
        } else {
            sealer.open_parts(secrets, band)
        };
        let (secrets, band) =
            parts.ok_or_else(|| reader.create_corruption_error(CorruptionError::Authentication))?;
        Ok(UnsealedRecord { secrets, band, step, stream })
    }
}
