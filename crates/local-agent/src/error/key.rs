use super::hint::{Hint, HintParameter};
use crate::crypto::Id;

/// An error in creating, deriving or unlocking a key, or a key mismatch.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum KeyError {
    #[error("{name} was made with another key ({expected}, not {actual})")]
    Mismatch { name: String, expected: Id, actual: Id },
    #[error("{name} has a passphrase; put it in SPARSEVEIL_PASSPHRASE")]
    PassphraseRequired { name: String },
    #[error("wrong passphrase for {name}")]
    WrongPassphrase { name: String },
    #[error("the key's Argon2 parameter {name} is {value}, and the limit is {max}")]
    KdfLimit { name: &'static str, value: u32, max: u32 },
    #[error("the key's Argon2 parameters are invalid: {0}")]
    Kdf(argon2::Error),
    #[error("key {0} is a device key; only an owner key derives device keys")]
    NotOwner(Id),
    #[error("the operating system's random number generator failed: {0}")]
    Random(getrandom::Error),
}

impl KeyError {
    pub(super) fn get_hints(&self) -> &'static [Hint] {
        match self {
            Self::Mismatch { .. } => &[Hint("pass that one with", HintParameter::Key)],
            _ => &[],
        }
    }
}
