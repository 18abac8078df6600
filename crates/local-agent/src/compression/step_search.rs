//! Finds the quantization step at which the compressed size or the error is just below a limit.
//! Both approximately follow a power law in the step, so the search uses a bracketed secant method
//! on logarithms.

use crate::Result;

/// The minimum and maximum quantization step, in quanta. A smaller step encodes only rounding
/// error, and a larger step quantizes every coefficient to 0.
pub const STEP_BOUNDS: [f64; 2] = [0.5, 4e9];
const MAX_TRIALS: usize = 24;
/// The largest change of the step's logarithm between trials.
const MAX_LOG_STEP_DELTA: f64 = 2.5;
const MIN_BRACKET_WIDTH: f64 = 2e-4;
/// The number of infeasible trials after which the search assumes a plateau. On a plateau the
/// secant updates are too small, so a minimum step change is enforced.
const PLATEAU_TRIAL_COUNT: usize = 4;
/// The first change of the step's logarithm on a plateau. The change doubles with each trial, so 8
/// trials cover `STEP_BOUNDS`.
const INITIAL_PLATEAU_DELTA: f64 = 0.1;
/// The lower bound on ln(value / limit), which keeps the slope finite if the value is 0.
const MIN_LOG_RATIO: f64 = -8.0;

#[derive(Clone, Copy)]
pub struct StepEstimate {
    pub step: f64,
    /// The exponent of the power law. The sign must be correct; the magnitude may be approximate.
    pub slope: f64,
}

pub struct StepSearchResult<T> {
    pub estimate: StepEstimate,
    /// The measurement at `estimate.step`.
    pub measurement: T,
    /// ln(value / limit) at `estimate.step`, which is positive if no step met the limit.
    pub log_ratio: f64,
}

/// Finds a quantization step whose `log_ratio` is in `-tolerance..=0`, where `measure` returns the
/// ratio value / limit for a step. Returns the closest trial if there is no such step. A positive
/// `log_ratio` is returned only after trying the end of `STEP_BOUNDS` that minimizes the value.
pub fn find_quantization_step<T>(
    initial: StepEstimate,
    tolerance: f64,
    mut measure: impl FnMut(f32) -> Result<(f64, T)>,
) -> Result<StepSearchResult<T>> {
    let [min_log_step, max_log_step] = STEP_BOUNDS.map(f64::ln);
    let mut log_step = initial.step.ln().clamp(min_log_step, max_log_step);
    let mut slope = initial.slope;
    // Each point is (ln step, ln ratio). `feasible` meets the limit; `infeasible` exceeds it.
    let mut feasible = None::<(f64, f64)>;
    let mut infeasible = None::<(f64, f64)>;
    let mut last = None::<(f64, f64)>;
    let mut best = None::<(f64, f64, T)>;
    for trial in 1.. {
        let (ratio, measurement) = measure(log_step.exp() as f32)?;
        let log_ratio = ratio.ln().clamp(MIN_LOG_RATIO, -MIN_LOG_RATIO);
        if let Some((last_step, last_ratio)) = last.replace((log_step, log_ratio)) {
            let secant = (log_ratio - last_ratio) / (log_step - last_step) * initial.slope.signum();
            slope = secant.clamp(0.05, 4.0).copysign(initial.slope);
        }
        let is_feasible = log_ratio <= 0.0;
        *(if is_feasible { &mut feasible } else { &mut infeasible }) = Some((log_step, log_ratio));
        if is_feasible || best.as_ref().is_none_or(|&(_, best_ratio, _)| log_ratio <= best_ratio) {
            best = Some((log_step, log_ratio, measurement));
        }
        let target = -tolerance / 2.0;
        let next = match (feasible, infeasible) {
            (Some((x0, y0)), Some((x1, y1))) => {
                // Periodic bisection bounds the number of trials at a discontinuity.
                let fraction = if trial % 4 == 0 { 0.5 } else { (target - y0) / (y1 - y0) };
                x0 + fraction.clamp(0.02, 0.98) * (x1 - x0)
            }
            _ => {
                let mut delta =
                    ((target - log_ratio) / slope).clamp(-MAX_LOG_STEP_DELTA, MAX_LOG_STEP_DELTA);
                if feasible.is_none() && trial >= PLATEAU_TRIAL_COUNT {
                    let min_delta =
                        INITIAL_PLATEAU_DELTA * ((trial - PLATEAU_TRIAL_COUNT) as f64).exp2();
                    delta = delta.abs().max(min_delta).copysign(delta);
                }
                (log_step + delta).clamp(min_log_step, max_log_step)
            }
        };
        let is_converged =
            feasible.zip(infeasible).is_some_and(|(a, b)| (a.0 - b.0).abs() < MIN_BRACKET_WIDTH);
        let is_accepted = (-tolerance..=0.0).contains(&log_ratio);
        if is_accepted || next == log_step || is_converged || trial == MAX_TRIALS {
            break;
        }
        log_step = next;
    }
    let (log_step, log_ratio, measurement) = best.expect("the first trial always sets `best`");
    let estimate = StepEstimate { step: log_step.exp(), slope };
    Ok(StepSearchResult { estimate, measurement, log_ratio })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_search(
        slope: f64,
        compute_ratio: impl Fn(f64) -> f64,
    ) -> (StepSearchResult<f64>, usize) {
        let mut trial_count = 0;
        let measure = |step: f32| {
            trial_count += 1;
            Ok((compute_ratio(step.into()), compute_ratio(step.into())))
        };
        (
            find_quantization_step(StepEstimate { step: 50.0, slope }, 0.01, measure).unwrap(),
            trial_count,
        )
    }

    #[test]
    fn search_converges_on_power_law_in_three_trials() {
        for exponent in [-1.7, -0.6, 0.8, 2.0] {
            let (result, trial_count) =
                run_search(f64::signum(exponent), |step| (step / 123.0).powf(exponent));
            assert!((0.99..=1.0).contains(&result.measurement) && trial_count <= 3);
        }
    }

    #[test]
    fn search_stays_below_limit_at_discontinuity() {
        let (result, _) = run_search(1.0, |step| if step < 700.0 { 0.0 } else { 3.0 });
        assert!(result.log_ratio <= 0.0 && (650.0..700.0).contains(&result.estimate.step));
    }

    #[test]
    fn search_escapes_plateau_above_limit() {
        let (result, _) = run_search(1.0, |step| (step / 0.6).min(1.0001));
        assert!(result.log_ratio <= 0.0, "stopped at step {}", result.estimate.step);
        let (result, _) = run_search(-1.0, |step| (1e9 / step).min(1.0001));
        assert!(result.log_ratio <= 0.0, "stopped at step {}", result.estimate.step);
    }

    #[test]
    fn search_returns_nearest_bound_for_unreachable_limit() {
        let (result, _) = run_search(-1.0, |step| 1.5 + 1.0 / step);
        assert!(result.log_ratio > 0.0 && result.measurement < 1.500_001);
    }
}
