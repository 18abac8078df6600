//! End-to-end tests of the `local-agent` and `edge-server` binaries.

mod audit;
mod classify;
#[path = "../common/mod.rs"]
mod common;
mod compression;
mod confidentiality;
mod config;
mod denoise;
mod errors;
mod experiments;
mod fault_injecting_proxy;
mod fault_tolerance;
mod golden_store;
mod harness;
mod image_limits;
mod intercepting_proxy;
mod jobs;
mod keys;
mod lasso;
mod network;
mod outputs;
mod public_names;
mod round_trip;
mod table_schema;
mod unix_signals;
mod verification;
