use std::error::Error as StdError;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

type BoxError = Box<dyn StdError + Send + Sync>;

/// An error in configuring or starting a server or a worker. Each message is one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration file or an environment variable is invalid.
    #[error("invalid configuration: {}", join_lines(.0))]
    InvalidConfig(BoxError),
    /// `limits.memory_mib` is below the minimum.
    #[error("limits.memory_mib must be at least {min_mib}, got {actual_mib}")]
    InsufficientMemory {
        /// The configured value of `limits.memory_mib`.
        actual_mib: u64,
        /// The minimum value of `limits.memory_mib`.
        min_mib: u64,
    },
    /// `data_dir` is not set and has no default.
    #[error("this user has no home directory; set data_dir or --data-dir")]
    NoDataDirectory,
    /// Another server process has locked the data directory at the given path.
    #[error("{}: another edge-server is using it; set a different data_dir or --data-dir", .0.display())]
    DataDirectoryLocked(PathBuf),
    /// `workers_listen` is set in a build without the feature `cluster`.
    #[error("workers_listen requires the cargo feature `cluster`")]
    ClusterDisabled,
    /// `listen` is not a loopback address, and TLS or tokens are not configured.
    #[error(
        "{0} is reachable from other hosts, which requires both TLS and tokens; \
         run `edge-server init --host NAME` first"
    )]
    UnprotectedAddress(SocketAddr),
    /// Binding a TCP listener to the address failed.
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
    /// A certificate host is neither a DNS name nor an IP address.
    #[error("{0:?} is not a host name or IP address; specify it without a scheme or a port")]
    InvalidHost(String),
    /// A worker's server address does not have the format HOST:PORT.
    #[error("the server address must be HOST:PORT without a scheme, got {0:?}")]
    InvalidServerAddress(String),
    /// A tenant name is empty, too long or contains an unsupported character.
    #[error("a tenant name must be 1 to 64 characters from A-Z, a-z, 0-9 and -_.@")]
    InvalidTenantName,
    /// Only one of `tls_certificate` and `tls_key` is set.
    #[error("set both tls_certificate and tls_key, or neither")]
    IncompleteTlsIdentity,
    /// The TLS library rejected the certificate or the key.
    #[error("the TLS certificate and key cannot be used: {}", .0.source().unwrap_or(.0))]
    Tls(#[from] tonic::transport::Error),
    /// The output path of a credential is a symbolic link.
    #[error("{}: the output is a symbolic link; choose another, or remove it", .0.display())]
    OutputIsSymlink(PathBuf),
    /// The output path is a non-empty file without a credential of the expected kind.
    #[error("{}: the output is a file of another kind; choose another, or remove it", .0.display())]
    OutputHasOtherKind(PathBuf),
    /// An output file or directory cannot be written.
    #[error(transparent)]
    Output(#[from] output::Error),
    /// The file or directory at the given path is inaccessible or has invalid content.
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, BoxError),
    /// The operating system, the job store or a library failed.
    #[error(transparent)]
    System(BoxError),
}

impl Error {
    /// Returns a closure for `map_err` that wraps an error in [`Self::File`] with `path`.
    pub fn with_path<E: Into<BoxError>>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::File(path.into(), cause.into())
    }

    pub(crate) fn from_system_error(cause: impl Into<BoxError>) -> Self {
        Self::System(cause.into())
    }
}

/// Formats `error` as one line, because a TOML syntax error spans several lines.
fn join_lines(error: &BoxError) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
