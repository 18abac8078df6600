//! The gRPC service of the cluster protocol, which workers call.

use std::sync::Arc;

use futures_util::StreamExt;
use shared::learn::WorkerCapacity;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::protocol::cluster_server::Cluster;
use super::protocol::{
    ConnectionRequest, Frame, JobConnection, PACKAGE_VERSION, Registration, TICKET_METADATA_KEY,
    create_frame_channel,
};
use super::registry::WorkerRegistry;
use crate::grpc::streams::{ResponseStream, RpcResult};

pub struct ClusterService(pub Arc<WorkerRegistry>);

#[tonic::async_trait]
impl Cluster for ClusterService {
    type EnlistStream = ResponseStream<ConnectionRequest>;
    type WorkStream = ResponseStream<Frame>;

    async fn enlist(&self, request: Request<Registration>) -> RpcResult<Self::EnlistStream> {
        let address = request.remote_addr().ok_or_else(|| Status::internal("no peer address"))?;
        let Registration { version, thread_count, memory_bytes, disk_bytes } = request.into_inner();
        if version != PACKAGE_VERSION {
            let message =
                format!("the worker's version must be {PACKAGE_VERSION}, as the server's");
            return Err(Status::failed_precondition(message));
        }
        let thread_count = thread_count.max(1) as usize;
        let capacity = WorkerCapacity { thread_count, memory_bytes, disk_bytes };
        let tickets = UnboundedReceiverStream::new(self.0.register_worker(address, capacity));
        Ok(Response::new(tickets.map(|ticket| Ok(ConnectionRequest { ticket })).boxed()))
    }

    async fn work(&self, request: Request<Streaming<Frame>>) -> RpcResult<Self::WorkStream> {
        let ticket = (request.metadata().get(TICKET_METADATA_KEY))
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .ok_or_else(|| Status::invalid_argument("the ticket is missing or invalid"))?;
        let (outgoing, frames) = create_frame_channel();
        (self.0.deliver_connection(ticket, JobConnection::new(request.into_inner(), outgoing)))
            .ok_or_else(|| Status::failed_precondition("no job is waiting for this ticket"))?;
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}
