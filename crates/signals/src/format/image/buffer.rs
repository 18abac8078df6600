use std::io::Cursor;
use std::path::Path;

use output::FileWriter;
use rayon::prelude::*;
use shared::linalg::Matrix;

use super::read::{decode_image, open_buffered_reader};
use super::write::{ImageOutputFormat, ImageWriter};
use super::{ImageError, ImageShape};
use crate::format::npy;
use crate::paths::get_extension;
use crate::samples::{Sample, SampleBuffer, with_samples};
use crate::{Error, Result};

/// The minimum number of pixels per parallel task.
const MIN_PARALLEL_PIXELS: usize = 1 << 15;

/// An 8-bit or 16-bit gray or RGB image, with optional alpha and ICC profile.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub(super) shape: ImageShape,
    /// The interleaved samples, with alpha last. The variant is `U16` if `shape.is_16_bit`,
    /// otherwise `U8`.
    pub(super) samples: SampleBuffer<'static>,
    pub(super) icc_profile: Option<Vec<u8>>,
}

impl Image {
    /// Decodes a PNG, JPEG, TIFF, BMP, PNM, GIF or WebP file, and applies its EXIF orientation.
    pub fn open(path: &Path) -> Result<Self> {
        let (shape, samples, icc_profile) = decode_image(open_buffered_reader(path)?)
            .map_err(|error| Error::from_file_error(path, error))?;
        Ok(Self { shape, samples, icc_profile })
    }

    /// Decodes the contents of an image file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (shape, samples, icc_profile) = decode_image(Cursor::new(bytes))?;
        Ok(Self { shape, samples, icc_profile })
    }

    /// Creates an 8-bit gray image by rounding and clamping `values` to the range 0 to 255.
    ///
    /// # Panics
    /// If `values` is empty or its length is not `width * height`.
    pub fn from_gray(width: usize, height: usize, values: &[f32]) -> Self {
        assert!(!values.is_empty() && values.len() == width * height, "expected 1 value per pixel");
        let samples = values.iter().map(|&value| u8::from_f64_rounded(value.into())).collect();
        let shape = ImageShape::new(width, height, false);
        Self { shape, samples: SampleBuffer::U8(samples), icc_profile: None }
    }

    /// Creates an 8-bit image from interleaved red, green and blue `bytes`.
    ///
    /// # Panics
    /// If `bytes` is empty or its length is not `3 * width * height`.
    pub fn from_rgb(width: usize, height: usize, bytes: Vec<u8>) -> Self {
        let is_valid = !bytes.is_empty() && bytes.len() == 3 * width * height;
        assert!(is_valid, "expected 3 bytes per pixel");
        let shape = ImageShape::new(width, height, true);
        Self { shape, samples: SampleBuffer::U8(bytes.into()), icc_profile: None }
    }

    /// Copies a row-major array of 8-bit or native-endian 16-bit samples. `array_shape` is the
    /// height, the width and optionally the number of samples per pixel: 1 to 4, with alpha last.
    pub fn from_array(array_shape: &[usize], is_16_bit: bool, bytes: &[u8]) -> Result<Self> {
        let (height, width, stride) = match *array_shape {
            [height, width] => (height, width, 1),
            [height, width, stride @ 1..=4] => (height, width, stride),
            _ => return Err(ImageError::ArrayShape(array_shape.to_vec()).into()),
        };
        let has_alpha = stride % 2 == 0;
        let shape = ImageShape { width, height, has_color: stride > 2, has_alpha, is_16_bit };
        let expected = shape.validate_dimensions()?.count_samples() << u8::from(is_16_bit);
        if bytes.len() != expected {
            return Err(ImageError::ArraySize { actual: bytes.len(), expected }.into());
        }
        let samples = if is_16_bit {
            SampleBuffer::U16(bytemuck::pod_collect_to_vec(bytes).into())
        } else {
            SampleBuffer::U8(bytes.to_vec().into())
        };
        Ok(Self { shape, samples, icc_profile: None })
    }

    /// Returns the array shape, the `is_16_bit` flag and the sample bytes, as [`Self::from_array`]
    /// accepts them.
    pub fn as_array(&self) -> (Vec<usize>, bool, &[u8]) {
        (self.shape.to_numpy_shape(), self.shape.is_16_bit, self.samples.as_bytes())
    }

    /// The image width in pixels.
    pub fn width(&self) -> usize {
        self.shape.width
    }

    /// The image height in pixels.
    pub fn height(&self) -> usize {
        self.shape.height
    }

    /// The number of channels, excluding alpha: 1 or 3.
    pub fn count_channels(&self) -> usize {
        self.shape.count_channels()
    }

    /// Returns the maximum sample value: 255 for an 8-bit image, or 65,535 for a 16-bit image.
    pub fn get_max_sample_value(&self) -> f64 {
        self.shape.get_max_sample_value()
    }

    /// Returns one `height` × `width` plane per color channel, scaled to 0 to 255 at any bit depth.
    pub fn to_planes(&self) -> Vec<Matrix<f32>> {
        with_samples!(&self.samples, values => {
            (0..self.count_channels()).map(|index| extract_plane(values, self.shape, index)).collect()
        })
    }

    /// Returns a copy whose color channels are `planes`, in the scale of [`Self::to_planes`].
    ///
    /// # Panics
    /// If `planes` does not hold one `height` × `width` plane per color channel.
    pub fn with_planes(&self, planes: &[Matrix<f32>]) -> Self {
        let shape = self.shape;
        let has_same_size = |plane: &Matrix<f32>| {
            (plane.column_count(), plane.row_count()) == (shape.width, shape.height)
        };
        let is_valid = planes.len() == shape.count_channels() && planes.iter().all(has_same_size);
        assert!(is_valid, "expected one plane of the image's size per channel");
        let mut image = self.clone();
        with_samples!(&mut image.samples, values => write_planes(values.to_mut(), shape, planes));
        image
    }

    /// Converts the image to Rec. 601 luma, preserving its bit depth and alpha.
    pub fn to_gray(&self) -> Self {
        if !self.shape.has_color {
            return self.clone();
        }
        let mut gray = Self::new_zeroed(ImageShape { has_color: false, ..self.shape }, None);
        let bytes = self.samples.as_bytes();
        with_samples!(&mut gray.samples, values => {
            compute_luma(bytemuck::cast_slice(bytes), self.shape.get_pixel_stride(), values.to_mut());
        });
        gray
    }

    /// Encodes the image in the format that the extension of `file` selects. Fails if that format
    /// does not support the image's bit depth, alpha or ICC profile.
    pub fn write_file(&self, file: &mut FileWriter) -> Result<()> {
        let path = &file.path().to_owned();
        if get_extension(path) == "npy" {
            let (shape, is_16_bit, bytes) = self.as_array();
            return if is_16_bit {
                npy::write_array::<u16>(file, 'u', &shape, bytemuck::cast_slice(bytes))
            } else {
                npy::write_array(file, 'u', &shape, bytes)
            }
            .map_err(Error::map_io_error(path));
        }
        let result = self.create_writer().encode_image(self.select_output_format(path)?, file);
        result.map_err(|error| Error::from_file_error(path, ImageError::Encoder(error.into())))
    }

    pub(super) fn select_output_format(&self, path: &Path) -> Result<ImageOutputFormat> {
        ImageOutputFormat::from_output_path(path, self.shape, self.icc_profile.is_some())
    }

    pub(super) fn create_writer(&self) -> ImageWriter<'_> {
        let icc_profile = self.icc_profile.as_deref();
        ImageWriter { shape: self.shape, bytes: self.samples.as_bytes(), icc_profile }
    }

    /// Interleaves `planes` with the image's alpha, and returns unrounded samples in the image's
    /// units.
    pub(super) fn interleave_planes(&self, planes: &[Matrix<f32>]) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.count_samples()];
        self.samples.copy_values_to(0, &mut values);
        write_planes(&mut values, self.shape, planes);
        values
    }

    pub(super) fn new_zeroed(shape: ImageShape, icc_profile: Option<Vec<u8>>) -> Self {
        let samples = if shape.is_16_bit {
            SampleBuffer::U16(vec![0; shape.count_samples()].into())
        } else {
            SampleBuffer::U8(vec![0; shape.count_samples()].into())
        };
        Self { shape, samples, icc_profile }
    }

    pub(crate) fn shape(&self) -> ImageShape {
        self.shape
    }

    pub(crate) fn samples(&self) -> &SampleBuffer<'static> {
        &self.samples
    }

    pub(crate) fn samples_mut(&mut self) -> &mut SampleBuffer<'static> {
        &mut self.samples
    }
}

