use std::path::Path;

use image::codecs::png::CompressionType;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::write::ImageOutputFormat;
use super::{Image, ImageError, ImageShape};
use crate::Result;
use crate::samples::{Sample, SampleBuffer, with_samples};

/// The shape, alpha plane and ICC profile of an image. It is part of the serialization format, and
/// is validated on deserialization.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ImageMetadata {
    #[serde(deserialize_with = "deserialize_valid_shape")]
    shape: ImageShape,
    /// The alpha plane, encoded as a gray PNG. It is empty if the image has no alpha or is fully
    /// opaque.
    alpha_png: Vec<u8>,
    icc_profile: Option<Vec<u8>>,
}

fn deserialize_valid_shape<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ImageShape, D::Error> {
    ImageShape::deserialize(deserializer)?.validate_dimensions().map_err(de::Error::custom)
}

impl ImageMetadata {
    pub fn from_image(image: &Image) -> Result<Self> {
        let mut alpha_png = Vec::new();
        if has_transparency(image) {
            let mut plane = Image::new_zeroed(get_alpha_plane_shape(image.shape), None);
            let stride = image.shape.get_pixel_stride();
            with_samples!(&image.samples, source => with_samples!(&mut plane.samples, target => {
                copy_channel(&source[stride - 1..], stride, target.to_mut(), 1);
            }));
            let result = plane.create_writer().encode_png(&mut alpha_png, CompressionType::Default);
            result.map_err(|error| ImageError::Encoder(error.into()))?;
        }
        Ok(Self { shape: image.shape, alpha_png, icc_profile: image.icc_profile.clone() })
    }

    pub fn shape(&self) -> ImageShape {
        self.shape
    }

    /// Returns the output format for the extension of `path`. Fails if that format cannot represent
    /// the image.
    pub fn select_output_format(&self, path: &Path) -> Result<ImageOutputFormat> {
        ImageOutputFormat::from_output_path(path, self.shape, self.icc_profile.is_some())
    }

    pub fn has_lossless_extension(&self, path: &Path) -> bool {
        self.select_output_format(path).is_ok_and(|format| format != ImageOutputFormat::Jpeg)
    }

    /// Returns a black image with the stored alpha and ICC profile.
    pub fn create_blank_image(&self) -> Result<Image> {
        let mut image = Image::new_zeroed(self.shape, self.icc_profile.clone());
        self.restore_alpha(&mut image.samples)?;
        Ok(image)
    }

    /// Writes the stored alpha into the interleaved `samples`.
    pub fn restore_alpha(&self, samples: &mut SampleBuffer) -> Result<()> {
        if !self.shape.has_alpha {
            return Ok(());
        }
        let shape = get_alpha_plane_shape(self.shape);
        let plane = if self.alpha_png.is_empty() {
            let mut plane = Image::new_zeroed(shape, None);
            with_samples!(&mut plane.samples, values => {
                values.to_mut().fill(Sample::from_f64_rounded(shape.get_max_sample_value()))
            });
            plane
        } else {
            let plane =
                Image::from_bytes(&self.alpha_png).ok().filter(|plane| plane.shape == shape);
            plane.ok_or(ImageError::CorruptedAlpha)?
        };
        let stride = self.shape.get_pixel_stride();
        with_samples!(&plane.samples, source => with_samples!(&mut *samples, target => {
            copy_channel(source, 1, &mut target.to_mut()[stride - 1..], stride);
        }));
        Ok(())
    }
}

fn has_transparency(image: &Image) -> bool {
    let pixel_bytes = image.shape.to_color_type().bytes_per_pixel().into();
    let alpha_offset = pixel_bytes - pixel_bytes / image.shape.get_pixel_stride();
    let mut pixels = image.samples.as_bytes().chunks_exact(pixel_bytes);
    image.shape.has_alpha
        && !pixels.all(|pixel| pixel[alpha_offset..].iter().all(|&byte| byte == u8::MAX))
}

fn get_alpha_plane_shape(shape: ImageShape) -> ImageShape {
    ImageShape { has_color: false, has_alpha: false, ..shape }
}

fn copy_channel<A: Sample, B: Sample>(
    source: &[A],
    source_stride: usize,
    target: &mut [B],
    target_stride: usize,
) {
    let values = source.iter().step_by(source_stride);
    for (&value, output) in values.zip(target.iter_mut().step_by(target_stride)) {
        *output = B::from_f64_rounded(value.into());
    }
}
