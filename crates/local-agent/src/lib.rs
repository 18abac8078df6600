//! Dictionary learning and sparse coding on a server that never holds the key or the plaintext.
//! This crate is the client, which holds the key.
//!
//! ```
//! use local_agent::{Agent, EncodeOptions, Input, Key, LearnOptions, Matrix};
//!
//! # fn main() -> local_agent::Result<()> {
//! // 500 signals of 16 samples, one per row. `Input::open` reads images, arrays and waveforms.
//! let signals = Matrix::from_fn(500, 16, |row, column| (0.01 * (row * column) as f64).sin());
//! let inputs = [Input::from_rows(signals.view())];
//!
//! let key = Key::generate()?;
//! let agent = Agent::embedded()?; // or Agent::connect(&Remote::new("https://edge:50051"))
//! let mut options = LearnOptions::default();
//! options.settings.atoms = 32;
//! let model = agent.learn(&key, &inputs, &options)?;
//!
//! let encode_options = EncodeOptions { rms: Some(0.01), ..Default::default() };
//! let codes = agent.codes::<f64>(&model, &inputs, &encode_options)?;
//! let reconstruction = local_agent::synthesize(model.atoms(), &codes);
//! assert!((reconstruction.row(7)[3] - signals.row(7)[3]).abs() < 0.04);
//! # Ok(())
//! # }
//! ```

pub mod audit;
pub mod error;

mod agent;
mod backend;
mod classification;
mod client;
mod coding;
mod compression;
mod config;
mod crypto;
mod experiments;
mod learning;
mod model;
mod progress;
mod restoration;
mod storage;

pub use ::signals;
pub use agent::Agent;
pub use classification::{Classifier, ClassifierOptions, ConfusionMatrix, Prediction};
pub use client::{Job, JobState, Remote};
pub use coding::{EncodeOptions, EncodeReport};
pub use compression::{CompressReport, CompressedInputReport, CompressionTarget, EncryptReport};
pub use config::{AgentConfig, ConfigError};
pub use crypto::{EncryptedMatrix, Id, Key, KeyIds};
pub use error::{Error, ErrorKind, Hint, HintParameter, Result};
#[cfg(feature = "embedded")]
pub use experiments::paper;
pub use experiments::{DemoReport, ExperimentError, load_sample_image, run_demo};
pub use learning::{LearnOptions, validate_learn_options};
pub use model::Model;
pub use progress::{Observer, Progress};
pub use restoration::denoise::{
    DenoiseOptions, DenoiseReport, denoise, denoise_file, denoise_image,
};
pub use shared::Cancellation;
pub use shared::learn::{IterationStats, Method, Settings, StopReason};
pub use shared::linalg::{Matrix, MatrixRef, Precision, Real};
pub use shared::pursuit::{Code, Codes, PursuitAlgorithm, synthesize};
pub use signals::Input;
pub use storage::{
    Destination, FileKind, FileProperties, OutputKind, PublicModel, ReportArtifacts,
    TrainingSummary, detect_file_kind, open_key, open_key_with_passphrase, read_file_properties,
    save_key,
};
