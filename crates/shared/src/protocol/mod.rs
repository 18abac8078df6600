//! The protobuf types, and validated conversions between them and the solvers' types.

pub mod v1;

mod buffers;
mod codes;
mod compression;
mod fields;
mod limits;
mod specs;

pub use buffers::{compute_rows_per_chunk, decode_values, encode_chunks, encode_values};
pub use codes::{build_encode_responses, decode_codes};
pub use compression::build_trial_responses;
pub use limits::{
    CHUNK_BYTES, MAX_ATOMS, MAX_ITERATIONS, MAX_MESSAGE_BYTES, MAX_SIGNAL_LENGTH, validate_shape,
};
pub use specs::{EncodeSpec, JobSpec};

/// The protocol as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptor");

/// The metadata key that marks an error status as created by the server, rather than by a proxy.
pub const ORIGIN_KEY: &str = "sparseveil-origin";
/// The metadata key that names the limit behind a `RESOURCE_EXHAUSTED` status.
pub const LIMIT_KEY: &str = "sparseveil-limit";
