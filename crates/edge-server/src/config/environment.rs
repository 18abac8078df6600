//! Reads settings from the `SPARSEVEIL_EDGE_*` environment variables.

use config::{ConfigError, Environment, Map, Source, Value};

/// Returns the settings by dotted key, such as `limits.calls`. Empty variables are ignored.
pub fn read_environment_settings() -> Result<Map<String, Value>, ConfigError> {
    let mut settings = Environment::with_prefix("SPARSEVEIL_EDGE")
        .prefix_separator("_")
        .separator("__")
        .ignore_empty(true)
        .collect()?;
    settings.retain(|key, value| !is_service_link(key, &value.to_string()));
    Ok(settings)
}

/// Whether Kubernetes injected this variable for a Service named `sparseveil-edge` or
/// `sparseveil-edge-*`. `key` is the lowercase name without the prefix.
fn is_service_link(key: &str, value: &str) -> bool {
    let is_protocol = |word: &str| matches!(word, "tcp" | "udp" | "sctp");
    let words: Vec<_> = key.split(['_', '.']).collect();
    match words[..] {
        [.., "service", "host"] => true,
        // Only a URL is a service link. A bare port number is rejected as an unknown key.
        [.., "port"] if value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)) => {
            true
        }
        [.., "port", number, protocol]
        | [.., "port", number, protocol, "proto" | "port" | "addr"]
            if number.parse::<u16>().is_ok() && is_protocol(protocol) =>
        {
            true
        }
        _ => words.windows(2).any(|pair| pair == ["service", "port"]),
    }
}
