//! The adapter for timely dataflow. No other module depends on timely.

mod graph;
mod socket;

pub use graph::{IndexedReply, run_coordinator, run_worker};
pub use socket::SocketAdapter;
