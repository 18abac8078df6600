//! Two-dimensional arrays of values, common to `.npy` files, WAV files and text tables.

mod metadata;
mod reader;
mod writer;

pub(crate) use metadata::{ArrayFormat, ArrayMetadata};
pub(crate) use reader::{ArrayStorage, InputArray};
pub(crate) use writer::write_array_file;
pub use writer::write_matrix;
