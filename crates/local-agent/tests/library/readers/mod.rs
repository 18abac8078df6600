//! Fuzz entry points for every parser of untrusted bytes. Each returns whether it accepted the
//! bytes, and must not panic on any input. `mutations.rs` and the targets in `fuzz/` call them.

pub mod container;

mod codec;
mod input;
mod stored;
mod wire;

use std::path::PathBuf;

use tempfile::TempDir;

pub use codec::fuzz_codec;
pub use input::fuzz_input_file;
pub use stored::fuzz_stored_file;
pub use wire::{create_online_job, fuzz_encode_request, fuzz_wire_message};

/// Writes `bytes` to a file that is deleted when the returned directory is dropped.
fn write_temp_file(name: &str, bytes: &[u8]) -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    (directory, path)
}
