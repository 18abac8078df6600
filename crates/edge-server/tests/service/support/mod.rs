//! Servers, clients, inputs and assertions that the tests share.

mod assertions;
mod client;
mod commands;
mod jobs;
mod requests;
mod rpcs;
mod servers;

pub use assertions::*;
pub use client::*;
pub use commands::*;
pub use jobs::*;
pub use requests::*;
pub use rpcs::*;
pub use servers::*;
