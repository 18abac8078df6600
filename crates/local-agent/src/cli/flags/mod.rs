//! Flags and value parsers that several commands share.

mod columns;
mod force;
mod global;
mod lasso;
mod learning;
pub mod parsers;

pub use columns::ColumnsFlag;
pub use force::ForceFlag;
pub use global::GlobalFlags;
pub use lasso::LassoFlags;
pub use learning::LearningFlags;
