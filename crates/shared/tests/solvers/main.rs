//! Tests of the solvers' public API against reference implementations and known results.

mod cancellation;
mod data;
mod instruction_sets;
mod invariance;
mod lasso;
mod learning;
mod learning_cases;
mod linalg;
#[cfg(feature = "nalgebra")]
mod nalgebra_interop;
#[cfg(feature = "ndarray")]
mod ndarray_interop;
mod pursuit;
mod pursuit_cases;
mod reference;

/// Runs the generic function `$test` with f32 and with f64.
macro_rules! run_in_both_precisions {
    ($test:ident) => {{
        $test::<f32>();
        $test::<f64>();
    }};
}
use run_in_both_precisions;
