//! Selects and configures the decoder for an image format.

use std::io::{BufRead, Seek, SeekFrom};

use image::{ImageDecoder, ImageFormat, ImageReader, Limits};

use super::container::ContainerMetadata;
use super::{gif, jpeg, png, pnm, tiff, webp};
use crate::format::image::ImageError;
use crate::format::image::limits::{MAX_DEFLATE_RATIO, MAX_LZW_RATIO, check_dimensions};
use crate::format::image::shape::MAX_PIXELS;

pub(crate) fn is_supported_format(format: ImageFormat) -> bool {
    use ImageFormat::*;
    matches!(format, Png | Jpeg | Tiff | Bmp | Pnm | Gif | WebP)
}

/// Returns the supported format whose signature matches the start of `prefix`, or `None` if no
/// signature matches.
pub(crate) fn detect_format(prefix: &[u8]) -> Option<ImageFormat> {
    if prefix.starts_with(b"II+\0") || prefix.starts_with(b"MM\0+") {
        return Some(ImageFormat::Tiff); // BigTIFF, which `image` reads but does not recognize
    }
    // A signature of two letters also matches text that starts with "BMI" or "P1,".
    image::guess_format(prefix).ok().filter(|&format| match format {
        ImageFormat::Bmp => prefix.contains(&0),
        ImageFormat::Pnm => prefix.get(2).is_some_and(u8::is_ascii_whitespace),
        other => is_supported_format(other),
    })
}

/// Returns a decoder of 8-bit or 16-bit samples, for a single image within the size limits.
pub(crate) fn open_decoder<'a>(
    format: ImageFormat,
    reader: &'a mut (impl BufRead + Seek),
) -> Result<(Box<dyn ImageDecoder + 'a>, ContainerMetadata), ImageError> {
    let file_length = reader.seek(SeekFrom::End(0))?;
    reader.rewind()?;
    let mut metadata = ContainerMetadata::default();
    match format {
        ImageFormat::Gif => gif::check_single_frame(&mut *reader)?,
        ImageFormat::Png => metadata = png::read_metadata(&mut *reader, file_length)?,
        ImageFormat::Tiff => metadata = tiff::read_metadata(&mut *reader, file_length)?,
        ImageFormat::WebP => webp::validate_webp_chunks(&mut *reader, file_length)?,
        _ => {}
    }
    reader.rewind()?;
    let decoder: Box<dyn ImageDecoder + 'a> = if format == ImageFormat::Jpeg {
        Box::new(jpeg::JpegDecoder::new(reader)?)
    } else {
        // The allocation limit covers two copies of a 16-bit RGBA image of `MAX_PIXELS` pixels.
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(16 * MAX_PIXELS as u64);
        let mut reader = ImageReader::with_format(reader, format);
        reader.limits(limits);
        Box::new(reader.into_decoder()?)
    };
    check_dimensions(decoder.dimensions(), file_length, get_max_pixels_per_byte(format))?;
    Ok((decoder, metadata))
}

/// Rejects trailing data after the decoded image if `format` is PNM, which allows concatenated
/// images.
pub(crate) fn check_trailing_bytes(
    format: ImageFormat,
    reader: impl BufRead,
) -> Result<(), ImageError> {
    if format == ImageFormat::Pnm { pnm::check_trailing_bytes(reader) } else { Ok(()) }
}

/// Returns the maximum compression ratio of `format`, in pixels per byte, for a file that encodes
/// every pixel.
fn get_max_pixels_per_byte(format: ImageFormat) -> u64 {
    match format {
        ImageFormat::Pnm => 8,
        // RLE encodes a run of 255 pixels in 2 bytes.
        ImageFormat::Bmp => 128,
        ImageFormat::Jpeg => jpeg::MAX_PIXELS_PER_BYTE,
        ImageFormat::Gif => MAX_LZW_RATIO,
        ImageFormat::Png => 8 * MAX_DEFLATE_RATIO,
        // WebP has no maximum ratio. By default, libwebp compresses a blank image 25,000 to 1.
        ImageFormat::WebP => 1 << 15,
        // `tiff::read_metadata` checks the ratio of a TIFF file, which depends on its compression
        // method.
        _ => u64::MAX,
    }
}
