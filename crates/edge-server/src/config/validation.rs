//! Rejects values that the parsers would silently coerce.

use config::{Map, Value, ValueKind};

const LOG_LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];
/// The crates whose module paths a log filter may contain without an `=LEVEL` suffix.
const WORKSPACE_CRATES: [&str; 3] = ["edge_server", "shared", "output"];

#[derive(Debug, thiserror::Error)]
pub enum ConfigValidationError {
    #[error("{key} must be a {expected}, got {value}")]
    WrongType { key: String, expected: &'static str, value: String },
    #[error("{0} must not be empty")]
    Empty(String),
    #[error(
        "{key} (SPARSEVEIL_EDGE_{}) must be a non-negative integer, got {value:?}",
        key.replace('.', "__").to_uppercase()
    )]
    NotInteger { key: String, value: String },
    #[error(
        "the log setting takes LEVEL or MODULE=LEVEL, as in \"info,edge_server=debug\", \
         got {directive:?}; the levels are {}",
        LOG_LEVELS.join(", ")
    )]
    InvalidLogFilter { directive: String },
}

/// Validates the type of every value in `settings`. The `config` crate would otherwise coerce
/// `"off"`, `false` and 0.4 to the integer 0, and `true` to the path `"true"`.
pub fn check_value_types(settings: &Map<String, Value>) -> Result<(), ConfigValidationError> {
    for (key, value) in settings {
        let make_type_error = |expected| ConfigValidationError::WrongType {
            key: key.clone(),
            expected,
            value: value.to_string(),
        };
        match (key.as_str(), &value.kind) {
            ("limits", ValueKind::Table(limits)) => (limits.iter()).try_for_each(|(key, value)| {
                check_integer_setting(&format!("limits.{key}"), value)
            }),
            ("limits", _) => Err(make_type_error("table")),
            ("threads", _) => check_integer_setting(key, value),
            (_, ValueKind::String(text)) if text.is_empty() => {
                Err(ConfigValidationError::Empty(key.clone()))
            }
            (_, ValueKind::String(_)) => Ok(()),
            _ => Err(make_type_error("string")),
        }?;
    }
    Ok(())
}

fn check_integer_setting(key: &str, value: &Value) -> Result<(), ConfigValidationError> {
    let value = value.to_string();
    value
        .parse::<u64>()
        .map(drop)
        .map_err(|_| ConfigValidationError::NotInteger { key: key.into(), value })
}

/// Validates a `tracing` filter and trims its module names and levels. The `Targets` parser would
/// treat an unknown level as the only module to log, and whitespace as part of a module name.
pub fn normalize_log_filter(filter: &str) -> Result<String, ConfigValidationError> {
    let trim_words =
        |directive: &str| directive.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let directives: Vec<_> = filter.split(',').map(trim_words).collect();
    let is_level = |word: &str| LOG_LEVELS.iter().any(|level| level.eq_ignore_ascii_case(word));
    let is_module = |path: &str| {
        !path.is_empty() && path.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
    };
    let is_workspace_module = |path: &str| {
        is_module(path)
            && path.split("::").next().is_some_and(|name| WORKSPACE_CRATES.contains(&name))
    };
    let is_valid = |directive: &&String| match directive.split_once('=') {
        Some((module, level)) => is_module(module) && is_level(level),
        None => is_level(directive) || is_workspace_module(directive),
    };
    match directives.iter().find(|directive| !is_valid(directive)) {
        None => Ok(directives.join(",")),
        Some(directive) => {
            Err(ConfigValidationError::InvalidLogFilter { directive: directive.clone() })
        }
    }
}
