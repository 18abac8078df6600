//! The serialized metadata of an input, and the reconstruction of the input from rows.

mod content;
mod input_layout;
mod output_paths;
mod reconstruction;
mod without_means;

pub(crate) use content::LayoutContent;
pub use input_layout::InputLayout;
pub use output_paths::OutputPathAllocator;
pub(crate) use reconstruction::visit_unoriented_blocks;
pub use reconstruction::{DecodedInput, DecodedWaveform};
pub use without_means::LayoutWithoutMeans;
