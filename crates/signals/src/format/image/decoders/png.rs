use std::io::{Read, Seek};

use super::container::ContainerMetadata;
use crate::format::image::ImageError;

const SIGNATURE_BYTES: u64 = 8;
const CHUNK_HEADER_BYTES: u64 = 8;
const CRC_BYTES: u64 = 4;

/// Reads the EXIF chunk, which the decoder reports only if it precedes the pixel data, and rejects
/// an animation. A truncated file is detected later, by the decoder.
pub(super) fn read_metadata(
    mut reader: impl Read + Seek,
    file_length: u64,
) -> Result<ContainerMetadata, ImageError> {
    let mut metadata = ContainerMetadata::default();
    let mut offset = SIGNATURE_BYTES;
    reader.seek_relative(SIGNATURE_BYTES as i64)?;
    while offset + CHUNK_HEADER_BYTES <= file_length {
        let mut header = [[0; 4]; 2];
        reader.read_exact(header.as_flattened_mut())?;
        let [length, chunk_type] = header;
        let length = u64::from(u32::from_be_bytes(length));
        let mut unread_bytes = length + CRC_BYTES;
        offset += CHUNK_HEADER_BYTES + unread_bytes;
        match &chunk_type {
            b"acTL" => return Err(ImageError::Animation),
            b"eXIf" if metadata.exif.is_none() => {
                let exif = metadata.exif.insert(Vec::new());
                unread_bytes -= reader.by_ref().take(length).read_to_end(exif)? as u64;
            }
            b"IEND" => break,
            _ if !chunk_type.iter().all(u8::is_ascii_alphabetic) => break,
            _ => {}
        }
        reader.seek_relative(unread_bytes as i64)?;
    }
    Ok(metadata)
}
