//! Image decoders, and parsers for the file metadata that the decoders do not report.

mod container;
mod dispatch;
mod gif;
mod jpeg;
mod png;
mod pnm;
mod tiff;
mod webp;

pub(super) use container::ContainerMetadata;
pub(super) use dispatch::{check_trailing_bytes, open_decoder};
pub(crate) use dispatch::{detect_format, is_supported_format};
pub(super) use tiff::open_float_tiff;
