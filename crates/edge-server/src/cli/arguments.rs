use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use edge_server::Config;

use super::error::Result;
use super::{health, init, serve, token, worker};

/// Learns dictionaries and sparse codes on ciphertext. Without a command, serves until stopped.
///
/// Flags override SPARSEVEIL_EDGE_* variables, which override the --config file.
#[derive(Parser)]
#[command(name = "edge-server", version)]
#[command(after_help = "Example:\n  edge-server --listen 0.0.0.0:50051")]
pub struct CliArguments {
    /// Address to serve on; a non-loopback one requires `init` first [default: 127.0.0.1:50051]
    #[arg(long, global = true, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Address to serve Prometheus metrics on, without TLS or tokens [default: none]
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
    /// Address at which workers register, over mutual TLS [default: none]
    #[arg(long, value_name = "IP:PORT")]
    workers_listen: Option<SocketAddr>,
    /// Directory for jobs, certificates and tokens [default: in the user's data directory]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Number of threads for coding, and for each job [default: one per core]
    #[arg(long = "threads", global = true, value_name = "N")]
    thread_count: Option<NonZeroU16>,
    /// TOML configuration file
    #[arg(long = "config", global = true, value_name = "FILE")]
    config_path: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<CliCommand>,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Generate the TLS certificates and a first token, unless they exist
    #[command(after_help = "Example:\n  edge-server init --host edge.example.net -o credentials")]
    Init(init::InitArgs),
    /// Add, list or revoke tokens; a running server applies changes immediately
    #[command(subcommand, after_help = "Example:\n  edge-server token add lab -o lab.token")]
    Token(token::TokenCommand),
    /// Exit with status 0 if the server is serving
    #[command(after_help = "Example:\n  edge-server health --listen 127.0.0.1:50051")]
    Health(health::HealthArgs),
    /// Register with a server, and train shards of its jobs until stopped
    #[command(after_help = "Example:\n  edge-server worker --join edge:50052 --credentials certs")]
    Worker(worker::WorkerArgs),
}

impl CliArguments {
    pub fn run_command(self) -> Result {
        let mut config = Config::load_layers(self.config_path.as_deref())?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.metrics_listen = self.metrics_listen.or(config.metrics_listen);
        config.workers_listen = self.workers_listen.or(config.workers_listen);
        config.data_dir = self.data_dir.or(config.data_dir);
        config.thread_count = self.thread_count.or(config.thread_count);
        if matches!(self.command, Some(CliCommand::Init(_) | CliCommand::Token(_))) {
            output::install_termination_handler(|| output::exit_process(1))?;
        }
        match self.command {
            None => run_in_new_runtime(serve::run_server(&config)),
            Some(CliCommand::Init(args)) => {
                args.initialize_credentials(&config.resolve_data_dir()?)
            }
            Some(CliCommand::Token(command)) => command.run_subcommand(&config.resolve_data_dir()?),
            Some(CliCommand::Health(args)) => run_in_new_runtime(args.check_health(&config)),
            Some(CliCommand::Worker(args)) => run_in_new_runtime(args.run_worker(&config)),
        }
    }
}

fn run_in_new_runtime(future: impl Future<Output = Result>) -> Result {
    // The runtime threads only do I/O, so they are limited to half the core count. More threads
    // would add wakeups and compete with the solver threads.
    let thread_count =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(thread_count).enable_all().build()?;
    let result = runtime.block_on(future);
    // Blocking tasks are not joined, because disk I/O could exceed the drain timeout. The job store
    // is crash-safe.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn assert_help_is_complete(command: &clap::Command, path: &str) {
        assert!(command.get_about().is_some(), "{path} has no description");
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{path}: {} has no help", argument.get_id());
        }
        let after_help = command.get_after_help().map_or_default(ToString::to_string);
        let example = after_help.trim_start_matches("Example:").trim();
        assert!(example.starts_with(path), "{path} has no example");
        assert!(CliArguments::try_parse_from(example.split(' ')).is_ok(), "invalid: {example}");
        for subcommand in command.get_subcommands() {
            assert_help_is_complete(subcommand, &format!("{path} {}", subcommand.get_name()));
        }
    }

    #[test]
    fn every_argument_has_help_and_every_command_has_valid_example() {
        assert_help_is_complete(&CliArguments::command(), "edge-server");
    }
}
