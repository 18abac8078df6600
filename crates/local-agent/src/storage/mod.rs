//! The files that Sparseveil stores: a container, and a module for each kind of file.
//! docs/formats.md describes the bytes.

pub mod classifier;
pub mod codes;
pub mod compressed;
pub mod container;
pub mod encrypted;
pub mod sealed_parts;
pub mod verification_sample;

mod artifacts;
mod destination;
mod file_kind;
mod header;
mod info;
mod job_metadata;
mod key;
mod model;
mod model_parameters;
mod public_model;

pub use artifacts::ReportArtifacts;
pub use destination::{Destination, OutputKind};
pub use file_kind::FileKind;
pub use header::{ContainerHeader, detect_file_kind};
pub use info::{FileProperties, read_file_properties};
pub use job_metadata::SealedJobMetadata;
pub use key::{open_key, open_key_with_passphrase, save_key};
pub use model::{TrainingSummary, UnlockedModel};
pub use model_parameters::{ModelParameters, TrainingInputMetadata};
pub use public_model::PublicModel;
