use std::io;
use std::path::{Path, PathBuf};

/// A failure to resolve the agent's configuration.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// An environment variable cannot be parsed.
    #[error("{name} must be {expected}, got {value:?}")]
    InvalidVariable {
        /// The name of the environment variable.
        name: &'static str,
        /// The variable's value, converted lossily to UTF-8.
        value: String,
        /// A description of the valid values, such as "a URL".
        expected: &'static str,
    },
    /// The config file is not TOML, or has an unknown key or a value of the wrong type.
    #[error("{}: {source}", path.display())]
    InvalidFile {
        /// The path of the config file.
        path: PathBuf,
        /// The parser's error, without an excerpt of the file.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The config file, the token file or the CA certificate cannot be read.
    #[error("{}: {source}", path.display())]
    UnreadableFile {
        /// The path of the unreadable file.
        path: PathBuf,
        /// The I/O error from reading `path`.
        source: io::Error,
    },
    /// The key file does not exist.
    #[error("there is no key at {}; `local-agent keygen` creates one", path.display())]
    KeyNotFound {
        /// The configured or default key path.
        path: PathBuf,
    },
    /// The key file is encrypted, and no passphrase was provided.
    #[error("a passphrase is needed for {}; set SPARSEVEIL_PASSPHRASE", path.display())]
    MissingPassphrase {
        /// The path of the encrypted key file.
        path: PathBuf,
    },
    /// No key path is set, and there is no config directory for the default key.
    #[error("cannot determine the default key path: the user has no config directory")]
    NoConfigDirectory,
}

impl ConfigError {
    /// Wraps the error from parsing `text`. A TOML syntax error is reduced to its line number and
    /// message: the full error quotes the line, and `path` may be a token file passed by mistake.
    pub(super) fn from_parse_error(path: &Path, text: &str, error: config::ConfigError) -> Self {
        let source = if let config::ConfigError::FileParse { cause, .. } = &error
            && let Some(syntax_error) = cause.downcast_ref::<toml::de::Error>()
        {
            let offset = syntax_error.span().map_or(0, |span| span.start);
            let line_number = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            format!("invalid TOML at line {line_number}: {}", syntax_error.message()).into()
        } else {
            error.into()
        };
        Self::InvalidFile { path: path.into(), source }
    }
}
