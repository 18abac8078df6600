//! Reads and writes images at their original bit depth, with alpha and ICC profile. Reading applies
//! the EXIF orientation.

mod buffer;
mod decoders;
mod error;
mod limits;
mod metadata;
mod planar;
mod read;
mod shape;
mod thumbnail;
mod write;

pub use buffer::Image;
pub(crate) use decoders::{detect_format, is_supported_format};
pub use error::ImageError;
pub(crate) use metadata::ImageMetadata;
pub use planar::PlanarImage;
pub(crate) use read::read_image_shape;
pub(crate) use shape::ImageShape;
pub use thumbnail::ThumbnailShape;
