//! Converts images, arrays, text tables and waveforms to rows of signals, and back.
//!
//! A [`SignalReader`] applies a [`SignalTransform`] to an [`Input`], and yields the signals to
//! encode as rows. Its [`InputLayout`] stores the metadata that reconstructs the input from the
//! rows. A [`Dataset`] holds samples for classification, one per image or table row.

mod dataset;
mod error;
mod format;
mod input;
mod layout;
mod paths;
mod samples;
mod spool;
mod transform;

pub use dataset::{Dataset, FeatureLayout, KernelProjection};
pub use error::{Error, InputKind, Result};
pub use format::array::write_matrix;
pub use format::csv::{CellErrorKind, ColumnId, ColumnReport, ColumnSchema, CsvError};
pub use format::csv::{TableSchema, write_cells};
pub use format::image::{Image, ImageError, PlanarImage, ThumbnailShape};
pub use format::npy::{NpyError, write_header as write_npy_header};
pub use format::npz::write_sparse_codes;
pub use format::wav::WavError;
pub use format::{FileError, OutputFormatError};
pub use input::{DiscoveredInputs, Input, ReferenceInput, SignalReader};
pub use input::{align_columns, discover_inputs, match_columns, read_matrix};
pub use layout::{
    DecodedInput, DecodedWaveform, InputLayout, LayoutWithoutMeans, OutputPathAllocator,
};
pub use paths::normalize_file_name;
pub use samples::{InexactIntegerError, NonFiniteError};
pub use spool::Spool;
pub use transform::{Orientation, SignalLengthError, SignalTransform, render_atom_grid};
