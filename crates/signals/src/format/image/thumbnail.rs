//! Converts images of any size to feature rows of a fixed length.

use image::imageops::FilterType;
use image::{DynamicImage, ImageBuffer};
use serde::{Deserialize, Serialize};

use super::{Image, ImageShape};
use crate::samples::SampleBuffer;

/// The maximum number of pixels in a thumbnail.
const MAX_THUMBNAIL_PIXELS: f64 = 1024.0;
/// The lower bound of the contrast divisor, on a scale of -1 (black) to 1 (white). It prevents
/// amplification of the noise in a uniform image.
const MIN_CONTRAST: f64 = 0.05;

/// The shape to which a classifier resizes every image. The field order is part of the
/// serialization format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThumbnailShape {
    /// The thumbnail width in pixels.
    pub width: u16,
    /// The thumbnail height in pixels.
    pub height: u16,
    /// Whether the thumbnail is RGB rather than gray.
    pub has_color: bool,
}

impl ThumbnailShape {
    /// Returns the median dimensions of `shapes`, scaled down to at most [`MAX_THUMBNAIL_PIXELS`].
    /// `has_color` is set only if all `shapes` have color, so that the color format cannot act as a
    /// feature.
    pub(crate) fn from_image_shapes(shapes: &[ImageShape]) -> Self {
        let compute_median = |side: fn(&ImageShape) -> usize| {
            let mut sides: Vec<_> = shapes.iter().map(side).collect();
            *sides.select_nth_unstable(shapes.len() / 2).1 as f64
        };
        let width = compute_median(|shape| shape.width);
        let height = compute_median(|shape| shape.height);
        let scale = (MAX_THUMBNAIL_PIXELS / (width * height)).sqrt().min(1.0);
        let scale_side = |side: f64| (side * scale).clamp(1.0, MAX_THUMBNAIL_PIXELS) as u16;
        let has_color = shapes.iter().all(|shape| shape.has_color);
        Self { width: scale_side(width), height: scale_side(height), has_color }
    }

    /// The number of values in one thumbnail.
    pub fn count_features(self) -> usize {
        usize::from(self.width) * usize::from(self.height) * if self.has_color { 3 } else { 1 }
    }

    /// Fills `row` with the resized `image` at standardized contrast. Transparent pixels become
    /// mid-gray.
    pub(crate) fn extract_features(self, image: Image, row: &mut [f64]) {
        let image = if self.has_color { image } else { image.to_gray() };
        let width = self.width.into();
        let height = self.height.into();
        let thumbnail =
            convert_to_dynamic_image(image).resize_exact(width, height, FilterType::Triangle);
        let thumbnail = thumbnail.into_rgba32f();
        let channel_count = self.count_features() / thumbnail.pixels().len();
        for (values, pixel) in row.chunks_exact_mut(channel_count).zip(thumbnail.pixels()) {
            for (value, level) in values.iter_mut().zip(pixel.0) {
                *value = f64::from((2.0 * level - 1.0) * pixel[3]);
            }
        }
        standardize_contrast(row);
    }
}

/// Normalizes the standard deviation of `levels`, which reduces the effect of exposure. The mean is
/// preserved, because classes may differ only in brightness.
fn standardize_contrast(levels: &mut [f64]) {
    let count = levels.len() as f64;
    let mean = levels.iter().sum::<f64>() / count;
    let variance = levels.iter().map(|level| (level - mean).powi(2)).sum::<f64>() / count;
    let contrast = variance.sqrt().hypot(MIN_CONTRAST);
    levels.iter_mut().for_each(|level| *level = ((*level - mean) / contrast + mean) / 2.0);
}

fn convert_to_dynamic_image(Image { shape, samples, .. }: Image) -> DynamicImage {
    macro_rules! wrap_buffer {
        ($variant:ident, $values:ident) => {
            ImageBuffer::from_raw(shape.width as u32, shape.height as u32, $values.into_owned())
                .map(DynamicImage::$variant)
        };
    }
    let image = match (samples, shape.get_pixel_stride()) {
        (SampleBuffer::U8(values), 1) => wrap_buffer!(ImageLuma8, values),
        (SampleBuffer::U8(values), 2) => wrap_buffer!(ImageLumaA8, values),
        (SampleBuffer::U8(values), 3) => wrap_buffer!(ImageRgb8, values),
        (SampleBuffer::U8(values), _) => wrap_buffer!(ImageRgba8, values),
        (SampleBuffer::U16(values), 1) => wrap_buffer!(ImageLuma16, values),
        (SampleBuffer::U16(values), 2) => wrap_buffer!(ImageLumaA16, values),
        (SampleBuffer::U16(values), 3) => wrap_buffer!(ImageRgb16, values),
        (SampleBuffer::U16(values), _) => wrap_buffer!(ImageRgba16, values),
        _ => None,
    };
    image.expect("the sample count and the sample type match the image shape")
}
