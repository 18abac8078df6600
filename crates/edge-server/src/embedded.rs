use std::convert::Infallible;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use shared::protocol::CHUNK_BYTES;
use tokio_util::sync::DropGuard;
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};

use crate::jobs::{JobRegistry, JobScheduler, LocalJobPlacer};
use crate::metrics::ServerMetrics;
use crate::resources::{CpuSharingMode, ResourceManager};
use crate::storage::JobStore;
use crate::{Error, Limits, grpc};

/// An in-process server that provides the gRPC services without sockets, tokens or named files.
/// Dropping the server cancels all calls and jobs.
pub struct EmbeddedServer {
    routes: Routes,
    _shutdown_guard: DropGuard,
}

impl EmbeddedServer {
    /// Starts the services. If `thread_count` is `None`, coding runs on rayon's global pool.
    ///
    /// # Panics
    /// Panics outside a tokio runtime.
    pub fn start(thread_count: Option<usize>) -> Result<Self, Error> {
        // The caller is the only client, so only memory and disk space are limited.
        let limits = Limits {
            upload_mib: u32::MAX,
            tenant_mib: u32::MAX,
            max_calls: NonZeroU16::MAX,
            max_open_jobs: NonZeroU16::MAX,
            first_message_seconds: NonZeroU32::MAX,
            idle_timeout_seconds: NonZeroU32::MAX,
            ..Limits::default()
        };
        let metrics = ServerMetrics::new(&mut Registry::default());
        let resources =
            ResourceManager::start(limits, thread_count, CpuSharingMode::Exclusive, metrics)?;
        let _shutdown_guard = resources.shutdown_token.clone().drop_guard();
        let scheduler = JobScheduler::new(Arc::new(LocalJobPlacer));
        let jobs = JobRegistry::start(resources.clone(), JobStore::new_temporary(), scheduler)
            .map_err(Error::from_system_error)?;
        Ok(Self { routes: grpc::build_embedded_routes(&resources, jobs), _shutdown_guard })
    }

    /// Opens an in-memory HTTP/2 connection to the services.
    pub async fn open_channel(&self) -> Result<Channel, Error> {
        let routes = self.routes.clone();
        let connector = tower::service_fn(move |_| {
            let (client, server) = tokio::io::duplex(CHUNK_BYTES);
            let connection = tokio_stream::once(Ok::<_, Infallible>(server));
            // `accept` completes immediately after spawning the task that serves the connection.
            let accept = grpc::configure_transport()
                .serve_with_incoming(routes.clone().prepare(), connection);
            async { accept.await.map(|()| TokioIo::new(client)) }
        });
        let endpoint = grpc::configure_endpoint(Endpoint::from_static("http://embedded"));
        endpoint.connect_with_connector(connector).await.map_err(Error::from_system_error)
    }
}
