//! Process-wide setup: stdout output, logging and shutdown signal handlers.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use edge_server::{Config, LogFormat};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::error::Result;

/// Writes `line` to stdout. Unlike `println!`, returns an error if the pipe is closed.
pub fn print_line(line: impl Display) -> Result {
    Ok(io::stdout().write_all(format!("{line}\n").as_bytes())?)
}

/// Installs SIGTERM and SIGINT handlers, and returns a future that completes on either signal.
pub fn listen_for_shutdown_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub fn start_logging(config: &Config) -> Result {
    let filter: Targets = config.log_filter.parse()?;
    // `log_internal_errors` is disabled, because it panics if stderr is not writable.
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = match config.log_format {
        LogFormat::Text => layer.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    Ok(tracing_subscriber::registry().with(filter).with(layer).try_init()?)
}
