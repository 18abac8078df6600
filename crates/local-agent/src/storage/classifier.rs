//! A classifier file: a complete model file as a public section, then the sealed secrets.

use std::io::Read;

use serde::{Deserialize, Serialize};
use signals::{ColumnSchema, FeatureLayout, KernelProjection, ThumbnailShape};

use super::container::{
    ContainerReader, ContainerWriter, VersionedSection, WriterWithPath, serialize_to_bytes,
};
use super::{FileKind, UnlockedModel};
use crate::crypto::Key;
use crate::error::{CorruptionError, Result};

/// The part of a classifier that the server never receives.
#[derive(Serialize, Deserialize)]
pub struct ClassifierSecrets {
    pub features: FeatureLayout,
    pub projection: KernelProjection,
    pub labels: Vec<String>,
    /// Each atom's index into `labels`.
    pub atom_classes: Vec<usize>,
}

#[derive(Deserialize)]
pub struct ClassifierSecretsV1 {
    features: FeatureLayoutV1,
    projection: KernelProjection,
    labels: Vec<String>,
    atom_classes: Vec<usize>,
}

#[derive(Deserialize)]
enum FeatureLayoutV1 {
    Pixels(ThumbnailShape),
    Columns { column_count: usize, names: Vec<String>, label: Option<String> },
}

impl VersionedSection for ClassifierSecrets {
    type Version1 = ClassifierSecretsV1;

    fn from_version1(stored: ClassifierSecretsV1) -> Self {
        let ClassifierSecretsV1 { features, projection, labels, atom_classes } = stored;
        let features = match features {
            FeatureLayoutV1::Pixels(thumbnail) => FeatureLayout::Pixels(thumbnail),
            FeatureLayoutV1::Columns { column_count, names, label } => {
                let schema = if names.is_empty() {
                    ColumnSchema::Version1
                } else {
                    ColumnSchema::from_names(names)
                };
                FeatureLayout::Columns { feature_count: column_count, schema, label_column: label }
            }
        };
        Self { features, projection, labels, atom_classes }
    }
}

pub fn read_classifier(
    reader: ContainerReader<impl Read>,
    key: &Key,
) -> Result<(UnlockedModel, ClassifierSecrets)> {
    let mut reader = reader.require_kind(FileKind::Classifier)?;
    let creator_key = reader.resolve_creator_key(key)?;
    let model_bytes = reader.read_public_section()?;
    let secrets: ClassifierSecrets =
        reader.deserialize_versioned_section(&creator_key.create_sealer())?;
    reader.finish()?;
    let model =
        UnlockedModel::from_reader(ContainerReader::new(&model_bytes[..], "the model")?, key)?;
    let ClassifierSecrets { features, projection, labels, atom_classes } = &secrets;
    let is_consistent = projection.is_valid_for(features.count_features())
        && projection.get_signal_length() == model.parameters.transform.get_signal_length()
        && atom_classes.len() == model.public.atoms().row_count()
        && atom_classes.iter().all(|&class| class < labels.len());
    if !is_consistent {
        return Err(
            reader.create_corruption_error(CorruptionError::Invalid("projection or labels"))
        );
    }
    Ok((model, secrets))
}

pub fn write_classifier(
    model: &UnlockedModel,
    secrets: &ClassifierSecrets,
    (sink, path): WriterWithPath,
) -> Result<()> {
    let mut writer = ContainerWriter::new(sink, path, model.create_header(FileKind::Classifier))?;
    writer.write_public_section(&model.write_container(Vec::new(), path)?)?;
    writer.write_sealed_section(&model.caller_key.create_sealer(), serialize_to_bytes(secrets)?)?;
    writer.finish().map(drop)
}
