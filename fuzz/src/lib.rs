//! The fuzz entry points, shared with the mutation tests that `cargo test` runs.

#[path = "../../crates/local-agent/tests/library/readers/mod.rs"]
pub mod readers;
