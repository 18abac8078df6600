//! The command line. Each command validates its flags, calls the library and returns a report.

mod app;
mod commands;
mod context;
mod error;
mod flags;
mod output;
mod passphrase;
mod progress;
#[cfg(test)]
mod tests;
mod usage;

pub use app::run_cli;
