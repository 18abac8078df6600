//! Binds the server's listeners, serves gRPC calls and metrics, and drains on shutdown.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::http::header::CONTENT_TYPE;
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;
use tonic::transport::{Identity, ServerTlsConfig};

use crate::auth::{CertificateStore, TokenStore, find_certificate_defect};
use crate::config::seconds_to_duration;
use crate::grpc::connections::{accept_connections, bind_listener};
use crate::jobs::{JobRegistry, JobScheduler};
use crate::metrics::ServerMetrics;
use crate::resources::{CpuSharingMode, ResourceManager};
use crate::storage::JobStore;
use crate::{Config, Error, grpc};

/// Interval between HTTP/2 pings on an idle connection. The reply timeout is twice this value.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);
/// Maximum HTTP/2 frame size with TLS, in bytes. The limit bounds the delay of an agent's ping
/// behind a data frame on a slow network. Connections without TLS are always loopback.
const TLS_FRAME_BYTES: u32 = 64 << 10;
const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A gRPC server with bound listeners and resumed jobs. Dropping the server stops the jobs.
pub struct Server {
    resources: Arc<ResourceManager>,
    jobs: Arc<JobRegistry>,
    token_store: TokenStore,
    transport: tonic::transport::Server,
    listener: TcpListener,
    url: String,
    metric_registry: Registry,
    metrics_listener: Option<(TcpListener, SocketAddr)>,
    _shutdown_guard: DropGuard,
}

impl Server {
    /// Binds the listeners and resumes the stored jobs. Fails if `config.listen` is not a loopback
    /// address, unless both TLS and tokens are configured.
    pub async fn bind(config: &Config) -> Result<Self, Error> {
        let data_dir = config.resolve_data_dir()?;
        let token_store = TokenStore::from_data_dir(&data_dir);
        let identity = load_tls_identity(config, &data_dir)?;
        // `is_auth_required` must be evaluated first, because a `true` result is cached
        // permanently.
        let is_protected = token_store.is_auth_required() && identity.is_some();
        if !is_protected && !config.listen.ip().to_canonical().is_loopback() {
            return Err(Error::UnprotectedAddress(config.listen));
        }

        let mut transport = grpc::configure_transport()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(2 * KEEPALIVE_INTERVAL));
        let scheme = if identity.is_some() { "https" } else { "http" };
        if let Some(identity) = identity {
            let tls = ServerTlsConfig::new().identity(identity);
            transport = transport.tls_config(tls)?.max_frame_size(TLS_FRAME_BYTES);
        }
        let (listener, address) = bind_listener(config.listen).await?;
        let metrics_listener = match config.metrics_listen {
            Some(address) => Some(bind_listener(address).await?),
            None => None,
        };

