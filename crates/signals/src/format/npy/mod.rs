//! Reads and writes NumPy's `.npy` files.

mod error;
mod header;
mod read;
mod write;

pub use error::NpyError;
pub(crate) use header::SIGNATURE;
pub(crate) use read::NpyReader;
pub(crate) use write::write_array;
pub use write::write_header;
