//! The gRPC services. A handler validates its request, delegates, and converts the result.

mod admission;
mod coding;
mod compression;
pub mod connections;
mod instrumentation;
mod learning;
mod routes;
mod status;
pub mod streams;
mod transport;

pub use routes::{build_embedded_routes, build_public_routes};
pub use transport::{configure_endpoint, configure_transport};
