//! Labeled samples for classification, and their kernel features.

mod labels;
mod loader;
mod projection;

pub use loader::{Dataset, FeatureLayout};
pub use projection::KernelProjection;
