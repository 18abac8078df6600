//! The resources that calls and jobs share: admission, the memory budget and thread pools.

mod admission;
mod call;
pub mod fairness;
mod manager;
pub mod memory;
pub mod thread_pools;

pub use admission::{AdmissionPermit, READ_AHEAD_BYTES};
pub use call::CallContext;
pub use manager::ResourceManager;
pub use thread_pools::CpuSharingMode;
