//! Reads `SPARSEVEIL_*` environment variables. An empty value is treated as unset, following the
//! `NAME=` convention of shell scripts and compose files.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use super::error::ConfigError;

/// Returns the value of the environment variable `name` as a path, or `None` if the variable is
/// unset or empty. The value need not be UTF-8.
pub(super) fn read_path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// If `setting` is `None`, parses the environment variable `name` into `setting`. `expected` names
/// the values that `parse` accepts, for the error message.
pub(super) fn apply_environment_variable<T>(
    setting: &mut Option<T>,
    name: &'static str,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<(), ConfigError> {
    if let Some(value) = env::var_os(name).filter(|value| setting.is_none() && !value.is_empty()) {
        *setting = Some(value.to_str().and_then(parse).ok_or_else(|| {
            ConfigError::InvalidVariable { name, value: value.display().to_string(), expected }
        })?);
    }
    Ok(())
}

pub(super) fn parse_setting<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}
