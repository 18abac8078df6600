//! Reads and writes images as `f32` planes, from integer image files or unclipped floating-point
//! data.

use std::io::{BufRead, Seek, Write};
use std::path::Path;

use output::FileWriter;
use shared::linalg::{Matrix, Precision, Real};
use shared::with_precision;
use tiff::decoder::{DecodingResult, Limits};
use tiff::encoder::{TiffEncoder, TiffValue, colortype};
use tiff::tags::Tag;
use tiff::{ColorType, TiffResult};

use super::decoders::open_float_tiff;
use super::limits::check_memory_available;
use super::read::open_buffered_reader;
use super::shape::MAX_PIXELS;
use super::write::ImageOutputFormat;
use super::{Image, ImageError, ImageShape};
use crate::format::npy::{self, NpyError, NpyReader};
use crate::format::{FileError, FileKind, OutputFormatError, detect_file_kind};
use crate::paths::get_extension;
use crate::samples::check_values_finite;
use crate::{Error, Result};

/// An image as mutable `f32` planes, which can be written at the bit depth of its source file.
pub struct PlanarImage {
    /// One gray plane, or red, green and blue planes.
    pub planes: Vec<Matrix<f32>>,
    source: PlanarImageSource,
}

enum PlanarImageSource {
    Image(Image),
    /// A `.npy` array or a float TIFF.
    Floats(Precision),
}

/// The decoded planes of a floating-point image, and the precision of its source file.
type FloatPlanes = (Vec<Matrix<f32>>, Precision);

impl PlanarImage {
    /// Reads an image, a float TIFF, or a `.npy` array of shape height × width (× 3).
    pub fn open(path: &Path) -> Result<Self> {
        let float_planes = match detect_file_kind(path)? {
            FileKind::Npy => Some(read_npy(path)?),
            FileKind::Image => read_float_tiff(open_buffered_reader(path)?)
                .map_err(|error| Error::from_file_error(path, error))?,
            _ => return Err(Error::from_file_error(path, FileError::NotImage)),
        };
        let Some((planes, precision)) = float_planes else {
            let image = Image::open(path)?;
            return Ok(Self { planes: image.to_planes(), source: PlanarImageSource::Image(image) });
        };
        for plane in &planes {
            check_values_finite(plane.values(), 0, plane.column_count(), precision)
                .map_err(|source| Error::NonFinite { name: path.display().to_string(), source })?;
        }
        Ok(Self { planes, source: PlanarImageSource::Floats(precision) })
    }

    /// Returns the factor that converts plane values to the file's units.
    pub fn get_sample_scale(&self) -> f64 {
        match &self.source {
            PlanarImageSource::Image(image) => image.shape.get_sample_scale(),
            PlanarImageSource::Floats(_) => 1.0,
        }
    }

    /// Fails if the format that the extension of `path` selects cannot represent the image.
    pub fn check_output_path(&self, path: &Path) -> Result<()> {
        match (&self.source, get_extension(path).as_str()) {
            (_, "npy") | (PlanarImageSource::Floats(_), "tif" | "tiff") => Ok(()),
            (PlanarImageSource::Image(image), _) => image.select_output_format(path).map(drop),
            (PlanarImageSource::Floats(_), _) => {
                let (shape, _) = self.infer_integer_format(path)?;
                ImageOutputFormat::from_output_path(path, shape, false).map(drop)
            }
        }
    }

    /// Writes the image in the format that the extension of `file` selects. Values are not rounded
    /// in `.npy` output, or in TIFF output from a floating-point source.
    pub fn write_file(mut self, file: &mut FileWriter) -> Result<()> {
        let path = &file.path().to_owned();
        match (&self.source, get_extension(path).as_str()) {
            (PlanarImageSource::Image(image), "npy") => {
                write_npy(file, image.shape, &image.interleave_planes(&self.planes))
            }
            (PlanarImageSource::Image(image), _) => {
                image.with_planes(&self.planes).write_file(file)
            }
            (&PlanarImageSource::Floats(precision), "npy") => with_precision!(precision, T => {
                write_npy(file, self.get_image_shape(), &self.interleave_planes::<T>())
            }),
            (&PlanarImageSource::Floats(precision), "tif" | "tiff") => {
                match (precision, self.get_image_shape().has_color) {
                    (Precision::F32, false) => self.write_tiff::<colortype::Gray32Float>(file),
                    (Precision::F64, false) => self.write_tiff::<colortype::Gray64Float>(file),
                    (Precision::F32, true) => self.write_tiff::<colortype::RGB32Float>(file),
                    (Precision::F64, true) => self.write_tiff::<colortype::RGB64Float>(file),
                }
                .map_err(|error| Error::from_file_error(path, ImageError::Encoder(error.into())))
            }
            (PlanarImageSource::Floats(_), _) => {
                let (shape, white_level) = self.infer_integer_format(path)?;
                let values = self.planes.iter_mut().flat_map(Matrix::values_mut);
                values.for_each(|value| *value *= 255.0 / white_level);
                Image::new_zeroed(shape, None).with_planes(&self.planes).write_file(file)
            }
        }
    }

    fn get_image_shape(&self) -> ImageShape {
        let plane = &self.planes[0];
        ImageShape::new(plane.column_count(), plane.row_count(), self.planes.len() == 3)
    }

