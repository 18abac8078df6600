use serde::{Deserialize, Serialize};
use shared::learn::Settings;
use shared::linalg::Precision;
use signals::{ColumnSchema, SignalTransform};

use crate::crypto::{Key, ModelCipher, Salt};

/// The properties of a model that are fixed before training.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModelParameters {
    pub salt: Salt,
    pub transform: SignalTransform,
    pub precision: Precision,
    /// The solver's settings, in the units of the signals.
    pub settings: Settings,
    pub inputs: TrainingInputMetadata,
}

impl ModelParameters {
    /// Returns the cipher of a model that `creator_key` made with these parameters.
    pub fn create_cipher(&self, creator_key: &Key) -> ModelCipher {
        ModelCipher::new(creator_key, self.salt.clone(), self.transform.get_signal_length())
    }
}

/// The properties of the training inputs that a model stores.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrainingInputMetadata {
    pub schema: ColumnSchema,
    /// The scale factor from the signals' units to the inputs' units.
    pub sample_scale: f64,
    /// The user-specified Lasso weight in input units, or `None` if no weight was set.
    pub alpha: Option<f64>,
}

impl Default for TrainingInputMetadata {
    fn default() -> Self {
        Self { schema: ColumnSchema::None, sample_scale: 1.0, alpha: None }
    }
}

#[derive(Deserialize)]
pub struct ModelParametersV1 {
    salt: Salt,
    transform: SignalTransform,
    precision: Precision,
    settings: Settings,
}

impl From<ModelParametersV1> for ModelParameters {
    fn from(ModelParametersV1 { salt, transform, precision, settings }: ModelParametersV1) -> Self {
        let schema = ColumnSchema::Version1;
        let inputs = TrainingInputMetadata { schema, sample_scale: 1.0, alpha: settings.alpha };
        Self { salt, transform, precision, settings, inputs }
    }
}
