use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::error::ConnectionError;

/// Enables TLS on `endpoint`, with `host` as the expected server name. `ca` contains the trusted
/// PEM certificates, or is `None` to trust the system's root certificates.
pub(super) fn enable_tls(
    endpoint: Endpoint,
    host: &str,
    ca: Option<&[u8]>,
) -> Result<Endpoint, ConnectionError> {
    if ServerName::try_from(host).is_err() {
        return Err(ConnectionError::InvalidHost { host: host.into() });
    }
    let config = ClientTlsConfig::new().domain_name(host);
    // With a valid `host`, only the root certificates can make `tls_config` fail.
    let Some(pem) = ca else {
        let endpoint = endpoint.tls_config(config.with_native_roots());
        return endpoint.map_err(|_| ConnectionError::NoRootCertificates);
    };
    let has_certificate = CertificateDer::from_pem_slice(pem).is_ok();
    let endpoint = endpoint.tls_config(config.ca_certificate(Certificate::from_pem(pem)));
    endpoint.ok().filter(|_| has_certificate).ok_or(ConnectionError::InvalidCa)
}
