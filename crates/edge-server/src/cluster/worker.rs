use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tonic::transport::Endpoint;

use super::certificates::ClusterCertificates;
use super::client::CoordinatorClient;
use super::error::WorkerError;
use super::executor::WorkerExecutor;
use crate::config::seconds_to_duration;
use crate::grpc::configure_endpoint;
use crate::{Config, Error};

const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

/// A worker node that registers with one server, trains job shards, and reconnects on failure.
pub struct Worker {
    server_endpoint: Endpoint,
    heartbeat_timeout: Duration,
    executor: Arc<WorkerExecutor>,
}

impl Worker {
    /// Creates a worker. `server_address` is the HOST:PORT of a server's `workers_listen`, and
    /// `credentials_directory` is a copy of `cluster/worker` in that server's data directory.
    pub fn new(
        config: &Config,
        server_address: &str,
        credentials_directory: &Path,
    ) -> Result<Self, Error> {
        let heartbeat_timeout = seconds_to_duration(config.limits.heartbeat_timeout_seconds);
        let endpoint = (Endpoint::from_shared(format!("https://{server_address}")).ok())
            .filter(|endpoint| endpoint.uri().port().is_some())
            .ok_or_else(|| Error::InvalidServerAddress(server_address.into()))?;
        let server_endpoint = configure_endpoint(endpoint)
            .http2_keep_alive_interval(heartbeat_timeout / 4)
            .keep_alive_timeout(heartbeat_timeout)
            .tls_config(ClusterCertificates::load_worker_tls_config(credentials_directory)?)
            .map_err(|error| Error::with_path(credentials_directory)(Error::Tls(error)))?;
        let executor = Arc::new(WorkerExecutor::new(config)?);
        Ok(Self { server_endpoint, heartbeat_timeout, executor })
    }

    /// Runs the worker until the future is dropped, and reconnects after each failure. Calls
    /// `on_registered` after each successful registration.
    pub async fn run_with_reconnect(self, mut on_registered: impl FnMut()) -> Infallible {
        let mut last_cause = String::new();
        loop {
            let session = self.run_session(|| {
                last_cause.clear();
                on_registered();
            });
            let Err(error) = session.await;
            let cause = error.to_string();
            if cause != last_cause {
                tracing::warn!(cause, "not registered with the server; retrying");
                last_cause = cause;
            }
            tokio::time::sleep(RECONNECT_INTERVAL).await;
        }
    }

    /// Registers with the server and runs assigned jobs. Aborts the jobs when the connection ends.
    async fn run_session(&self, on_registered: impl FnOnce()) -> Result<Infallible, WorkerError> {
        let capacity = self.executor.measure_capacity()?;
        let registration = async {
            let mut client = CoordinatorClient::connect(&self.server_endpoint).await?;
            Ok::<_, WorkerError>((client.register_worker(capacity).await?, client))
        };
        let (mut requests, client) = tokio::time::timeout(self.heartbeat_timeout, registration)
            .await
            .map_err(|_| WorkerError::RegistrationTimeout)??;
        tracing::info!(
            threads = capacity.thread_count,
            memory = capacity.memory_bytes,
            "registered with the server"
        );
        on_registered();

        let mut jobs = JoinSet::new();
        while let Some(request) = requests.message().await? {
            while jobs.try_join_next().is_some() {}
            jobs.spawn(handle_connection_request(
                client.clone(),
                self.executor.clone(),
                request.ticket,
            ));
        }
        Err(WorkerError::RegistrationEnded)
    }
}

async fn handle_connection_request(
    client: CoordinatorClient,
    executor: Arc<WorkerExecutor>,
    ticket: u64,
) {
    let job = async { executor.execute_job(client.open_job_connection(ticket).await?).await };
    job.await.unwrap_or_else(|cause| tracing::warn!(%cause, "job aborted"));
}
