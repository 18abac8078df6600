//! Request parameters, validated once against the protocol's limits.

use super::fields::{
    decode_method, decode_optional_field, decode_precision, decode_pursuit_config,
};
use super::limits::{MAX_ITERATIONS, MAX_SIGNALS, validate_shape};
use super::v1;
use crate::error::check_range;
use crate::learn::{Settings, TrainingConfig};
use crate::linalg::Precision;
use crate::pursuit::PursuitConfig;
use crate::{Error, Result};

/// The validated parameters of a `Coding.Encode` call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EncodeSpec {
    precision: Precision,
    signal_length: usize,
    atom_count: usize,
    pursuit_config: PursuitConfig,
}

impl EncodeSpec {
    /// Validates the parameters against the protocol's limits.
    pub fn new(
        precision: Precision,
        signal_length: usize,
        atom_count: usize,
        pursuit_config: PursuitConfig,
    ) -> Result<Self> {
        validate_shape(signal_length, atom_count)?;
        Ok(Self { precision, signal_length, atom_count, pursuit_config })
    }

    /// The floating-point type of the atoms and signals.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The number of values per signal and per atom.
    pub fn signal_length(&self) -> usize {
        self.signal_length
    }

    /// The number of atoms in the dictionary.
    pub fn atom_count(&self) -> usize {
        self.atom_count
    }

    /// The pursuit algorithm and its stopping criteria.
    pub fn pursuit_config(&self) -> PursuitConfig {
        self.pursuit_config
    }

    /// Returns the size of one signal or atom, in bytes.
    pub fn compute_row_bytes(&self) -> usize {
        self.signal_length * self.precision.get_value_bytes()
    }
}

impl From<EncodeSpec> for v1::EncodeStart {
    fn from(spec: EncodeSpec) -> Self {
        Self {
            precision: v1::Precision::from(spec.precision).into(),
            length: spec.signal_length as u32,
            atoms: spec.atom_count as u32,
            rule: Some(spec.pursuit_config.into()),
        }
    }
}

impl TryFrom<v1::EncodeStart> for EncodeSpec {
    type Error = Error;

    fn try_from(start: v1::EncodeStart) -> Result<Self> {
        let precision = decode_precision(start.precision)?;
        let pursuit_config = decode_pursuit_config(start.rule)?;
        Self::new(precision, start.length as usize, start.atoms as usize, pursuit_config)
    }
}

/// The validated parameters of a training job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobSpec {
    precision: Precision,
    signal_length: usize,
    signal_count: u64,
    training_config: TrainingConfig,
    has_initial_atoms: bool,
    keep_upload: bool,
    is_prior_requested: bool,
}

impl JobSpec {
    /// Validates the parameters against the protocol's limits.
    pub fn new(
        precision: Precision,
        signal_length: usize,
        signal_count: u64,
        training_config: TrainingConfig,
        has_initial_atoms: bool,
        keep_upload: bool,
    ) -> Result<Self> {
        validate_shape(signal_length, training_config.atoms)?;
        if signal_count > MAX_SIGNALS {
            let name = "signal count";
            return Err(Error::OutOfRange { name, value: signal_count, min: 0, max: MAX_SIGNALS });
        }
        check_range("iterations", training_config.iterations, 0, MAX_ITERATIONS)?;
        Ok(Self {
            precision,
            signal_length,
            signal_count,
            training_config,
            has_initial_atoms,
            keep_upload,
            is_prior_requested: false,
        })
    }

    /// The floating-point type of the atoms and signals.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The number of values per signal and per atom.
    pub fn signal_length(&self) -> usize {
        self.signal_length
    }

    /// The number of training signals.
    pub fn signal_count(&self) -> u64 {
        self.signal_count
    }

    /// The training parameters.
    pub fn training_config(&self) -> TrainingConfig {
        self.training_config
    }

    /// Whether the upload starts with the initial atoms.
    pub fn has_initial_atoms(&self) -> bool {
        self.has_initial_atoms
    }

    /// Returns a copy of the spec with the given `is_prior_requested` flag.
    pub fn with_prior(self, is_prior_requested: bool) -> Self {
        Self { is_prior_requested, ..self }
    }

    /// Whether the result includes an [`AtomPrior`](crate::codec::AtomPrior).
    pub fn is_prior_requested(&self) -> bool {
        self.is_prior_requested
    }

    /// Whether the server retains the upload after the job ends.
    pub fn keep_upload(&self) -> bool {
        self.keep_upload
    }

    /// Returns the size of one signal or atom, in bytes.
    pub fn compute_row_bytes(&self) -> usize {
        self.signal_length * self.precision.get_value_bytes()
    }

