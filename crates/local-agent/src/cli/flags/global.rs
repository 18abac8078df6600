use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use local_agent::{AgentConfig, ConfigError};

/// The flags that all commands accept. [`AgentConfig`], not clap, reads the environment variables.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalFlags {
    /// Key file [default: `key` in the config directory] [env: SPARSEVEIL_KEY]
    #[arg(long = "key", global = true, value_name = "FILE")]
    key_path: Option<PathBuf>,
    /// Server, such as `https://HOST:50051` [default: embedded] [env: SPARSEVEIL_SERVER]
    #[arg(long = "server", global = true, value_name = "URL")]
    server_url: Option<String>,
    /// File that contains the server's access token [env: SPARSEVEIL_TOKEN_FILE]
    #[arg(long = "token-file", global = true, value_name = "FILE")]
    token_path: Option<PathBuf>,
    /// CA certificate for TLS [default: the system's root certificates] [env: SPARSEVEIL_CA]
    #[arg(long = "ca", global = true, value_name = "FILE")]
    ca_path: Option<PathBuf>,
    /// Retry timeout for an unresponsive server [default: 120] [env: SPARSEVEIL_PATIENCE]
    #[arg(long = "patience", global = true, value_name = "SECONDS")]
    retry_timeout_seconds: Option<u64>,
    /// Number of compute threads [default: one per core] [env: SPARSEVEIL_THREADS]
    #[arg(long = "threads", global = true, value_name = "N")]
    thread_count: Option<NonZeroU16>,
    /// Print the result as JSON [env: SPARSEVEIL_JSON]
    #[arg(long = "json", global = true, value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    json_output: Option<bool>,
    /// Config file [default: `agent.toml` in the config directory] [env: SPARSEVEIL_CONFIG]
    #[arg(long = "config", global = true, value_name = "FILE")]
    config_path: Option<PathBuf>,
}

impl GlobalFlags {
    /// Merges the flags with the environment variables and the config file.
    pub fn resolve_config(self) -> Result<AgentConfig, ConfigError> {
        let config = AgentConfig {
            key_path: self.key_path,
            server_url: self.server_url,
            token_path: self.token_path,
            ca_path: self.ca_path,
            retry_timeout_seconds: self.retry_timeout_seconds,
            thread_count: self.thread_count,
            json_output: self.json_output,
            config_path: self.config_path,
        };
        config.resolve()
    }
}
