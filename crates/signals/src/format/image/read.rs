use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat};

use super::decoders::{self, ContainerMetadata};
use super::limits::check_memory_available;
use super::{ImageError, ImageShape};
use crate::samples::{Sample, SampleBuffer, with_samples};
use crate::{Error, Result};

/// The shape, the interleaved samples and the ICC profile of an image.
type DecodedImageComponents = (ImageShape, SampleBuffer<'static>, Option<Vec<u8>>);

/// Returns the shape of the image at `path`, without decoding its pixels.
pub(crate) fn read_image_shape(path: &Path) -> Result<ImageShape> {
    let shape =
        ValidatedImageDecoder::new(&mut open_buffered_reader(path)?).map(|image| image.shape);
    shape.map_err(|error| Error::from_file_error(path, error))
}

pub(super) fn open_buffered_reader(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).map_err(Error::map_io_error(path))
}

pub(super) fn decode_image(
    mut reader: impl BufRead + Seek,
) -> Result<DecodedImageComponents, ImageError> {
    let opened = ValidatedImageDecoder::new(&mut reader)?;
    let format = opened.format;
    let image = opened.decode_pixels()?;
    decoders::check_trailing_bytes(format, reader)?;
    Ok(image)
}

/// A decoder for an image whose header has been read and validated.
struct ValidatedImageDecoder<'a> {
    format: ImageFormat,
    decoder: Box<dyn ImageDecoder + 'a>,
    /// The shape after `orientation` is applied.
    shape: ImageShape,
    orientation: Orientation,
    metadata: ContainerMetadata,
}

impl<'a> ValidatedImageDecoder<'a> {
    fn new(reader: &'a mut (impl BufRead + Seek)) -> Result<Self, ImageError> {
        let format =
            decoders::detect_format(reader.fill_buf()?).ok_or(ImageError::UnknownFormat)?;
        let (mut decoder, mut metadata) = decoders::open_decoder(format, reader)?;
        let orientation = match metadata.exif.take().or(decoder.exif_metadata()?) {
            // Some writers copy the prefix of JPEG's EXIF segment into other formats.
            Some(exif) => Orientation::from_exif_chunk(exif.trim_prefix(b"Exif\0\0"))
                .unwrap_or(Orientation::NoTransforms),
            None => decoder.orientation()?,
        };
        let (mut width, mut height) = decoder.dimensions();
        if is_transposed(orientation) {
            (width, height) = (height, width);
        }
        let color_type = decoder.color_type();
        let shape = ImageShape {
            width: width as usize,
            height: height as usize,
            has_color: color_type.has_color(),
            has_alpha: color_type.has_alpha(),
            is_16_bit: color_type.bytes_per_pixel() > color_type.channel_count(),
        };
        Ok(Self { format, decoder, shape, orientation, metadata })
    }

    fn decode_pixels(mut self) -> Result<DecodedImageComponents, ImageError> {
        let mut shape = self.shape;
        // A transposing orientation and the GIF, TIFF and WebP decoders allocate a second pixel
        // buffer.
        let has_copy = is_transposed(self.orientation)
            || matches!(self.format, ImageFormat::Gif | ImageFormat::Tiff | ImageFormat::WebP);
        check_memory_available(shape, self.decoder.total_bytes() * if has_copy { 2 } else { 1 })?;
        // A CMYK profile does not describe the decoded RGB pixels.
        let color_space: &[u8] = if shape.has_color { b"RGB " } else { b"GRAY" };
        let icc_profile = self.metadata.icc_profile.or(self.decoder.icc_profile()?);
        let icc_profile =
            icc_profile.filter(|icc_profile| icc_profile.get(16..20) == Some(color_space));
        let mut image = DynamicImage::from_decoder(self.decoder)?;
        image.apply_orientation(self.orientation);
        // The GIF decoder adds alpha to every image.
        if self.format == ImageFormat::Gif
            && image.as_bytes().chunks(4).all(|pixel| pixel[3] == 255)
        {
            image = image.into_rgb8().into();
            shape.has_alpha = false;
        }
        let mut samples = match image {
            DynamicImage::ImageLuma16(image) => SampleBuffer::U16(image.into_raw().into()),
            DynamicImage::ImageLumaA16(image) => SampleBuffer::U16(image.into_raw().into()),
            DynamicImage::ImageRgb16(image) => SampleBuffer::U16(image.into_raw().into()),
            DynamicImage::ImageRgba16(image) => SampleBuffer::U16(image.into_raw().into()),
            eight_bit => SampleBuffer::U8(eight_bit.into_bytes().into()),
        };
        if self.metadata.is_premultiplied && shape.has_alpha {
            with_samples!(&mut samples, values => unpremultiply_alpha(values.to_mut(), shape));
        }
        Ok((shape, samples, icc_profile))
    }
}

/// Whether `orientation` swaps width and height, which EXIF orientations 5 to 8 do.
fn is_transposed(orientation: Orientation) -> bool {
    orientation.to_exif() > 4
}

fn unpremultiply_alpha<S: Sample>(samples: &mut [S], shape: ImageShape) {
    for pixel in samples.chunks_exact_mut(shape.get_pixel_stride()) {
        let (colors, alpha) = pixel.split_at_mut(shape.count_channels());
        let gain = shape.get_max_sample_value() / alpha[0].into().max(1.0);
        colors.iter_mut().for_each(|value| *value = S::from_f64_rounded((*value).into() * gain));
    }
}
