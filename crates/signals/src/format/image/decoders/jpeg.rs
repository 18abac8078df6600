//! Decodes JPEG with zune-jpeg directly. The `image` crate runs zune-jpeg in lenient mode, which
//! fills the missing part of a truncated file with gray, and reads the whole file to get the
//! dimensions.

use std::io::{BufRead, Read, Seek};

use image::error::{DecodingError, UnsupportedError, UnsupportedErrorKind};
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// The maximum compression ratio of JPEG, in pixels per byte. Each 8×8 block takes at least one
/// bit, and subsampling at most halves the block count.
pub(super) const MAX_PIXELS_PER_BYTE: u64 = 1024;

/// The number of bytes after a decoded JPEG that are searched for the start of a second image.
const MAX_GAP_BYTES: u64 = 4096;

pub(super) fn read_dimensions(reader: impl BufRead + Seek) -> ImageResult<(u32, u32)> {
    JpegDecoder::new(reader).map(|decoder| decoder.dimensions())
}

pub(super) struct JpegDecoder<R: BufRead + Seek> {
    inner: zune_jpeg::JpegDecoder<R>,
    is_gray: bool,
}

impl<R: BufRead + Seek> JpegDecoder<R> {
    pub fn new(reader: R) -> ImageResult<Self> {
        // Cameras write extra bytes between headers, so strict mode applies only to the scans.
        let options =
            DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
        let mut inner =
            zune_jpeg::JpegDecoder::new_with_options(reader, options.set_strict_mode(false));
        inner.decode_headers().map_err(convert_decode_error)?;
        // zune-jpeg stores the sample precision, in bits, in `pixel_density`.
        if let Some(bits) = inner.info().map(|info| info.pixel_density).filter(|&bits| bits != 8) {
            return Err(build_unsupported_error(format!("{bits}-bit JPEG")));
        }
        let is_gray = inner.input_colorspace() == Some(ColorSpace::Luma);
        let color_space = if is_gray { ColorSpace::Luma } else { ColorSpace::RGB };
        inner.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(color_space));
        Ok(Self { inner, is_gray })
    }

    /// Whether the metadata declares a gain map or a depth map, which may have the same dimensions
    /// as the primary image.
    fn has_auxiliary_images(&self) -> bool {
        let xmp = String::from_utf8_lossy(self.inner.xmp().map_or(&[], Vec::as_slice));
        ["hdrgm", "HDRGainMap", "ns.google.com/photos"].iter().any(|name| xmp.contains(name))
            || self.inner.info().is_some_and(|info| !info.gain_map_info.is_empty())
    }
}

impl<R: BufRead + Seek> ImageDecoder for JpegDecoder<R> {
    fn dimensions(&self) -> (u32, u32) {
        let (width, height) = self.inner.dimensions().unwrap_or_default();
        (width as u32, height as u32)
    }

    fn color_type(&self) -> ColorType {
        if self.is_gray { ColorType::L8 } else { ColorType::Rgb8 }
    }

    fn icc_profile(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.inner.icc_profile())
    }

    fn exif_metadata(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.inner.exif().cloned())
    }

    fn read_image(mut self, pixels: &mut [u8]) -> ImageResult<()> {
        self.inner.decode_into(pixels).map_err(convert_decode_error)?;
        let dimensions = self.dimensions();
        if !self.has_auxiliary_images()
            && read_next_image_dimensions(self.inner.into_inner())? == Some(dimensions)
        {
            return Err(build_unsupported_error("JPEG with several images, as in MPO".into()));
        }
        Ok(())
    }

    fn read_image_boxed(self: Box<Self>, pixels: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(pixels)
    }
}

/// Returns the dimensions of the JPEG that follows the decoded image in `reader`, or `None` if no
/// JPEG follows.
fn read_next_image_dimensions(mut reader: impl BufRead + Seek) -> ImageResult<Option<(u32, u32)>> {
    let mut gap = Vec::new();
    reader.by_ref().take(MAX_GAP_BYTES).read_to_end(&mut gap)?;
    let Some(offset) = gap.windows(3).position(|bytes| bytes == b"\xFF\xD8\xFF") else {
        return Ok(None);
    };
    // Any byte other than padding or the end-of-image marker indicates a vendor-specific trailer.
    if gap[..offset].iter().any(|byte| ![0, 0xFF, 0xD9].contains(byte)) {
        return Ok(None);
    }
    reader.seek_relative(offset as i64 - gap.len() as i64)?;
    Ok(read_dimensions(reader).ok())
}

fn convert_decode_error(error: DecodeErrors) -> ImageError {
    match error {
        DecodeErrors::Unsupported(scheme) => build_unsupported_error(format!("{scheme:?}")),
        _ => ImageError::Decoding(DecodingError::new(ImageFormat::Jpeg.into(), error.to_string())),
    }
}

fn build_unsupported_error(feature: String) -> ImageError {
    let kind = UnsupportedErrorKind::GenericFeature(feature);
    ImageError::Unsupported(UnsupportedError::from_format_and_kind(ImageFormat::Jpeg.into(), kind))
}
