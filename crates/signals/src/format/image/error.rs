use std::fmt::Display;
use std::io;

use image::error::UnsupportedErrorKind;
use tiff::TiffError;

/// An error in decoding or encoding an image.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum ImageError {
    #[error(transparent)]
    Io(io::Error),
    #[error("this is not a PNG, JPEG, TIFF, BMP, PNM, GIF or WebP image")]
    UnknownFormat,
    #[error("the image is truncated or corrupted ({})", collapse_whitespace(.0))]
    Corrupted(BoxedError),
    #[error("cannot encode the image: {0}")]
    Encoder(BoxedError),
    #[error("{0} is not supported; save the image as PNG")]
    UnsupportedFeature(String),
    #[error("this variant of the format ({}) is not supported; save the image as PNG", collapse_whitespace(.0))]
    UnsupportedVariant(BoxedError),
    #[error("animations are not supported; save each frame as an image")]
    Animation,
    #[error("PNM files with several images are not supported; save each image by itself")]
    PnmSequence,
    #[error("TIFF stacks and files with several pages are not supported; save each page by itself")]
    TiffStack,
    #[error("only denoise takes floating-point images; save it in 16 bits")]
    FloatSamples,
    #[error("a float TIFF must be gray or RGB, in 32 or 64 bits, with Orientation=1")]
    UnsupportedFloatColorType,
    #[error("this sample layout of float TIFF is not supported; save it as .npy")]
    UnsupportedFloatLayout,
    #[error("the image has no pixels")]
    NoPixels,
    #[error("the image is {width}×{height}, and the limit is {} million pixels", max_pixels / 1_000_000)]
    TooManyPixels { width: usize, height: usize, max_pixels: usize },
    #[error(
        "the header declares {width}×{height} pixels, too many for a file of {file_length} bytes; \
         it is truncated, corrupted or a decompression bomb"
    )]
    CompressionRatio { width: u32, height: u32, file_length: u64 },
    #[error("out of memory: decoding {width}×{height} pixels needs {} MiB", byte_count.div_ceil(1 << 20))]
    OutOfMemory { width: usize, height: usize, byte_count: u64 },
    #[error("an image's shape is (height, width) or (height, width, 1 to 4), not {0:?}")]
    ArrayShape(Vec<usize>),
    #[error("the array has {actual} bytes, expected {expected} for its shape")]
    ArraySize { actual: usize, expected: usize },
    #[error("the image's stored alpha plane is corrupted")]
    CorruptedAlpha,
}

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// An inconsistency in an image file that the format's decoder does not detect.
#[derive(Debug, thiserror::Error)]
pub(super) enum CorruptionError {
    #[error("the GIF file has no frame")]
    GifWithoutFrame,
    #[error("the GIF frame extends to {right}×{bottom}, outside its {width}×{height} screen")]
    GifFrameBounds { right: u32, bottom: u32, width: u16, height: u16 },
    #[error("more pixels follow than the header declares")]
    TrailingPixels,
    #[error("strip or tile {index} ends after the file's {file_length} bytes")]
    TiffChunkBounds { index: usize, file_length: u64 },
    #[error("strip or tile {index} is a JPEG of {}×{}, expected {}×{}", actual.0, actual.1, expected.0, expected.1)]
    TiffJpegSize { index: usize, actual: (u32, u32), expected: (u32, u32) },
    #[error("a WebP chunk ends at byte {offset}, in a file of {file_length} bytes")]
    WebpChunkBounds { offset: u64, file_length: u64 },
    #[error("the WebP frame is {width}×{height}, unlike its canvas")]
    WebpFrameSize { width: u32, height: u32 },
}

impl ImageError {
    pub(super) fn from_corruption_error(source: impl Into<BoxedError>) -> Self {
        Self::Corrupted(source.into())
    }

    pub(super) fn from_unsupported_feature(feature: impl Into<String>) -> Self {
        Self::UnsupportedFeature(feature.into())
    }
}

fn collapse_whitespace(message: impl Display) -> String {
    message.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl From<CorruptionError> for ImageError {
    fn from(source: CorruptionError) -> Self {
        Self::from_corruption_error(source)
    }
}

impl From<io::Error> for ImageError {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error().is_some() {
            Self::Io(error)
        } else {
            Self::from_corruption_error(error)
        }
    }
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        match error {
            image::ImageError::IoError(source) => source.into(),
            image::ImageError::Unsupported(source) => match source.kind() {
                UnsupportedErrorKind::GenericFeature(name) => Self::UnsupportedVariant(name.into()),
                _ => Self::UnsupportedVariant(source.into()),
            },
            _ => Self::from_corruption_error(error),
        }
    }
}

impl From<TiffError> for ImageError {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(source) => source.into(),
            TiffError::UnsupportedError(_) => Self::UnsupportedVariant(error.into()),
            _ => Self::from_corruption_error(error),
        }
    }
}
