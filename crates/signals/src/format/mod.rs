//! Readers and writers of file formats.

pub(crate) mod array;
mod checked_file;
pub(crate) mod csv;
mod detection;
mod error;
pub(crate) mod image;
pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod wav;

pub(crate) use detection::{FileKind, detect_file_kind};
pub use error::{FileError, OutputFormatError};