fn extract_plane<S: Sample>(samples: &[S], shape: ImageShape, channel: usize) -> Matrix<f32> {
    let mut plane = Matrix::zeros(shape.height, shape.width);
    let scale = shape.get_sample_scale() as f32;
    let pixels =
        plane.values_mut().par_iter_mut().zip(samples.par_chunks_exact(shape.get_pixel_stride()));
    pixels
        .with_min_len(MIN_PARALLEL_PIXELS)
        .for_each(|(value, pixel)| *value = pixel[channel].into() as f32 / scale);
    plane
}

fn write_planes<S: Sample>(samples: &mut [S], shape: ImageShape, planes: &[Matrix<f32>]) {
    let lines = samples.par_chunks_exact_mut(shape.width * shape.get_pixel_stride()).enumerate();
    lines.with_min_len(MIN_PARALLEL_PIXELS.div_ceil(shape.width)).for_each(|(y, line)| {
        for (channel, plane) in planes.iter().enumerate() {
            for (pixel, &value) in line.chunks_exact_mut(shape.get_pixel_stride()).zip(plane.row(y))
            {
                pixel[channel] = S::from_f64_rounded(f64::from(value) * shape.get_sample_scale());
            }
        }
    });
}

fn compute_luma<S: Sample>(color: &[S], stride: usize, gray: &mut [S]) {
    for (pixel, output) in color.chunks_exact(stride).zip(gray.chunks_exact_mut(stride - 2)) {
        let [red, green, blue] = [0, 1, 2].map(|channel| pixel[channel].into());
        output[0] = S::from_f64_rounded(0.299 * red + 0.587 * green + 0.114 * blue);
        output[1..].copy_from_slice(&pixel[3..]);
    }
}
