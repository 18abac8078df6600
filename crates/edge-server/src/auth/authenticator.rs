//! Validates bearer tokens. Each validation reads the token's file, so a revocation applies to the
//! next message. The read runs on a blocking thread, so a slow disk does not stall the runtime.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use tokio::sync::Semaphore;

use super::{BearerToken, Tenant, TokenStore};
use crate::blocking::run_blocking_task;
use crate::error::{Result, ServiceError};

/// Maximum number of concurrent token file reads, which bounds the blocking threads that
/// unauthenticated calls can occupy.
const MAX_CONCURRENT_READS: usize = 8;

pub struct TokenAuthenticator {
    token_store: TokenStore,
    read_permits: Arc<Semaphore>,
}

impl TokenAuthenticator {
    pub fn new(token_store: TokenStore) -> Self {
        Self { token_store, read_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_READS)) }
    }

    async fn read_token_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&TokenStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self
            .read_permits
            .clone()
            .acquire_owned()
            .await
            .map_err(ServiceError::from_internal_error)?;
        let tokens = self.token_store.clone();
        run_blocking_task(move || {
            let _permit = permit;
            read(&tokens)
        })
        .await
    }
}

/// The authenticator and bearer token of a call, or `None` if authentication is disabled.
#[derive(Clone)]
pub struct CallCredential(Option<(Arc<TokenAuthenticator>, BearerToken)>);

impl CallCredential {
    pub async fn authenticate_request(
        authenticator: Option<&Arc<TokenAuthenticator>>,
        headers: &HeaderMap,
    ) -> Result<(Tenant, Self)> {
        let Some(authenticator) = authenticator else {
            return Ok((Tenant::new_local(), Self(None)));
        };
        let token = parse_bearer_token(headers);
        let shared_authenticator = authenticator.clone();
        let look_up_tenant = move |tokens: &TokenStore| {
            if !tokens.is_auth_required() {
                return Ok((Tenant::new_local(), Self(None)));
            }
            let token = token?;
            Ok((tokens.look_up_tenant(&token)?, Self(Some((shared_authenticator, token)))))
        };
        authenticator.read_token_store(look_up_tenant).await
    }

    /// Fails with `InvalidToken` if the token was revoked. Streams call this for every message.
    pub async fn check_token_not_revoked(&self) -> Result<()> {
        let Some((authenticator, token)) = &self.0 else { return Ok(()) };
        let token = token.clone();
        authenticator.read_token_store(move |tokens| tokens.look_up_tenant(&token).map(drop)).await
    }

    /// Whether a tenant other than `tenant` has a token. Reads every token file with blocking I/O.
    pub fn has_other_tenant(&self, tenant: &Tenant) -> Result<bool> {
        let Some((authenticator, _)) = &self.0 else { return Ok(false) };
        let records = authenticator.token_store.list_tokens();
        let records = records.map_err(ServiceError::from_internal_error)?;
        Ok(records.iter().any(|record| record.tenant != *tenant))
    }
}

fn parse_bearer_token(headers: &HeaderMap) -> Result<BearerToken> {
    let header = headers.get(AUTHORIZATION).ok_or(ServiceError::MissingToken)?;
    match header.to_str().ok().and_then(|text| text.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(secret.trim().into()),
        _ => Err(ServiceError::InvalidToken),
    }
}
