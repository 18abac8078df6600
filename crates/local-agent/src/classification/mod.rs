//! Sparse-representation classification: a sample is encoded over the atoms of all classes, and is
//! assigned to the class whose atoms give the smallest residual.

mod classifier;
mod confusion;
mod local_learning;
mod predict;
mod train;

pub use classifier::{Classifier, Prediction};
pub use confusion::ConfusionMatrix;
pub(crate) use predict::{MAX_PROJECTED_ROWS, classify_samples};
pub use train::{ClassifierOptions, train_classifier};
