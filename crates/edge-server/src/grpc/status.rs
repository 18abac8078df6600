use shared::protocol::{LIMIT_KEY, ORIGIN_KEY};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::error::{RequestError, ServiceError, UnavailableError};

/// Maps each error to a gRPC status code. Clients retry only `UNAVAILABLE` among these codes.
impl From<ServiceError> for Status {
    fn from(error: ServiceError) -> Self {
        use ServiceError::*;
        let code = match error {
            InvalidRequest(_) => Code::InvalidArgument,
            LimitExceeded(_) | DiskFull | TemporaryStorage { .. } => Code::ResourceExhausted,
            Conflict(_) => Code::FailedPrecondition,
            JobNotFound => Code::NotFound,
            MissingToken | InvalidToken => Code::Unauthenticated,
            Unavailable(_) => Code::Unavailable,
            Storage(_) | Internal(_) => Code::Internal,
        };
        let mut status = Self::new(code, error.to_string());
        status.metadata_mut().insert(ORIGIN_KEY, MetadataValue::from_static("server"));
        if let LimitExceeded(error) = error {
            status
                .metadata_mut()
                .insert(LIMIT_KEY, MetadataValue::from_static(error.get_limit_name()));
        }
        status
    }
}

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<UnavailableError> for Status {
    fn from(error: UnavailableError) -> Self {
        ServiceError::from(error).into()
    }
}
