//! [`Error`] is reported to the operator, and [`ServiceError`] to a client.

mod service;
mod setup;

pub use service::{
    ConflictError, LimitError, LimitedResource, RequestError, Result, ServiceError,
    UnavailableError, is_descriptor_exhaustion,
};
pub use setup::Error;
