//! The sealed metadata that a server stores with a job, so that fetching the model needs only the
//! key.

use std::path::Path;

use serde::{Deserialize, Serialize};
use signals::ColumnSchema;

use super::container::{ContainerReader, ContainerWriter, VersionedSection, serialize_to_bytes};
use super::model_parameters::ModelParametersV1;
use super::verification_sample::VerificationSample;
use super::{ContainerHeader, FileKind, ModelParameters};
use crate::crypto::{Id, Key};
use crate::error::{InputError, ReplyError, Result};

/// The maximum serialized size of a column schema. With the largest [`VerificationSample`], the
/// metadata is then within the protocol's 1 MiB limit.
const MAX_SCHEMA_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub struct SealedJobMetadata {
    /// The job id, which prevents a server from replying with the result of another job.
    pub job_id: String,
    pub parameters: ModelParameters,
    pub signal_count: u64,
    pub sample: VerificationSample,
}

#[derive(Deserialize)]
pub struct SealedJobMetadataV1 {
    job_id: String,
    parameters: ModelParametersV1,
    signal_count: u64,
    sample: VerificationSample,
}

impl VersionedSection for SealedJobMetadata {
    type Version1 = SealedJobMetadataV1;

    fn from_version1(stored: SealedJobMetadataV1) -> Self {
        let SealedJobMetadataV1 { job_id, parameters, signal_count, sample } = stored;
        Self { job_id, parameters: parameters.into(), signal_count, sample }
    }
}

impl SealedJobMetadata {
    /// Rejects a `schema` that could make the metadata exceed the protocol's size limit.
    pub fn check_schema_size(schema: &ColumnSchema) -> Result<()> {
        let size_bytes = serialize_to_bytes(schema)?.len();
        if size_bytes <= MAX_SCHEMA_BYTES {
            return Ok(());
        }
        Err(InputError::SchemaTooLarge { size_bytes, max_bytes: MAX_SCHEMA_BYTES }.into())
    }

    pub fn to_sealed_bytes(&self, key: &Key) -> Result<Vec<u8>> {
        let kind = FileKind::JobMetadata;
        let header = ContainerHeader { kind, key_ids: key.ids(), model_id: Id::default() };
        let mut writer = ContainerWriter::new(Vec::new(), Path::new("the job's metadata"), header)?;
        writer.write_sealed_section(&key.create_sealer(), serialize_to_bytes(self)?)?;
        writer.finish()
    }

    /// Returns the metadata of the job `job_id`, and the key that sealed it.
    pub fn from_sealed_bytes(bytes: &[u8], job_id: &str, key: &Key) -> Result<(Self, Key)> {
        let mut reader = ContainerReader::new(bytes, format!("job {job_id}"))?
            .require_kind(FileKind::JobMetadata)?;
        let creator_key = reader.resolve_creator_key(key)?;
        let metadata: Self = reader.deserialize_versioned_section(&creator_key.create_sealer())?;
        reader.finish()?;
        if metadata.job_id != job_id {
            return Err(ReplyError::WrongJob { job_id: metadata.job_id }.into());
        }
        Ok((metadata, creator_key))
    }
}
