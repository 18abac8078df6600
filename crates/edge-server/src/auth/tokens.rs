//! Bearer token storage. Each token has one file, whose name is the token's hash and whose content
//! is the tenant name, so the CLI can add and revoke tokens without locking or reloading the
//! server.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Tenant;
use super::private_file::write_private_file;
use crate::Error;
use crate::error::ServiceError;

const TOKEN_PREFIX: &str = "svt_";
const ID_DIGIT_COUNT: usize = 12;

/// A bearer token with 256 bits of entropy, which makes a slow password hash unnecessary.
#[derive(Clone)]
pub struct BearerToken(String);

impl BearerToken {
    /// Generates a token with the operating system's random number generator.
    pub fn new_random() -> Result<Self, Error> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(Error::from_system_error)?;
        Ok(Self(format!("{TOKEN_PREFIX}{}", hex::encode(secret))))
    }

    /// Whether `text` contains exactly one token.
    pub(super) fn is_token_file(text: &str) -> bool {
        text.trim().strip_prefix(TOKEN_PREFIX).is_some_and(|digits| hex::decode(digits).is_ok())
    }

    /// Returns the text that a client sends as its bearer token.
    pub fn expose_secret(&self) -> &str {
        &self.0
    }

    /// Returns the first `ID_DIGIT_COUNT` hex digits of the token's hash, as a non-secret id.
    pub fn compute_id(&self) -> String {
        self.compute_hash()[..ID_DIGIT_COUNT].into()
    }

    fn compute_hash(&self) -> String {
        blake3::hash(self.0.as_bytes()).to_string()
    }
}

impl From<&str> for BearerToken {
    fn from(secret: &str) -> Self {
        Self(secret.into())
    }
}

/// The stored tenant and hash of a token, without the secret.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenRecord {
    /// The tenant that the token authenticates.
    pub tenant: Tenant,
    hash: String,
}

impl TokenRecord {
    /// Returns the token's id, which equals [`BearerToken::compute_id`].
    pub fn get_id(&self) -> &str {
        &self.hash[..ID_DIGIT_COUNT]
    }
}

/// The tokens in a data directory.
#[derive(Clone, Debug)]
pub struct TokenStore {
    directory: PathBuf,
    was_auth_required: Arc<AtomicBool>,
}

impl TokenStore {
    /// Returns the store in `data_dir`, without accessing the disk.
    pub fn from_data_dir(data_dir: &Path) -> Self {
        Self { directory: data_dir.join("tokens"), was_auth_required: Arc::default() }
    }

    /// Whether the token directory exists now or existed on an earlier call. Neither revoking the
    /// last token nor deleting the directory disables authentication in a running server.
    pub fn is_auth_required(&self) -> bool {
        if !self.was_auth_required.load(Relaxed) && self.directory.try_exists().unwrap_or(true) {
            self.was_auth_required.store(true, Relaxed);
        }
        self.was_auth_required.load(Relaxed)
    }

    /// Checks that [`Self::add_token`] can write `token`, without enabling authentication.
    pub fn check_store_writable(&self, token: &BearerToken) -> Result<(), Error> {
        let first_new_entry = match self.directory.parent() {
            Some(data_dir) if !self.is_auth_required() => {
                output::create_private_directory(data_dir)?;
                self.directory.clone()
            }
            _ => self.directory.join(token.compute_hash()),
        };
        output::check_file_writable(&first_new_entry, |_| Ok(()))
    }

    /// Stores the hash of `token` for `tenant`, which enables authentication.
    pub fn add_token(&self, token: &BearerToken, tenant: &Tenant) -> Result<(), Error> {
        output::create_private_directory(&self.directory)?;
        write_private_file(&self.directory.join(token.compute_hash()), tenant.as_str())
    }

    pub(crate) fn look_up_tenant(&self, token: &BearerToken) -> Result<Tenant, ServiceError> {
        match fs::read_to_string(self.directory.join(token.compute_hash())) {
            Ok(name) => name.parse().map_err(|_| ServiceError::InvalidToken),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(ServiceError::InvalidToken),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns all tokens, sorted by tenant.
    pub fn list_tokens(&self) -> Result<Vec<TokenRecord>, Error> {
        let mut records = Vec::new();
        if !self.is_auth_required() {
            return Ok(records);
        }
        for entry in fs::read_dir(&self.directory).map_err(Error::with_path(&self.directory))? {
            let entry = entry.map_err(Error::with_path(&self.directory))?;
            if let Ok(hash) = blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()) {
                let path = entry.path();
                let name = fs::read_to_string(&path).map_err(Error::with_path(&path))?;
                let tenant = name.parse().map_err(Error::with_path(&path))?;
                records.push(TokenRecord { tenant, hash: hash.to_string() });
            }
        }
        records.sort();
        Ok(records)
    }

    /// Deletes the token file of `record`. A running server rejects the token at the next message.
    pub fn revoke_token(&self, record: &TokenRecord) -> Result<(), Error> {
        fs::remove_file(self.directory.join(&record.hash))
            .map_err(Error::with_path(&self.directory))?;
        Ok(output::sync_directory(&self.directory)?)
    }
}