    /// Returns the number of initial atoms that precede the signals in the upload.
    pub fn count_initial_atoms(&self) -> u64 {
        if self.has_initial_atoms { self.training_config.atoms as u64 } else { 0 }
    }

    /// Returns the number of rows in the upload, including the initial atoms.
    pub fn count_upload_rows(&self) -> u64 {
        self.count_initial_atoms() + self.signal_count
    }

    /// Returns the total size of the uploaded rows, in bytes.
    pub fn compute_upload_bytes(&self) -> u64 {
        self.count_upload_rows() * self.compute_row_bytes() as u64
    }
}

impl From<JobSpec> for v1::JobSpec {
    fn from(spec: JobSpec) -> Self {
        Self {
            precision: v1::Precision::from(spec.precision).into(),
            length: spec.signal_length as u32,
            signals: spec.signal_count,
            atoms: spec.training_config.atoms as u32,
            method: v1::Method::from(spec.training_config.method).into(),
            rule: Some(spec.training_config.pursuit_config().into()),
            iterations: spec.training_config.iterations as u32,
            convergence: spec.training_config.convergence.unwrap_or_default(),
            seed: spec.training_config.seed,
            has_start: spec.has_initial_atoms,
            keep_upload: spec.keep_upload,
            wants_prior: spec.is_prior_requested,
        }
    }
}

impl TryFrom<v1::JobSpec> for JobSpec {
    type Error = Error;

    fn try_from(spec: v1::JobSpec) -> Result<Self> {
        let signal_length = spec.length as usize;
        let atom_count = spec.atoms as usize;
        validate_shape(signal_length, atom_count)?;
        let pursuit = decode_pursuit_config(spec.rule)?;
        let config = TrainingConfig::new(Settings {
            method: decode_method(spec.method)?,
            atoms: atom_count,
            selection: pursuit.algorithm(),
            sparsity: pursuit.sparsity().unwrap_or_default(),
            rms: pursuit.rms(),
            alpha: pursuit.alpha(),
            iterations: spec.iterations as usize,
            convergence: decode_optional_field(spec.convergence),
            seed: spec.seed,
        })?;
        let precision = decode_precision(spec.precision)?;
        Self::new(precision, signal_length, spec.signals, config, spec.has_start, spec.keep_upload)
            .map(|job| job.with_prior(spec.wants_prior))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::Method;
    use crate::protocol::{MAX_ATOMS, MAX_SIGNAL_LENGTH};
    use crate::pursuit::PursuitAlgorithm;

    fn make_job_spec() -> JobSpec {
        let settings = Settings {
            method: Method::Online,
            selection: PursuitAlgorithm::Ormp,
            rms: Some(0.5),
            convergence: Some(0.01),
            seed: 7,
            ..Settings::default()
        };
        let config = TrainingConfig::new(settings).unwrap();
        JobSpec::new(Precision::F64, 64, 1000, config, true, false).unwrap()
    }

    #[test]
    fn specs_round_trip_through_protobuf() {
        assert_eq!(JobSpec::try_from(v1::JobSpec::from(make_job_spec())), Ok(make_job_spec()));
        let config = PursuitConfig::from_rms(PursuitAlgorithm::Omp, 3.0).unwrap();
        let spec = EncodeSpec::new(Precision::F32, MAX_SIGNAL_LENGTH, MAX_ATOMS, config).unwrap();
        assert_eq!(EncodeSpec::try_from(v1::EncodeStart::from(spec)), Ok(spec));
    }

    #[test]
    fn job_spec_rejects_out_of_range_fields() {
        let valid = v1::JobSpec::from(make_job_spec());
        let rule = valid.rule.unwrap();
        for invalid in [
            v1::JobSpec { precision: 0, ..valid },
            v1::JobSpec { method: 99, ..valid },
            v1::JobSpec { length: 0, ..valid },
            v1::JobSpec { length: MAX_SIGNAL_LENGTH as u32 + 1, ..valid },
            v1::JobSpec { atoms: MAX_ATOMS as u32 + 1, ..valid },
            v1::JobSpec { signals: u64::MAX, ..valid },
            v1::JobSpec { iterations: u32::MAX, ..valid },
            v1::JobSpec { convergence: f64::NAN, ..valid },
            v1::JobSpec { rule: None, ..valid },
            v1::JobSpec { rule: Some(v1::Rule { sparsity: 0, ..rule }), ..valid },
            v1::JobSpec { rule: Some(v1::Rule { rms: -1.0, ..rule }), ..valid },
            v1::JobSpec { rule: Some(v1::Rule { alpha: 1.0, ..rule }), ..valid },
        ] {
            assert!(JobSpec::try_from(invalid).is_err(), "{invalid:?}");
        }
    }
}