    /// Infers the integer image shape and the white level (1, 255 or 65,535) from the range of
    /// `planes`.
    fn infer_integer_format(&self, path: &Path) -> Result<(ImageShape, f32)> {
        let values = || self.planes.iter().flat_map(Matrix::values);
        // Noise moves values out of range, so up to 5 % of the values may violate each bound.
        let is_mostly_true = |predicate: &dyn Fn(f32) -> bool| {
            20 * values().filter(|&&value| !predicate(value)).count() <= values().count()
        };
        let white_level = [1.0, 255.0, 65_535.0]
            .into_iter()
            .find(|level| is_mostly_true(&|value| value.abs() < 1.5 * level))
            .filter(|level| is_mostly_true(&|value| value > -0.25 * level))
            .ok_or_else(|| Error::from_output_format_error(path, OutputFormatError::ValueRange))?;
        Ok((ImageShape { is_16_bit: white_level > 255.0, ..self.get_image_shape() }, white_level))
    }

    fn interleave_planes<T: Real>(&self) -> Vec<T> {
        let iter_pixel = |index| {
            self.planes.iter().map(move |plane| T::from_f64(f32::to_f64(plane.values()[index])))
        };
        (0..self.planes[0].values().len()).flat_map(iter_pixel).collect()
    }

    fn write_tiff<C>(&self, sink: impl Write + Seek) -> TiffResult<()>
    where
        C: colortype::ColorType<Inner: Real>,
        [C::Inner]: TiffValue,
    {
        let ImageShape { width, height, .. } = self.get_image_shape();
        let samples = self.interleave_planes();
        TiffEncoder::new(sink)?.write_image::<C>(width as u32, height as u32, &samples)
    }
}

fn write_npy<T: Real>(file: &mut FileWriter, shape: ImageShape, values: &[T]) -> Result<()> {
    npy::write_array(file, 'f', &shape.to_numpy_shape(), values)
        .map_err(Error::map_io_error(file.path()))
}

/// Splits `values` into one plane per channel. `strides` holds the row, column and channel strides.
fn deinterleave_planes<T: Real>(
    values: &[T],
    shape: ImageShape,
    strides: [usize; 3],
) -> Vec<Matrix<f32>> {
    let extract_plane = |channel: usize| {
        Matrix::from_fn(shape.height, shape.width, |y, x| {
            T::to_f64(values[y * strides[0] + x * strides[1] + channel * strides[2]]) as f32
        })
    };
    (0..shape.count_channels()).map(extract_plane).collect()
}

fn read_npy(path: &Path) -> Result<FloatPlanes> {
    let reader = NpyReader::open(path)?;
    let ([height, width] | [height, width, 1 | 3]) = *reader.shape() else {
        return Err(Error::from_file_error(path, NpyError::ImageShape(reader.shape().to_vec())));
    };
    let shape = ImageShape::new(width, height, reader.shape().get(2) == Some(&3));
    shape.validate_dimensions().map_err(|error| Error::from_file_error(path, error))?;
    let mut values = vec![0.0_f32; shape.count_samples()];
    reader.read_values_in_file_order(&mut values)?;
    let strides = if reader.is_column_major() {
        [1, height, height * width]
    } else {
        [width * shape.get_pixel_stride(), shape.get_pixel_stride(), 1]
    };
    Ok((deinterleave_planes(&values, shape, strides), reader.get_precision()))
}

/// Decodes a floating-point TIFF. Returns `None` if `reader` contains another image type.
fn read_float_tiff(reader: impl BufRead + Seek) -> Result<Option<FloatPlanes>, ImageError> {
    let Some(decoder) = open_float_tiff(reader)? else { return Ok(None) };
    let mut limits = Limits::default();
    limits.decoding_buffer_size = 24 * MAX_PIXELS;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    let mut decoder = decoder.with_limits(limits);
    let is_top_left = decoder.find_tag_unsigned::<u16>(Tag::Orientation)?.unwrap_or(1) == 1;
    let has_color = match decoder.colortype()? {
        ColorType::Gray(32 | 64) if is_top_left => false,
        ColorType::RGB(32 | 64) if is_top_left => true,
        _ => return Err(ImageError::UnsupportedFloatColorType),
    };
    let (width, height) = decoder.dimensions().map(|(x, y)| (x as usize, y as usize))?;
    let shape = ImageShape::new(width, height, has_color).validate_dimensions()?;
    check_memory_available(shape, decoder.image_buffer_layout()?.complete_len as u64)?;
    let mut samples = DecodingResult::F32(Vec::new());
    let strides = match decoder.read_image_to_buffer(&mut samples)?.planes {
        1 => [width * shape.get_pixel_stride(), shape.get_pixel_stride(), 1],
        _ => [width, 1, width * height],
    };
    Ok(Some(match samples {
        DecodingResult::F32(values) if values.len() == shape.count_samples() => {
            (deinterleave_planes(&values, shape, strides), Precision::F32)
        }
        DecodingResult::F64(values) if values.len() == shape.count_samples() => {
            (deinterleave_planes(&values, shape, strides), Precision::F64)
        }
        _ => return Err(ImageError::UnsupportedFloatLayout),
    }))
}
