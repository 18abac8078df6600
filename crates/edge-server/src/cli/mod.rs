//! The command line. Results go to stdout; logs and messages go to stderr.

mod arguments;
mod error;
mod health;
mod init;
mod process;
mod serve;
mod token;
mod worker;

pub use arguments::CliArguments;
