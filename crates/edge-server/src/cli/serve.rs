use edge_server::{Config, Server};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::error::Result;
use super::process::{listen_for_shutdown_signal, print_line, start_logging};

/// Soft `RLIMIT_NOFILE` to request if the hard limit is unlimited. macOS rejects an unlimited soft
/// limit.
const OPEN_MAX: u64 = 10_240;

pub async fn run_server(config: &Config) -> Result {
    start_logging(config)?;
    raise_descriptor_limit();
    // The signal handlers are installed before the URL is printed, because a parent process may
    // send SIGTERM as soon as the URL appears.
    let shutdown_signal = listen_for_shutdown_signal()?;
    // With SIGXFSZ handled, a write beyond `RLIMIT_FSIZE` fails instead of killing the process.
    let _file_size_signal = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let server = Server::bind(config).await?;
    let metrics_line = server.get_metrics_url().map_or_default(|url| format!("\nmetrics on {url}"));
    let workers_line =
        server.workers_address().map_or_default(|address| format!("\nworkers on {address}"));
    print_line(format!("listening on {}{metrics_line}{workers_line}", server.url()))?;
    Ok(server.serve_until_shutdown(shutdown_signal).await?)
}

/// Raises the soft `RLIMIT_NOFILE`, typically 1,024, to the hard limit, because each connection
/// uses a file descriptor.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|soft_limit| soft_limit.max(maximum.unwrap_or(OPEN_MAX)));
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%cause, "failed to raise the limit on open files");
    }
}
