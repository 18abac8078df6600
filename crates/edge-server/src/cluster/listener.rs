//! The mutual TLS listener that accepts worker registrations.

use std::sync::Arc;

use prometheus_client::registry::Registry;

use super::certificates::ClusterCertificates;
use super::metrics::ClusterMetrics;
use super::placement::ClusterJobPlacer;
use super::protocol::cluster_server::ClusterServer;
use super::registry::WorkerRegistry;
use super::service::ClusterService;
use crate::config::seconds_to_duration;
use crate::grpc::configure_transport;
use crate::grpc::connections::{accept_sockets, bind_listener};
use crate::jobs::{JobPlacer, LocalJobPlacer};
use crate::resources::ResourceManager;
use crate::{Config, Error};

/// Starts the worker listener on `config.workers_listen` and returns a `ClusterJobPlacer`, or
/// returns a `LocalJobPlacer` if the address is `None`. Non-loopback addresses are allowed, because
/// the TLS handshake requires a worker certificate.
pub async fn create_job_placer(
    config: &Config,
    metric_registry: &mut Registry,
    resources: &ResourceManager,
) -> Result<Arc<dyn JobPlacer>, Error> {
    let metrics = ClusterMetrics::new(metric_registry);
    let Some(address) = config.workers_listen else { return Ok(Arc::new(LocalJobPlacer)) };
    let certificates = ClusterCertificates::open_or_create(&config.resolve_data_dir()?)?;
    let heartbeat_timeout = seconds_to_duration(config.limits.heartbeat_timeout_seconds);
    let transport = configure_transport()
        .http2_keepalive_interval(Some(heartbeat_timeout / 4))
        .http2_keepalive_timeout(Some(heartbeat_timeout))
        .tls_config(certificates.load_server_tls_config()?.timeout(heartbeat_timeout))?;
    let (listener, address) = bind_listener(address).await?;
    let credentials = certificates.get_worker_directory();
    tracing::info!(%address, ?credentials, "listening for workers");

    let time_slice = seconds_to_duration(config.limits.time_slice_seconds);
    let registry = Arc::new(WorkerRegistry::new(metrics, time_slice));
    let service = ClusterServer::new(ClusterService(registry.clone()));
    let shutdown_token = resources.shutdown_token.clone();
    tokio::spawn(async move {
        let server = transport.serve_with_incoming(service, accept_sockets(listener));
        if let Some(Err(cause)) = shutdown_token.run_until_cancelled(server).await {
            tracing::error!(%cause, "the worker listener failed");
        }
    });
    Ok(Arc::new(ClusterJobPlacer { registry, address }))
}
