use image::ColorType;
use serde::{Deserialize, Serialize};

use super::ImageError;
use crate::transform::PatchGrid;

/// The maximum number of pixels in an image: 16,384 × 16,384.
pub(super) const MAX_PIXELS: usize = 1 << 28;

/// The dimensions and the pixel format of an image. The field order is part of the serialization
/// format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ImageShape {
    pub width: usize,
    pub height: usize,
    pub has_color: bool,
    pub has_alpha: bool,
    /// Whether samples have 16 bits rather than 8.
    pub is_16_bit: bool,
}

impl ImageShape {
    /// Returns an 8-bit shape without alpha.
    pub fn new(width: usize, height: usize, has_color: bool) -> Self {
        Self { width, height, has_color, has_alpha: false, is_16_bit: false }
    }

    pub fn validate_dimensions(self) -> Result<Self, ImageError> {
        let Self { width, height, .. } = self;
        match width.saturating_mul(height) {
            0 => Err(ImageError::NoPixels),
            1..=MAX_PIXELS => Ok(self),
            _ => Err(ImageError::TooManyPixels { width, height, max_pixels: MAX_PIXELS }),
        }
    }

    pub fn count_channels(self) -> usize {
        if self.has_color { 3 } else { 1 }
    }

    /// The number of samples per pixel, including alpha.
    pub fn get_pixel_stride(self) -> usize {
        self.count_channels() + usize::from(self.has_alpha)
    }

    pub fn count_samples(self) -> usize {
        self.width * self.height * self.get_pixel_stride()
    }

    /// Returns the maximum sample value divided by 255: 257 for 16-bit samples, otherwise 1.
    pub fn get_sample_scale(self) -> f64 {
        if self.is_16_bit { 257.0 } else { 1.0 }
    }

    pub fn get_max_sample_value(self) -> f64 {
        255.0 * self.get_sample_scale()
    }

    pub fn to_numpy_shape(self) -> Vec<usize> {
        match self.get_pixel_stride() {
            1 => vec![self.height, self.width],
            stride => vec![self.height, self.width, stride],
        }
    }

    /// Whether `self` equals `other` except in `has_alpha`, which does not affect the patches.
    pub fn is_equal_ignoring_alpha(self, other: Self) -> bool {
        Self { has_alpha: other.has_alpha, ..self } == other
    }

    pub fn build_patch_grid(self, patch_size: usize) -> PatchGrid {
        PatchGrid {
            width: self.width,
            height: self.height,
            channel_count: self.count_channels(),
            stride: self.get_pixel_stride(),
            patch_width: patch_size,
            patch_height: patch_size,
            sample_scale: self.get_sample_scale(),
            sample_offset: 0,
        }
    }

    pub fn to_color_type(self) -> ColorType {
        use ColorType::*;
        let types =
            if self.is_16_bit { [L16, La16, Rgb16, Rgba16] } else { [L8, La8, Rgb8, Rgba8] };
        types[self.get_pixel_stride() - 1]
    }
}
