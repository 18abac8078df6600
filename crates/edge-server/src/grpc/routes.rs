//! Builds the gRPC routes from the services and the middleware.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::{from_fn_with_state, map_request};
use shared::protocol::v1::coding_server::{self, CodingServer};
use shared::protocol::v1::learning_server::{self, LearningServer};
use shared::protocol::{self, MAX_MESSAGE_BYTES};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::admission::{AuthLayer, admit_request};
use super::coding::CodingService;
use super::connections::ConnectionState;
use super::instrumentation::instrument_call;
use super::learning::LearningService;
use crate::Error;
use crate::auth::{TokenAuthenticator, TokenStore};
use crate::jobs::JobRegistry;
use crate::resources::ResourceManager;

/// Maximum size in bytes of a health or reflection request, which contains only a name.
const MAX_NAME_REQUEST_BYTES: usize = 1024;
const HEALTH_SERVICE_NAMES: [&str; 3] =
    ["", coding_server::SERVICE_NAME, learning_server::SERVICE_NAME];

/// Builds unauthenticated routes to the `Coding` and `Learning` services, for `EmbeddedServer`.
pub fn build_embedded_routes(resources: &Arc<ResourceManager>, jobs: Arc<JobRegistry>) -> Routes {
    add_middleware(build_service_routes(jobs), resources, None)
}

/// Builds authenticated routes to the `Coding`, `Learning` and reflection services, and an
/// unauthenticated route to the health service.
pub async fn build_public_routes(
    resources: &Arc<ResourceManager>,
    jobs: Arc<JobRegistry>,
    token_store: TokenStore,
) -> Result<(Routes, HealthPublisher), Error> {
    let configure_reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(protocol::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let reflection_v1 = configure_reflection().build_v1().map_err(Error::from_system_error)?;
    let reflection_v1alpha =
        configure_reflection().build_v1alpha().map_err(Error::from_system_error)?;
    let routes = build_service_routes(jobs)
        .add_service(reflection_v1.max_decoding_message_size(MAX_NAME_REQUEST_BYTES))
        .add_service(reflection_v1alpha.max_decoding_message_size(MAX_NAME_REQUEST_BYTES));
    let (reporter, health_service) = tonic_health::server::health_reporter();
    for service in HEALTH_SERVICE_NAMES {
        reporter.set_service_status(service, ServingStatus::Serving).await;
    }
    let router = add_middleware(routes, resources, Some(token_store))
        .add_service(health_service.max_decoding_message_size(MAX_NAME_REQUEST_BYTES))
        .into_axum_router();
    Ok((router.layer(map_request(record_request)).into(), HealthPublisher(reporter)))
}

async fn record_request(request: Request) -> Request {
    if let Some(connection) = request.extensions().get::<Arc<ConnectionState>>() {
        connection.record_request();
    }
    request
}

fn build_service_routes(jobs: Arc<JobRegistry>) -> Routes {
    let learning = LearningServer::new(LearningService { jobs });
    Routes::new(CodingServer::new(CodingService).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(learning.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn add_middleware(
    routes: Routes,
    resources: &Arc<ResourceManager>,
    token_store: Option<TokenStore>,
) -> Routes {
    let authenticator = token_store.map(TokenAuthenticator::new).map(Arc::new);
    let auth_layer = Arc::new(AuthLayer { resources: resources.clone(), authenticator });
    (routes.into_axum_router())
        .layer(from_fn_with_state(auth_layer, admit_request))
        .layer(from_fn_with_state(resources.clone(), instrument_call))
        .into()
}

pub struct HealthPublisher(HealthReporter);

impl HealthPublisher {
    /// Publishes `NOT_SERVING` and closes the health watch streams, which would delay the drain.
    pub async fn publish_not_serving_status(mut self) {
        for service in HEALTH_SERVICE_NAMES {
            self.0.set_service_status(service, ServingStatus::NotServing).await;
            self.0.clear_service_status(service).await;
        }
    }
}
