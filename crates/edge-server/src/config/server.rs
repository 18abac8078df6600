use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use config::{File, FileFormat, Source};
use serde::Deserialize;

use super::{Limits, environment, validation};
use crate::Error;

/// The configuration of a server or a worker.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The address of the gRPC services.
    pub listen: SocketAddr,
    /// The address of the Prometheus endpoint, or `None` to disable the endpoint.
    pub metrics_listen: Option<SocketAddr>,
    /// The address at which workers register, or `None` to disable distributed training.
    pub workers_listen: Option<SocketAddr>,
    /// The directory for jobs, certificates and tokens. `None` uses the user's data directory.
    pub data_dir: Option<PathBuf>,
    /// The number of threads in each thread pool, or `None` for one thread per core.
    #[serde(rename = "threads")]
    pub thread_count: Option<NonZeroU16>,
    /// The path of a PEM certificate chain, or `None` to use any certificate that `init` generated.
    pub tls_certificate: Option<PathBuf>,
    /// The path of the PEM private key of `tls_certificate`, or `None` if that field is `None`.
    pub tls_key: Option<PathBuf>,
    /// A `tracing` filter, such as `info,edge_server=debug`.
    #[serde(rename = "log")]
    pub log_filter: String,
    /// The format of the log on stderr.
    pub log_format: LogFormat,
    /// Resource limits and timeouts.
    pub limits: Limits,
}

/// The format of log lines.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// Human-readable text.
    Text,
    /// One JSON object per line.
    Json,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 50051).into(),
            metrics_listen: None,
            workers_listen: None,
            data_dir: None,
            thread_count: None,
            tls_certificate: None,
            tls_key: None,
            log_filter: "info".into(),
            log_format: LogFormat::Text,
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// Loads the TOML file at `path`, unless `path` is `None`, and applies environment overrides
    /// such as `SPARSEVEIL_EDGE_LISTEN` and `SPARSEVEIL_EDGE_LIMITS__CALLS`.
    pub fn load_layers(path: Option<&Path>) -> Result<Self, Error> {
        let toml = path.map(|path| fs::read_to_string(path).map_err(Error::with_path(path)));
        Self::parse_layers(&toml.transpose()?.unwrap_or_default()).map_err(Error::InvalidConfig)
    }

    fn parse_layers(toml: &str) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut layers =
            config::Config::builder().add_source(File::from_str(toml, FileFormat::Toml));
        for (key, value) in environment::read_environment_settings()? {
            layers = layers.set_override(key, value)?;
        }
        let layers = layers.build()?;
        let settings = layers.collect()?;
        let mut config: Self = layers.try_deserialize()?;
        validation::check_value_types(&settings)?;
        config.log_filter = validation::normalize_log_filter(&config.log_filter)?;
        Ok(config)
    }

    /// Returns `data_dir`, or `sparseveil/server` in the user's data directory if `data_dir` is
    /// `None`.
    pub fn resolve_data_dir(&self) -> Result<PathBuf, Error> {
        let get_default = || Some(dirs::data_local_dir()?.join("sparseveil/server"));
        self.data_dir.clone().or_else(get_default).ok_or(Error::NoDataDirectory)
    }

    pub(crate) fn get_thread_count(&self) -> Option<usize> {
        self.thread_count.map(|count| count.get().into())
    }
}
