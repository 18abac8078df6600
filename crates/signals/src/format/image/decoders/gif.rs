use std::io::Read;

use crate::format::image::error::{CorruptionError, ImageError};

/// Rejects an animated GIF, or a frame that extends beyond the logical screen, without decoding
/// pixels.
pub(super) fn check_single_frame(reader: impl Read) -> Result<(), ImageError> {
    let mut options = gif::DecodeOptions::new();
    options.skip_frame_decoding(true);
    let mut decoder = options.read_info(reader).map_err(ImageError::from_corruption_error)?;
    let frame = decoder.next_frame_info().map_err(ImageError::from_corruption_error)?;
    let frame = frame.ok_or(CorruptionError::GifWithoutFrame)?;
    let right = u32::from(frame.left) + u32::from(frame.width);
    let bottom = u32::from(frame.top) + u32::from(frame.height);
    let width = decoder.width();
    let height = decoder.height();
    if right > width.into() || bottom > height.into() {
        return Err(CorruptionError::GifFrameBounds { right, bottom, width, height }.into());
    }
    // Ignore an error from `next_frame_info`: a missing trailer is allowed, and the decoder reports
    // any other error later.
    match decoder.next_frame_info() {
        Ok(Some(_)) => Err(ImageError::Animation),
        _ => Ok(()),
    }
}
