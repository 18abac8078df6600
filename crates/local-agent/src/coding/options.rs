use shared::learn::Settings;
use shared::linalg::Precision;
use shared::pursuit::{PursuitAlgorithm, PursuitConfig};

use crate::crypto::Dither;
use crate::{Error, Result};

/// The options of [`Agent::encode`](crate::Agent::encode). Pursuit stops when it reaches `sparsity`
/// or `rms`. If both are `None`, the model's sparsity applies.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodeOptions {
    /// The maximum number of atoms per signal, or `None` to use only `rms` or the model's sparsity.
    pub sparsity: Option<usize>,
    /// The RMS error bound in input units, or `None` for no bound. If `sparsity` is `None`,
    /// encoding fails unless every signal meets the bound.
    pub rms: Option<f64>,
    /// The pursuit algorithm.
    pub algorithm: PursuitAlgorithm,
    /// The Lasso weight of ‖x‖₁ in input units, or `None` to use the model's `alpha`.
    pub alpha: Option<f64>,
    /// The pursuit precision, or `None` to use the input precision.
    pub precision: Option<Precision>,
}

impl EncodeOptions {
    /// Builds the pursuit config, dividing `rms` and `alpha` by `sample_scale`. The amplitude of
    /// `dither` is deducted from `rms`.
    pub(super) fn build_pursuit_config(
        &self,
        defaults: &Settings,
        sample_scale: f64,
        dither: &mut Dither,
    ) -> Result<PursuitConfig> {
        let mut sparsity = self.sparsity;
        let rms = self.rms.map(|rms| dither.reserve_error_budget(rms / sample_scale));
        let mut alpha = self.alpha.map(|alpha| alpha / sample_scale);
        if self.algorithm == PursuitAlgorithm::Lasso {
            alpha = alpha.or(defaults.alpha);
        } else if rms.is_none() {
            sparsity = sparsity.or(Some(defaults.sparsity));
        }
        PursuitConfig::from_options(self.algorithm, sparsity, rms, alpha)
            .map_err(Error::InvalidArgument)
    }
}
