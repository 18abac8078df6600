use std::fmt::{self, Debug, Display};

use serde::{Serialize, Serializer};

/// The public identifier of a key or a model.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Id(pub(crate) [u8; 8]);

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The ids of the key that created a file. `owner_id` and `key_id` differ only for a device key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyIds {
    /// The id of the owner key, from which a device key is derived.
    pub owner_id: Id,
    /// The id of the key that created the file.
    pub key_id: Id,
}
