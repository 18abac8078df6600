//! Validates an image's declared dimensions before any pixel is decoded.

use std::hint::black_box;

use super::{ImageError, ImageShape};

/// The maximum pixel count (4,096 × 4,096) at which the compression ratio is not checked, because
/// the decoding cost is low.
const MAX_UNCHECKED_PIXELS: u64 = 1 << 24;
/// The maximum compression ratio of Deflate, which encodes a 258-byte match in at least 2 bits.
pub(super) const MAX_DEFLATE_RATIO: u64 = 1032;
/// The maximum compression ratio of LZW, which encodes up to 4,096 symbols in one 12-bit code.
pub(super) const MAX_LZW_RATIO: u64 = 2731;

/// Rejects a pixel count above `MAX_PIXELS`, or above both `file_length * max_pixels_per_byte` and
/// [`MAX_UNCHECKED_PIXELS`].
pub(super) fn check_dimensions(
    (width, height): (u32, u32),
    file_length: u64,
    max_pixels_per_byte: u64,
) -> Result<(), ImageError> {
    ImageShape::new(width as usize, height as usize, false).validate_dimensions()?;
    let max_pixels = file_length.saturating_mul(max_pixels_per_byte).max(MAX_UNCHECKED_PIXELS);
    if u64::from(width) * u64::from(height) > max_pixels {
        return Err(ImageError::CompressionRatio { width, height, file_length });
    }
    Ok(())
}

/// Returns an error if `byte_count` bytes cannot be allocated, because an allocation failure in a
/// decoder aborts the process.
pub(super) fn check_memory_available(shape: ImageShape, byte_count: u64) -> Result<(), ImageError> {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(byte_count.try_into().unwrap_or(usize::MAX));
    black_box(probe);
    let ImageShape { width, height, .. } = shape;
    reserved.map_err(|_| ImageError::OutOfMemory { width, height, byte_count })
}
