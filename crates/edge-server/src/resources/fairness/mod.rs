//! Divides the server's resources among tenants: [`scheduler`] implements the policy, and [`pool`]
//! suspends tasks until their leases are granted.

mod pool;
mod scheduler;

pub use pool::{LeaseHolder, ResourceLease, ResourcePool};
pub use scheduler::{LeaseRequester, RequesterPriority};
