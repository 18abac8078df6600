use std::fmt::{self, Display};

use serde::Serialize;

/// The kind of a Sparseveil file. The discriminant is stored in its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    /// An owner key or a device key.
    Key = 1,
    /// A dictionary with its sealed parameters.
    Model = 2,
    /// The output of `encode`.
    Codes = 3,
    /// The sealed metadata that a server stores with a job.
    #[serde(rename = "note")]
    JobMetadata = 4,
    /// The output of `encrypt`.
    Encrypted = 5,
    /// The output of `compress`.
    Compressed = 6,
    /// The output of `classify train`.
    Classifier = 7,
}

impl FileKind {
    pub(crate) fn format_with_article(self) -> String {
        format!("{} {self}", if self == Self::Encrypted { "an" } else { "a" })
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        use FileKind::{Classifier, Codes, Compressed, Encrypted, JobMetadata, Key, Model};
        let kinds = [Key, Model, Codes, JobMetadata, Encrypted, Compressed, Classifier];
        kinds.into_iter().find(|&kind| kind as u8 == byte)
    }
}

impl Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
