//! The HTTP/2 channel to a server, and its underlying TCP sockets.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::io::{InspectReader, InspectWriter};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Uri};
use tower::{BoxError, ServiceExt};

use super::remote::AuthInterceptor;
use super::response::{ValidatedChannel, validate_responses};

const TCP_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type GrpcService = InterceptedService<ValidatedChannel, AuthInterceptor>;

pub(super) struct Connection {
    channel: Mutex<Channel>,
    auth_interceptor: AuthInterceptor,
    /// The remote server's endpoint, or `None` for the embedded server.
    endpoint: Option<Endpoint>,
    transferred_bytes: Arc<AtomicU64>,
}

impl Connection {
    /// Creates a channel that connects to `endpoint` on first use. Requires a tokio runtime.
    pub fn new(endpoint: Endpoint, auth_interceptor: AuthInterceptor) -> Self {
        let transferred_bytes = Arc::<AtomicU64>::default();
        let channel = Mutex::new(create_channel(&endpoint, transferred_bytes.clone()));
        Self { channel, auth_interceptor, endpoint: Some(endpoint), transferred_bytes }
    }

    #[cfg(feature = "embedded")]
    pub fn from_embedded_channel(channel: Channel) -> Self {
        Self {
            channel: Mutex::new(channel),
            auth_interceptor: AuthInterceptor::default(),
            endpoint: None,
            transferred_bytes: Arc::default(),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.endpoint.is_some()
    }

    pub fn get_service(&self) -> GrpcService {
        InterceptedService::new(
            validate_responses(self.lock_channel().clone()),
            self.auth_interceptor.clone(),
        )
    }

    /// Returns the bytes read from and written to this connection's sockets so far.
    pub fn get_transferred_bytes(&self) -> u64 {
        self.transferred_bytes.load(Ordering::Relaxed)
    }

    /// Returns a second connection to the same server, or `None` if the server is embedded.
    /// Requires a tokio runtime.
    pub fn open_secondary_connection(&self) -> Option<Self> {
        Some(Self::new(self.endpoint.clone()?, self.auth_interceptor.clone()))
    }

    /// Replaces the channel, so that later calls use a new socket. Calls in progress continue on
    /// the previous socket. Requires a tokio runtime.
    pub fn replace_channel(&self) {
        if let Some(endpoint) = &self.endpoint {
            *self.lock_channel() = create_channel(endpoint, self.transferred_bytes.clone());
        }
    }

    fn lock_channel(&self) -> MutexGuard<'_, Channel> {
        self.channel.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn create_channel(endpoint: &Endpoint, transferred_bytes: Arc<AtomicU64>) -> Channel {
    let count_bytes = move |bytes: &[u8]| {
        transferred_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    };
    endpoint.connect_with_connector_lazy(tower::service_fn(move |uri| {
        let count_bytes = count_bytes.clone();
        async move {
            let socket = InspectReader::new(connect_tcp(uri).await?, count_bytes.clone());
            Ok::<_, BoxError>(TokioIo::new(InspectWriter::new(socket, count_bytes)))
        }
    }))
}

async fn connect_tcp(uri: Uri) -> Result<TcpStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(TCP_CONNECT_TIMEOUT));
    Ok(connector.oneshot(uri).await?.into_inner())
}
