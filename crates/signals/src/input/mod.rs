//! Opens inputs and reads them as rows.

mod columns;
mod discovery;
mod distortion;
mod reader;
mod source;

pub use columns::{align_columns, match_columns};
pub(crate) use discovery::list_files_recursively;
pub use discovery::{DiscoveredInputs, discover_inputs};
pub use reader::{ReferenceInput, SignalReader};
pub use source::{Input, read_matrix};
