//! Resolves the key and the server from explicit values, the environment and the config file.

mod agent_config;
mod environment;
mod error;

pub use agent_config::AgentConfig;
pub use error::ConfigError;
