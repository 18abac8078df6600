use std::fmt::{self, Debug};

use super::derivation::{DerivationContext, SecretBytes, generate_random_bytes};
use super::{Id, KeyIds, Sealer};
use crate::error::{Error, KeyError, Result};

/// An owner key, or a device key derived from one. `Debug` shows only its ids.
#[derive(Clone)]
pub struct Key {
    secret: SecretBytes,
    ids: KeyIds,
}

impl Key {
    /// Creates an owner key from the operating system's random number generator.
    pub fn generate() -> Result<Self> {
        Ok(Self::from_bytes(generate_random_bytes()?))
    }

    /// Creates an owner key from 32 uniformly random bytes, for example from a secret store.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        let secret = SecretBytes(bytes);
        let id = secret.derive_id(DerivationContext::KeyId, &[]);
        Self { secret, ids: KeyIds { owner_id: id, key_id: id } }
    }

    /// Derives the key of the device `name` deterministically. A device key cannot open the files
    /// of the owner or of another device.
    pub fn derive_device_key(&self, name: &str) -> Result<Self> {
        if self.ids.key_id != self.ids.owner_id {
            return Err(KeyError::NotOwner(self.ids.key_id).into());
        }
        if name.is_empty() {
            return Err(Error::from_invalid_parameter("device name", name, "non-empty"));
        }
        let id = self.secret.derive_id(DerivationContext::DeviceId, &[name.as_bytes()]);
        Ok(self.derive_device_key_by_id(id))
    }

    /// Returns the public ids of this key and its owner key.
    pub fn ids(&self) -> KeyIds {
        self.ids
    }

    /// Returns the key that `ids` identifies, or `None` unless `ids` identifies `self` or a device
    /// key derived from `self`.
    pub(crate) fn resolve_key(&self, ids: KeyIds) -> Option<Self> {
        if ids == self.ids {
            Some(self.clone())
        } else {
            (ids.owner_id == self.ids.key_id).then(|| self.derive_device_key_by_id(ids.key_id))
        }
    }

    pub(crate) fn from_stored_secret(secret: SecretBytes, ids: KeyIds) -> Self {
        Self { secret, ids }
    }

    pub(crate) fn secret(&self) -> &SecretBytes {
        &self.secret
    }

    pub(crate) fn create_sealer(&self) -> Sealer {
        Sealer::new(&self.secret.derive_secret(DerivationContext::Sealing, &[]))
    }

    /// Derives the device key with this `id`. Every file header stores the id, so the owner needs
    /// no list of device names.
    fn derive_device_key_by_id(&self, id: Id) -> Self {
        let secret = self.secret.derive_secret(DerivationContext::DeviceKey, &[&id.0]);
        Self { secret, ids: KeyIds { key_id: id, ..self.ids } }
    }
}

impl Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("ids", &self.ids).finish_non_exhaustive()
    }
}
