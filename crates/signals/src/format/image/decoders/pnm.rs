use std::io::BufRead;

use crate::format::image::error::{CorruptionError, ImageError};

/// Rejects any data other than padding and comments after the pixels of the first image.
pub(super) fn check_trailing_bytes(reader: impl BufRead) -> Result<(), ImageError> {
    let mut bytes = reader.bytes();
    let mut is_comment = false;
    while let Some(byte) = bytes.next().transpose()? {
        match byte {
            b'\n' | b'\r' => is_comment = false,
            b'#' => is_comment = true,
            _ if is_comment || byte == 0 || byte.is_ascii_whitespace() => {}
            b'P' if matches!(bytes.next(), Some(Ok(b'1'..=b'7'))) => {
                return Err(ImageError::PnmSequence);
            }
            _ => return Err(CorruptionError::TrailingPixels.into()),
        }
    }
    Ok(())
}
