use std::path::PathBuf;

use edge_server::{Config, Worker};

use super::error::Result;
use super::process::{listen_for_shutdown_signal, print_line, start_logging};

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Address of the server's --workers-listen
    #[arg(long = "join", value_name = "HOST:PORT")]
    server_address: String,
    /// Copy of cluster/worker in the server's data directory
    #[arg(long, value_name = "DIR")]
    credentials: PathBuf,
}

impl WorkerArgs {
    /// Runs a worker until SIGTERM or SIGINT. A worker is stateless and exits without draining.
    pub async fn run_worker(self, config: &Config) -> Result {
        start_logging(config)?;
        let shutdown_signal = listen_for_shutdown_signal()?;
        let worker = Worker::new(config, &self.server_address, &self.credentials)?;
        let on_registered = || drop(print_line(format!("joined {}", self.server_address)));
        tokio::select! {
            () = shutdown_signal => Ok(()),
            never = worker.run_with_reconnect(on_registered) => match never {},
        }
    }
}
