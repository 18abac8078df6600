use std::io::{Read, Seek, SeekFrom};

use crate::format::image::error::{CorruptionError, ImageError};

const RIFF_HEADER_BYTES: u64 = 12;
const CHUNK_HEADER_BYTES: u64 = 8;
const ANIMATION_FLAG: u8 = 2;

/// Rejects animations, and validates the metadata chunk lengths and the lossy frame dimensions,
/// because the decoder allocates memory from these fields without a bounds check.
pub(super) fn validate_webp_chunks(
    mut reader: impl Read + Seek,
    file_length: u64,
) -> Result<(), ImageError> {
    let mut canvas_size = None;
    let mut offset = RIFF_HEADER_BYTES;
    reader.seek(SeekFrom::Start(offset))?;
    while offset + CHUNK_HEADER_BYTES <= file_length {
        let mut header = [[0; 4]; 2];
        reader.read_exact(header.as_flattened_mut())?;
        let [chunk_type, length] = header;
        let length = u64::from(u32::from_le_bytes(length));
        offset += CHUNK_HEADER_BYTES + length;
        let mut prefix = Vec::new();
        reader.by_ref().take(length.min(10)).read_to_end(&mut prefix)?;
        match (&chunk_type, &prefix[..]) {
            (b"VP8 " | b"VP8L" | b"ALPH" | b"ICCP" | b"EXIF", _) if offset > file_length => {
                return Err(CorruptionError::WebpChunkBounds { offset, file_length }.into());
            }
            (b"VP8X", &[flags, ..]) if flags & ANIMATION_FLAG != 0 => {
                return Err(ImageError::Animation);
            }
            (b"VP8X", &[_, _, _, _, w0, w1, w2, h0, h1, h2]) => {
                let sides = [[w0, w1, w2, 0], [h0, h1, h2, 0]];
                canvas_size = Some(sides.map(|side| u32::from_le_bytes(side) + 1));
            }
            (b"VP8 ", &[_, _, _, _, _, _, w0, w1, h0, h1]) => {
                let sides = [[w0, w1, 0, 0], [h0, h1, 0, 0]];
                let frame_size @ [width, height] =
                    sides.map(|side| u32::from_le_bytes(side) & 0x3FFF);
                if canvas_size.is_some_and(|size| size != frame_size) {
                    return Err(CorruptionError::WebpFrameSize { width, height }.into());
                }
            }
            _ => {}
        }
        offset += length % 2;
        reader.seek_relative((length + length % 2) as i64 - prefix.len() as i64)?;
    }
    Ok(())
}
