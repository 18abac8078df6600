//! A gRPC health probe, for container images in which `edge-server` is the only executable.

use std::error::Error as StdError;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use edge_server::auth::CertificateStore;
use edge_server::{Config, Error};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::error::{CliError, Result};
use super::process::print_line;

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct HealthArgs {
    /// CA certificate to verify the server with [default: the one that `init` generated]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Host name to expect in the server's certificate
    #[arg(long, value_name = "NAME", default_value = "localhost")]
    host: String,
}

impl HealthArgs {
    /// Sends a gRPC health check to `config.listen`, and fails unless the status is `SERVING`.
    pub async fn check_health(self, config: &Config) -> Result {
        let store = CertificateStore::from_data_dir(&config.resolve_data_dir()?);
        let tls = match self.ca.or_else(|| store.has_certificate().then(|| store.get_ca_path())) {
            Some(path) => {
                let pem = fs::read(&path).map_err(Error::with_path(&path))?;
                let authority = Certificate::from_pem(pem);
                Some(ClientTlsConfig::new().ca_certificate(authority).domain_name(self.host))
            }
            None => None,
        };
        let address = resolve_probe_address(config.listen);
        let probe = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, fetch_serving_status(address, tls));
        let cause = match probe.await {
            Ok(Ok(ServingStatus::Serving)) => return print_line("serving"),
            Ok(Ok(status)) => status.as_str_name().into(),
            Ok(Err(error)) => find_root_cause(&*error).to_string(),
            Err(_) => format!("timed out after {HEALTH_CHECK_TIMEOUT:?}"),
        };
        Err(CliError::NotServing { address, cause })
    }
}

fn resolve_probe_address(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}

async fn fetch_serving_status(
    address: SocketAddr,
    tls: Option<ClientTlsConfig>,
) -> Result<ServingStatus, Box<dyn StdError>> {
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?,
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    let mut client = HealthClient::new(endpoint.connect().await?);
    Ok(client.check(HealthCheckRequest::default()).await?.into_inner().status())
}

fn find_root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    error.source().map_or(error, find_root_cause)
}
