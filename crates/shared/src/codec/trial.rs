//! The parameters and result of one compression trial. Rate control runs several per input.

use crate::error::check_range;
use crate::{Error, Result};

/// The parameters of one compression trial. A trial's result does not depend on earlier trials.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrialConfig {
    /// The number of leading signals to encode. If the signals are shuffled, the leading signals
    /// are a random sample.
    pub signal_count: usize,
    /// The quantizer step, in the signals' units.
    pub step: f32,
    /// The quantizer step that determines the pursuit's stopping threshold. Consecutive trials with
    /// an equal `pursuit_step` reuse the unquantized codes.
    pub pursuit_step: f32,
}

impl TrialConfig {
    pub(super) fn validate_ranges(&self, max_signal_count: usize) -> Result<()> {
        check_range("trial signal count", self.signal_count, 1, max_signal_count)?;
        for (name, step) in [("step", self.step), ("pursuit_step", self.pursuit_step)] {
            if !(1e-3..1e12).contains(&step) {
                return Err(Error::from_parameter(name, step, "at least 0.001 and less than 1e12"));
            }
        }
        Ok(())
    }
}

/// The result of one trial.
#[derive(Clone, Debug, PartialEq)]
pub struct TrialResult {
    /// The entropy-coded quantized codes.
    pub stream: Vec<u8>,
    /// The squared error summed over all encoded signals.
    pub squared_error: f64,
}