        let store = JobStore::open(&data_dir)?;
        let mut metric_registry = Registry::with_prefix("sparseveil");
        let metrics = ServerMetrics::new(&mut metric_registry);
        let thread_count = config.get_thread_count();
        let resources =
            ResourceManager::start(config.limits, thread_count, CpuSharingMode::Shared, metrics)?;
        let _shutdown_guard = resources.shutdown_token.clone().drop_guard();
        let placement = cfg_select! {
            feature = "cluster" => {
                crate::cluster::create_job_placer(config, &mut metric_registry, &resources).await?
            }
            _ => match config.workers_listen {
                Some(_) => return Err(Error::ClusterDisabled),
                None => Arc::new(crate::jobs::LocalJobPlacer),
            },
        };
        let jobs = JobRegistry::start(resources.clone(), store, JobScheduler::new(placement))
            .map_err(Error::from_system_error)?;
        Ok(Self {
            resources,
            jobs,
            token_store,
            transport,
            listener,
            url: format!("{scheme}://{address}"),
            metric_registry,
            metrics_listener,
            _shutdown_guard,
        })
    }

    /// Returns the URL of the gRPC services, with the bound port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the URL of the Prometheus endpoint, or `None` if `metrics_listen` is not set.
    pub fn get_metrics_url(&self) -> Option<String> {
        self.metrics_listener.as_ref().map(|(_, address)| format!("http://{address}/metrics"))
    }

    /// Returns the bound address of the worker listener, or `None` if `workers_listen` is not set.
    pub fn workers_address(&self) -> Option<SocketAddr> {
        self.jobs.scheduler.placer.workers_address()
    }

    /// Serves until `shutdown_signal` completes, and then waits up to `limits.drain_seconds` for
    /// coding calls to finish and for jobs to write checkpoints.
    pub async fn serve_until_shutdown(
        self,
        shutdown_signal: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { resources, jobs, token_store, transport, listener, url, .. } = self;
        let ResourceManager { limits, drain_token, memory, .. } = &*resources;
        let is_auth_required = token_store.is_auth_required();
        tracing::info!(url, tokens = is_auth_required, memory = memory.capacity(), "serving");
        if let Some((listener, _)) = self.metrics_listener {
            let registry = Arc::new(self.metric_registry);
            tokio::spawn(serve_metrics(listener, registry, resources.clone(), jobs.clone()));
        }
        let (routes, health) =
            grpc::build_public_routes(&resources, jobs.clone(), token_store).await?;
        let handshake_timeout = seconds_to_duration(limits.first_message_seconds);
        let incoming = accept_connections(listener, handshake_timeout, drain_token.clone());

        let serve_and_drain = async {
            let result = transport
                .serve_with_incoming_shutdown(routes.prepare(), incoming, drain_token.cancelled())
                .await;
            drain_token.cancel();
            jobs.scheduler.wait_for_drain().await;
            result.map_err(Error::from_system_error)
        };
        let drain_timeout = async {
            shutdown_signal.await;
            tracing::info!("draining");
            health.publish_not_serving_status().await;
            drain_token.cancel();
            tokio::time::sleep(seconds_to_duration(limits.drain_seconds)).await;
        };
        tokio::select! {
            result = serve_and_drain => result?,
            () = drain_timeout => tracing::warn!("the drain exceeded limits.drain_seconds"),
        }
        tracing::info!("stopped");
        Ok(())
    }
}

fn load_tls_identity(config: &Config, data_dir: &Path) -> Result<Option<Identity>, Error> {
    let store = CertificateStore::from_data_dir(data_dir);
    let (certificate, key) = match (&config.tls_certificate, &config.tls_key) {
        (Some(certificate), Some(key)) => (certificate.clone(), key.clone()),
        (None, None) if store.has_certificate() => {
            (store.get_certificate_path(), store.get_key_path())
        }
        (None, None) => return Ok(None),
        _ => return Err(Error::IncompleteTlsIdentity),
    };
    let read_pem = |path: &Path| fs::read(path).map_err(Error::with_path(path));
    let chain = read_pem(&certificate)?;
    // An invalid certificate is only logged, because a reverse proxy or a client with certificate
    // pinning may accept the certificate.
    if let Some(cause) = find_certificate_defect(&chain) {
        tracing::error!(?certificate, cause, "TLS clients may reject the server's certificate");
    }
    Ok(Some(Identity::from_pem(chain, read_pem(&key)?)))
}

async fn serve_metrics(
    listener: TcpListener,
    registry: Arc<Registry>,
    resources: Arc<ResourceManager>,
    jobs: Arc<JobRegistry>,
) -> io::Result<()> {
    let shutdown = resources.shutdown_token.clone().cancelled_owned();
    let render_metrics = async move || {
        let states: Vec<_> = jobs.list_all_jobs().iter().map(|job| job.progress().state).collect();
        resources.metrics.record_job_states(&states);
        resources.update_gauges();
        let mut body = String::new();
        text::encode(&mut body, &registry).expect("writing to a String cannot fail");
        ([(CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], body)
    };
    let router = axum::Router::new().route("/metrics", axum::routing::get(render_metrics));
    axum::serve(listener, router).with_graceful_shutdown(shutdown).await
}
