//! Transforms between samples and signals.

mod atom_grid;
pub(crate) mod color;
mod config;
mod frames;
mod means;
mod orientation;
mod patch_grid;
pub(crate) mod wavelet;

pub use atom_grid::render_atom_grid;
pub(crate) use config::{DEFAULT_FRAME_LENGTH, MAX_SIGNAL_LENGTH};
pub use config::{SignalLengthError, SignalTransform};
pub(crate) use frames::FrameReader;
pub(crate) use means::PatchMeans;
pub use orientation::Orientation;
pub(crate) use orientation::PatchOrientations;
pub(crate) use patch_grid::PatchGrid;
