use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use serde::Deserialize;
use zeroize::Zeroizing;

use super::environment::{
    apply_environment_variable, parse_boolean, parse_setting, read_path_variable,
};
use super::error::ConfigError;
use crate::client::Remote;
use crate::crypto::Key;
use crate::error::{Error, FileError, Result};
use crate::storage::{open_key_with_passphrase, save_key};

/// The agent's configuration, shared by the front ends (the command line and the Python package).
///
/// A front end sets fields from its arguments, and [`resolve`](Self::resolve) fills each `None`
/// field from the `SPARSEVEIL_*` environment variables and then from the config file.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The path of the key file, or `None` to use `key` in the config directory.
    #[serde(rename = "key")]
    pub key_path: Option<PathBuf>,
    /// The URL of the server, or `None` to use the embedded server.
    #[serde(rename = "server")]
    pub server_url: Option<String>,
    /// The path of the file that contains the server's access token, or `None` to send no token.
    #[serde(rename = "token_file")]
    pub token_path: Option<PathBuf>,
    /// The path of the CA certificate for TLS, or `None` to use the system's root certificates.
    #[serde(rename = "ca")]
    pub ca_path: Option<PathBuf>,
    /// The retry timeout for an unresponsive server, in seconds, or `None` for the default of 120.
    #[serde(rename = "patience")]
    pub retry_timeout_seconds: Option<u64>,
    /// The number of compute threads, or `None` for one per core.
    #[serde(rename = "threads")]
    pub thread_count: Option<NonZeroU16>,
    /// Whether the command line prints results as JSON. `None` is equivalent to `false`.
    #[serde(rename = "json")]
    pub json_output: Option<bool>,
    /// The path of the config file, or `None` to use `agent.toml` in the config directory.
    #[serde(skip)]
    pub config_path: Option<PathBuf>,
}

impl AgentConfig {
    /// Fills each `None` field from its environment variable, or else from the config file.
    pub fn resolve(mut self) -> Result<Self, ConfigError> {
        self.apply_environment()?;
        let default_path = get_config_directory().map(|directory| directory.join("agent.toml"));
        let Some(path) = self.config_path.clone().or(default_path.filter(|path| path.exists()))
        else {
            return Ok(self);
        };
        let file = Self::read_config_file(&path)?;
        let resolve_path = |relative: PathBuf| path.parent().unwrap_or(&path).join(relative);
        Ok(Self {
            key_path: self.key_path.or(file.key_path.map(resolve_path)),
            server_url: self.server_url.or(file.server_url),
            token_path: self.token_path.or(file.token_path.map(resolve_path)),
            ca_path: self.ca_path.or(file.ca_path.map(resolve_path)),
            retry_timeout_seconds: self.retry_timeout_seconds.or(file.retry_timeout_seconds),
            thread_count: self.thread_count.or(file.thread_count),
            json_output: self.json_output.or(file.json_output),
            config_path: Some(path),
        })
    }

    /// Returns the value of `SPARSEVEIL_PASSPHRASE`, or `None` if the variable is unset or empty.
    pub fn read_passphrase_variable() -> Option<Zeroizing<String>> {
        env::var("SPARSEVEIL_PASSPHRASE").ok().filter(|value| !value.is_empty()).map(Zeroizing::new)
    }

    /// Returns the connection parameters of the server, or `None` for the embedded server.
    pub fn load_remote(&self) -> Result<Option<Remote>, ConfigError> {
        let Some(url) = &self.server_url else { return Ok(None) };
        let mut remote = Remote::new(url);
        if let Some(path) = &self.token_path {
            remote.token = Some(fs::read_to_string(path).map_err(wrap_read_error(path))?.into());
        }
        if let Some(path) = &self.ca_path {
            remote.ca = Some(fs::read(path).map_err(wrap_read_error(path))?);
        }
        if let Some(seconds) = self.retry_timeout_seconds {
            remote.retry_timeout = Duration::from_secs(seconds);
        }
        Ok(Some(remote))
    }

