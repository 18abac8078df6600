//! The gRPC client of the cluster protocol, which a worker uses to call the server.

use shared::learn::WorkerCapacity;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};

use super::protocol::cluster_client::ClusterClient;
use super::protocol::{
    ConnectionRequest, JobConnection, PACKAGE_VERSION, Registration, TICKET_METADATA_KEY,
    create_frame_channel,
};

#[derive(Clone)]
pub struct CoordinatorClient(ClusterClient<Channel>);

impl CoordinatorClient {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, tonic::transport::Error> {
        Ok(Self(ClusterClient::new(endpoint.connect().await?)))
    }

    /// Registers this worker with `capacity`, until the returned request stream is dropped.
    pub async fn register_worker(
        &mut self,
        capacity: WorkerCapacity,
    ) -> Result<Streaming<ConnectionRequest>, Status> {
        let registration = Registration {
            version: PACKAGE_VERSION.into(),
            thread_count: capacity.thread_count as u32,
            memory_bytes: capacity.memory_bytes,
            disk_bytes: capacity.disk_bytes,
        };
        Ok(self.0.enlist(registration).await?.into_inner())
    }

    pub async fn open_job_connection(mut self, ticket: u64) -> Result<JobConnection, Status> {
        let (outgoing, frames) = create_frame_channel();
        let mut request = Request::new(frames);
        request.metadata_mut().insert(TICKET_METADATA_KEY, ticket.into());
        Ok(JobConnection::new(self.0.work(request).await?.into_inner(), outgoing))
    }
}
