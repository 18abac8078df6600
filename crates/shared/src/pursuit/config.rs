//! The configuration of pursuit: the algorithm and its stopping criteria.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The sparse coding algorithm. Files store the variant index, so the variants must not be
/// reordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PursuitAlgorithm {
    /// Orthogonal matching pursuit: adds the atom most correlated with the residual.
    #[default]
    Omp,
    /// Order-recursive matching pursuit: adds the atom that reduces the residual norm most.
    Ormp,
    /// Lasso: minimizes ½‖y − xD‖² + α‖x‖₁ by the homotopy method, which both adds and removes
    /// atoms.
    Lasso,
}

/// A validated algorithm with its parameters. If both `sparsity` and `rms` are set, pursuit stops
/// when either bound is reached.
///
/// ```
/// use shared::{PursuitAlgorithm, PursuitConfig};
///
/// let five_atoms = PursuitConfig::omp(5)?;
/// let both_bounds = PursuitConfig::ormp(20)?.with_rms(0.5)?;
/// let error_bound = PursuitConfig::from_rms(PursuitAlgorithm::Omp, 0.5)?;
/// let penalized = PursuitConfig::lasso(0.1)?;
/// assert!(penalized.with_rms(0.5).is_err());
/// # Ok::<(), shared::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PursuitConfig {
    algorithm: PursuitAlgorithm,
    sparsity: Option<usize>,
    rms: Option<f64>,
    alpha: Option<f64>,
    min_gain: f64,
}

impl PursuitConfig {
    /// Configures OMP with at most `sparsity` atoms per signal.
    pub fn omp(sparsity: usize) -> Result<Self> {
        Self::from_options(PursuitAlgorithm::Omp, Some(sparsity), None, None)
    }

    /// Configures ORMP with at most `sparsity` atoms per signal.
    pub fn ormp(sparsity: usize) -> Result<Self> {
        Self::from_options(PursuitAlgorithm::Ormp, Some(sparsity), None, None)
    }

    /// Configures Lasso with the penalty `alpha`·‖x‖₁, where `alpha` is in the units of the
    /// signals.
    pub fn lasso(alpha: f64) -> Result<Self> {
        Self::from_options(PursuitAlgorithm::Lasso, None, None, Some(alpha))
    }

    /// Configures OMP or ORMP with only [the error bound](Self::with_rms) `rms` and no sparsity
    /// bound.
    pub fn from_rms(algorithm: PursuitAlgorithm, rms: f64) -> Result<Self> {
        Self::from_options(algorithm, None, Some(rms), None)
    }

    /// Adds an error bound to OMP or ORMP: pursuit of a signal of length n stops when ‖r‖² ≤
    /// `rms`²·n.
    pub fn with_rms(self, rms: f64) -> Result<Self> {
        Self::from_options(self.algorithm, self.sparsity, Some(rms), self.alpha)
    }

    /// Validates parameters that are chosen at run time. OMP and ORMP require `sparsity`, `rms` or
    /// both, and reject `alpha`. Lasso requires `alpha` and rejects `sparsity` and `rms`.
    pub fn from_options(
        algorithm: PursuitAlgorithm,
        sparsity: Option<usize>,
        rms: Option<f64>,
        alpha: Option<f64>,
    ) -> Result<Self> {
        let algorithm_name = match algorithm {
            PursuitAlgorithm::Omp => "omp",
            PursuitAlgorithm::Ormp => "ormp",
            PursuitAlgorithm::Lasso => "lasso",
        };
        let missing = |name| Err(Error::MissingParameter { name, algorithm: algorithm_name });
        let unsupported =
            |name| Err(Error::UnsupportedParameter { name, algorithm: algorithm_name });
        for (name, value) in [("alpha", alpha), ("rms", rms)] {
            if let Some(value) = value.filter(|value| !(value.is_finite() && *value > 0.0)) {
                return Err(Error::from_parameter(name, value, "finite and greater than 0"));
            }
        }
        match (algorithm == PursuitAlgorithm::Lasso, sparsity, rms, alpha) {
            (true, _, _, None) => missing("alpha"),
            (true, Some(_), _, _) => unsupported("sparsity"),
            (true, _, Some(_), _) => unsupported("rms"),
            (false, _, _, Some(_)) => unsupported("alpha"),
            (false, None, None, _) => missing("sparsity or rms"),
            (false, Some(0), _, _) => Err(Error::from_parameter("sparsity", 0, "at least 1")),
            _ => Ok(Self { algorithm, sparsity, rms, alpha, min_gain: 0.0 }),
        }
    }

    /// Configures ORMP to stop when the best atom would reduce ‖r‖² by less than `min_gain`.
    pub(crate) fn from_min_gain(min_gain: f64, signal_length: usize) -> Result<Self> {
        // An atom's gain is at most ‖r‖², so pursuit can also stop once ‖r‖² ≤ `min_gain`.
        let rms = (min_gain / signal_length as f64).sqrt();
        Ok(Self { min_gain, ..Self::from_rms(PursuitAlgorithm::Ormp, rms)? })
    }

    pub(crate) fn min_gain(&self) -> f64 {
        self.min_gain
    }

    /// Returns the algorithm that selects the atoms.
    pub fn algorithm(&self) -> PursuitAlgorithm {
        self.algorithm
    }

    /// Returns the maximum number of atoms per signal, or `None` if there is no sparsity bound.
    pub fn sparsity(&self) -> Option<usize> {
        self.sparsity
    }

    /// Returns the RMS error per sample at which pursuit stops, or `None` if there is no error
    /// bound.
    pub fn rms(&self) -> Option<f64> {
        self.rms
    }

    /// Returns the weight of the L1 penalty ‖x‖₁, or `None` unless the algorithm is Lasso.
    pub fn alpha(&self) -> Option<f64> {
        self.alpha
    }

    /// Returns the maximum number of atoms per signal for a dictionary of `atom_count` atoms of
    /// `signal_length` values.
    pub fn compute_max_support_size(&self, atom_count: usize, signal_length: usize) -> usize {
        self.sparsity.unwrap_or(usize::MAX).min(atom_count).min(signal_length)
    }
}
