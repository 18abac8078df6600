//! The remote backend, which encrypts signals, sends them through `Client` and verifies the reply.
//! Every request that carries user data originates in this module.

pub mod coding;
pub mod compression;
pub mod encryption;
pub mod learning;

mod partition_reader;
mod verify;
