use std::net::IpAddr;
use std::time::Duration;

use shared::protocol;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Endpoint, Uri};
use tonic::{Request, Status};
use zeroize::Zeroizing;

use super::tls::enable_tls;
use crate::error::ServerError;

const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The timeout for a ping's acknowledgment, after which the connection is closed. The timeout
/// allows the slowest supported connection to drain one frame and the TLS and TCP buffers ahead of
/// the ping.
const PING_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_FRAME_BYTES: u32 = 64 << 10;

/// The address and credentials of a remote server.
#[derive(Clone)]
pub struct Remote {
    /// The server's URL: `https://HOST:PORT`, or `http://HOST:PORT` for a loopback host.
    pub url: String,
    /// The bearer token, or `None` to send no `authorization` header.
    pub token: Option<Zeroizing<String>>,
    /// The PEM CA certificate that signs the server's certificate. If `None`, the system's root
    /// certificates are trusted.
    pub ca: Option<Vec<u8>>,
    /// The maximum time for which a call is retried without progress.
    pub retry_timeout: Duration,
}

impl Remote {
    /// The default of [`Self::retry_timeout`].
    pub const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(120);

    /// Creates a `Remote` for `url` with no token and the system's root certificates.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), token: None, ca: None, retry_timeout: Self::DEFAULT_RETRY_TIMEOUT }
    }

    pub(super) fn create_endpoint(&self) -> Result<Endpoint, ServerError> {
        let url = &self.url;
        let malformed = || ServerError::InvalidUrl { url: url.clone() };
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        // A trailing dot is significant only in DNS. Certificates and hosts files omit the dot.
        let uri_host = uri.host().ok_or_else(malformed)?.trim_suffix('.');
        let host = uri_host.trim_matches(['[', ']']);
        let mut target = uri.clone();
        if is_loopback(host) {
            let scheme = uri.scheme_str().unwrap_or_default();
            let port = uri.port().map_or_default(|port| format!(":{port}"));
            target = format!("{scheme}://{uri_host}{port}").parse().map_err(|_| malformed())?;
        }
        let endpoint = Endpoint::from(target)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_frame_size(MAX_FRAME_BYTES)
            .initial_stream_window_size(protocol::MAX_MESSAGE_BYTES as u32)
            .initial_connection_window_size(4 * protocol::MAX_MESSAGE_BYTES as u32);
        match uri.scheme_str() {
            Some("https") => enable_tls(endpoint, host, self.ca.as_deref()).map_err(|cause| {
                ServerError::Unreachable { address: url.clone(), cause, retry_time: None }
            }),
            Some("http") if is_loopback(host) => Ok(endpoint),
            Some("http") => Err(ServerError::InsecureUrl { host: host.into() }),
            _ => Err(malformed()),
        }
    }

    pub(super) fn create_auth_interceptor(&self) -> Result<AuthInterceptor, ServerError> {
        let Some(token) = &self.token else { return Ok(AuthInterceptor::default()) };
        let mut value: AsciiMetadataValue = Zeroizing::new(format!("Bearer {}", token.trim()))
            .parse()
            .map_err(|_| ServerError::InvalidToken)?;
        value.set_sensitive(true);
        Ok(AuthInterceptor(Some(value)))
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Adds the bearer token to every request.
#[derive(Clone, Default)]
pub(super) struct AuthInterceptor(Option<AsciiMetadataValue>);

impl tonic::service::Interceptor for AuthInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn create_endpoint_allows_plaintext_only_on_loopback() {
        for url in
            ["http://127.0.0.1:1", "http://127.3.2.1:1", "http://[::1]:1", "http://localhost"]
        {
            assert!(Remote::new(url).create_endpoint().is_ok(), "{url}");
        }
        // Building an endpoint opens no connection.
        for url in [
            "http://192.0.2.1:50051",
            "http://localhost.example:1",
            "http://127.0.0.1.example",
            "http://127.0.0.1@edge.example",
            "edge.example:50051",
            "ftp://127.0.0.1",
            "",
        ] {
            let error = crate::Error::from(Remote::new(url).create_endpoint().unwrap_err());
            assert_eq!(error.kind(), crate::ErrorKind::Usage, "{url}");
        }
    }
}
