//! The server's configuration: defaults, overridden by a TOML file, overridden by the environment.

mod environment;
mod limits;
mod server;
mod validation;

pub use limits::{Limits, MIB, seconds_to_duration};
pub use server::{Config, LogFormat};
