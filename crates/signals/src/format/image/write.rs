use std::io::{Seek, Write};
use std::path::Path;

use image::codecs::bmp::BmpEncoder;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::codecs::pnm::{GraymapHeader, PnmEncoder, PnmSubtype, SampleEncoding};
use image::codecs::tiff::TiffEncoder;
use image::codecs::webp::WebPEncoder;
use image::{ImageEncoder, ImageError, ImageResult};

use super::ImageShape;
use crate::format::OutputFormatError;
use crate::paths::get_extension;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ImageOutputFormat {
    Png,
    Tiff,
    WebP,
    Bmp,
    Pgm,
    Ppm,
    Jpeg,
}

impl ImageOutputFormat {
    /// Returns the format that the extension of `path` selects. Fails if that format does not
    /// support `shape`, or an ICC profile if `has_icc_profile` is set.
    pub fn from_output_path(path: &Path, shape: ImageShape, has_icc_profile: bool) -> Result<Self> {
        use ImageOutputFormat::*;
        let extension = get_extension(path);
        let format = match extension.as_str() {
            "png" => Png,
            "tif" | "tiff" => Tiff,
            "webp" => WebP,
            "bmp" => Bmp,
            "pnm" if shape.has_color => Ppm,
            "pgm" | "pnm" => Pgm,
            "ppm" => Ppm,
            "jpg" | "jpeg" => Jpeg,
            _ => return Err(Error::from_output_format_error(path, OutputFormatError::Image)),
        };
        let longest_side = shape.width.max(shape.height);
        let property = match format {
            Png => return Ok(format),
            WebP | Bmp | Ppm | Jpeg if shape.is_16_bit => "its 16 bits",
            Pgm | Ppm | Jpeg if shape.has_alpha => "its alpha",
            Tiff | Bmp if shape.has_alpha && !shape.has_color => "gray with alpha",
            Pgm if shape.has_color => "its color",
            Ppm if !shape.has_color => "a gray image",
            // WebP stores gray as color, which a gray profile does not describe.
            WebP if has_icc_profile && !shape.has_color => "its color profile",
            Bmp | Pgm | Ppm if has_icc_profile => "its color profile",
            WebP if longest_side > 16_383 => "its size",
            Jpeg if longest_side > 65_535 => "its size",
            _ => return Ok(format),
        };
        let source = OutputFormatError::UnsupportedProperty { extension, property };
        Err(Error::from_output_format_error(path, source))
    }
}

/// Encodes the interleaved samples in `bytes` as an image file.
pub(super) struct ImageWriter<'a> {
    pub shape: ImageShape,
    pub bytes: &'a [u8],
    pub icc_profile: Option<&'a [u8]>,
}

impl ImageWriter<'_> {
    pub fn encode_image(
        &self,
        format: ImageOutputFormat,
        sink: &mut (impl Write + Seek),
    ) -> ImageResult<()> {
        let encoding = SampleEncoding::Binary;
        match format {
            ImageOutputFormat::Png => self.encode_png(sink, CompressionType::Fast),
            ImageOutputFormat::Tiff => self.run_encoder(TiffEncoder::new(sink)),
            ImageOutputFormat::WebP => self.run_encoder(WebPEncoder::new_lossless(sink)),
            ImageOutputFormat::Bmp => self.run_encoder(BmpEncoder::new(sink)),
            ImageOutputFormat::Pgm => {
                let width = self.shape.width as u32;
                let height = self.shape.height as u32;
                let maxwhite = self.shape.get_max_sample_value() as u32;
                let header = GraymapHeader { encoding, width, height, maxwhite };
                self.run_encoder(PnmEncoder::new(sink).with_header(header.into()))
            }
            ImageOutputFormat::Ppm => {
                self.run_encoder(PnmEncoder::new(sink).with_subtype(PnmSubtype::Pixmap(encoding)))
            }
            ImageOutputFormat::Jpeg => self.run_encoder(JpegEncoder::new_with_quality(sink, 100)),
        }
    }

    pub fn encode_png(&self, sink: impl Write, compression: CompressionType) -> ImageResult<()> {
        self.run_encoder(PngEncoder::new_with_quality(sink, compression, FilterType::Adaptive))
    }

    fn run_encoder(&self, mut encoder: impl ImageEncoder) -> ImageResult<()> {
        if let Some(profile) = self.icc_profile {
            encoder.set_icc_profile(profile.to_vec()).map_err(ImageError::Unsupported)?;
        }
        let width = self.shape.width as u32;
        let height = self.shape.height as u32;
        encoder.write_image(self.bytes, width, height, self.shape.to_color_type().into())
    }
}
