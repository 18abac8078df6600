//! Dictionary learning: from inputs and options to a model.

pub mod dct;

mod adapt;
mod dominant_column;
mod learn;
mod options;
mod request;

pub use adapt::adapt_model;
pub use learn::{learn_model, submit_job};
pub use options::LearnOptions;
pub use request::validate_learn_options;