    /// Loads the key file, which must exist. Calls `prompt_passphrase` with the key path only if
    /// the file is encrypted and `SPARSEVEIL_PASSPHRASE` is unset.
    pub fn load_key(
        &self,
        prompt_passphrase: impl FnOnce(&Path) -> Option<Zeroizing<String>>,
    ) -> Result<Key> {
        let path = self.resolve_key_path()?;
        if !path.exists() {
            return Err(ConfigError::KeyNotFound { path }.into());
        }
        open_key_with_passphrase(&path, || {
            let passphrase = Self::read_passphrase_variable().or_else(|| prompt_passphrase(&path));
            passphrase.ok_or_else(|| ConfigError::MissingPassphrase { path: path.clone() }.into())
        })
    }

    /// Loads the key file, or generates an ephemeral key if `key_path` is `None` and the default
    /// key file does not exist. The caller must not persist output encrypted with the result.
    pub fn load_or_generate_key(
        &self,
        prompt_passphrase: impl FnOnce(&Path) -> Option<Zeroizing<String>>,
    ) -> Result<Key> {
        if self.has_key() { self.load_key(prompt_passphrase) } else { Key::generate() }
    }

    /// Creates the default key file and returns its path. Returns `None` if the file already
    /// exists or `key_path` is set.
    pub fn create_default_key(&self) -> Result<Option<PathBuf>> {
        if self.has_key() {
            return Ok(None);
        }
        let path = self.prepare_key_path()?;
        match save_key(&Key::generate()?, &path, None) {
            // A concurrent process created the key first.
            Err(Error::File(FileError::OutputConflict { .. })) => Ok(None),
            result => result.map(|()| Some(path)),
        }
    }

    /// Returns the path of the key file, and creates its parent directory.
    pub fn prepare_key_path(&self) -> Result<PathBuf> {
        let path = self.resolve_key_path()?;
        path.parent().map_or(Ok(()), output::create_private_directory)?;
        Ok(path)
    }

    fn has_key(&self) -> bool {
        self.key_path.is_some() || self.resolve_key_path().is_ok_and(|path| path.exists())
    }

    fn resolve_key_path(&self) -> Result<PathBuf, ConfigError> {
        let path = self.key_path.clone().or_else(|| Some(get_config_directory()?.join("key")));
        path.ok_or(ConfigError::NoConfigDirectory)
    }

    fn apply_environment(&mut self) -> Result<(), ConfigError> {
        for (path, name) in [
            (&mut self.key_path, "SPARSEVEIL_KEY"),
            (&mut self.token_path, "SPARSEVEIL_TOKEN_FILE"),
            (&mut self.ca_path, "SPARSEVEIL_CA"),
            (&mut self.config_path, "SPARSEVEIL_CONFIG"),
        ] {
            *path = path.take().or_else(|| read_path_variable(name));
        }
        let Self { server_url, retry_timeout_seconds: timeout, thread_count, .. } = self;
        apply_environment_variable(server_url, "SPARSEVEIL_SERVER", "a URL", parse_setting)?;
        apply_environment_variable(
            timeout,
            "SPARSEVEIL_PATIENCE",
            "a non-negative integer",
            parse_setting,
        )?;
        apply_environment_variable(
            thread_count,
            "SPARSEVEIL_THREADS",
            "between 1 and 65535",
            parse_setting,
        )?;
        apply_environment_variable(
            &mut self.json_output,
            "SPARSEVEIL_JSON",
            "true or false",
            parse_boolean,
        )
    }

    fn read_config_file(path: &Path) -> Result<Self, ConfigError> {
        let text = fs::read_to_string(path).map_err(wrap_read_error(path))?;
        config::Config::builder()
            .add_source(config::File::from_str(&text, config::FileFormat::Toml))
            .build()
            .and_then(config::Config::try_deserialize)
            .map_err(|error| ConfigError::from_parse_error(path, &text, error))
    }
}

fn get_config_directory() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("sparseveil"))
}

fn wrap_read_error(path: &Path) -> impl FnOnce(io::Error) -> ConfigError {
    move |source| ConfigError::UnreadableFile { path: path.into(), source }
}
