//! The parameters of training, before and after validation.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::error::check_range;
use crate::pursuit::{AtomIndex, PursuitAlgorithm, PursuitConfig};
use crate::{Error, Result};

/// The algorithm that updates the atoms. Files store a variant by index, so the order is fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Exact K-SVD, which updates one atom at a time from a leading singular pair.
    #[default]
    Ksvd,
    /// The method of optimal directions, which updates all atoms at once by least squares.
    Mod,
    /// K-SVD with one power iteration instead of the exact singular pair.
    ApproxKsvd,
    /// Online learning on mini-batches. One iteration is one pass over the signals.
    Online,
}

/// Unvalidated training parameters. [`TrainingConfig::new`] validates them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The algorithm that updates the atoms.
    pub method: Method,
    /// The number of atoms in the dictionary.
    pub atoms: usize,
    /// The algorithm that encodes the signals. Lasso requires [`Method::Online`].
    pub selection: PursuitAlgorithm,
    /// The maximum number of atoms per signal. Lasso ignores it.
    pub sparsity: usize,
    /// The target RMS error per sample at which pursuit stops adding atoms, or `None` for no
    /// target.
    pub rms: Option<f64>,
    /// The weight of Lasso's ‖x‖₁ penalty in the signals' units, or `None` unless `selection` is
    /// Lasso.
    pub alpha: Option<f64>,
    /// The maximum number of iterations.
    pub iterations: usize,
    /// The relative change in RMS error per iteration below which training stops, or `None` to run
    /// all `iterations`.
    pub convergence: Option<f64>,
    /// The seed for sampling the initial atoms from the signals.
    pub seed: u64,
}

impl Default for Settings {
    /// Returns the parameters of the paper's experiment on images.
    fn default() -> Self {
        Self {
            method: Method::Ksvd,
            atoms: 256,
            selection: PursuitAlgorithm::Omp,
            sparsity: 5,
            rms: None,
            alpha: None,
            iterations: 50,
            convergence: None,
            seed: 0,
        }
    }
}

/// Validated [`Settings`], whose fields are readable through [`Deref`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Settings", into = "Settings")]
pub struct TrainingConfig {
    settings: Settings,
    pursuit_config: PursuitConfig,
}

impl TrainingConfig {
    /// Validates `settings`.
    pub fn new(settings: Settings) -> Result<Self> {
        let Settings { method, selection, rms, alpha, .. } = settings;
        check_range("atom count", settings.atoms, 1, AtomIndex::MAX.into())?;
        if let Some(value) = settings.convergence.filter(|&value| !(value > 0.0 && value < 1.0)) {
            let requirement = "greater than 0 and less than 1";
            return Err(Error::from_parameter("convergence", value, requirement));
        }
        let is_lasso = selection == PursuitAlgorithm::Lasso;
        if is_lasso && method != Method::Online {
            return Err(Error::MissingParameter { name: "the online method", algorithm: "lasso" });
        }
        let sparsity = (!is_lasso).then_some(settings.sparsity);
        let pursuit_config = PursuitConfig::from_options(selection, sparsity, rms, alpha)?;
        Ok(Self { settings, pursuit_config })
    }

    /// The configuration with which each iteration encodes the signals.
    pub fn pursuit_config(&self) -> PursuitConfig {
        self.pursuit_config
    }
}

impl TryFrom<Settings> for TrainingConfig {
    type Error = Error;

    fn try_from(settings: Settings) -> Result<Self> {
        Self::new(settings)
    }
}

impl From<TrainingConfig> for Settings {
    fn from(config: TrainingConfig) -> Self {
        config.settings
    }
}

impl Deref for TrainingConfig {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

/// Returns the online method's mini-batch size, `max(2 * atom_count, 256)`, which amortizes the
/// O(`atom_count`²) Gram matrix of each batch.
pub fn compute_batch_size(atom_count: usize) -> usize {
    (2 * atom_count).max(256)
}
