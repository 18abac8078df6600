//! Instantiates the solvers in this crate for both precisions, so that they are compiled once.
//!
//! The solvers compile to about 2 MB of x86-64 code, since each kernel is built for every
//! instruction set. rustc normally instantiates a generic function in each crate that calls it:
//! both programs, the Python module and every test binary. If the function is `#[inline(never)]`
//! and its own crate has an instance, rustc links to that instance instead. This affects build time
//! only.

use crate::learn::{Trainer, WorkerState};
use crate::linalg::{
    PackedMatrix, Real, compute_dot_product, compute_norm, find_max_magnitude,
    multiply_by_transpose,
};
use crate::pursuit::{
    Dictionary, compute_residual_norms_cancellable, is_lasso_optimal, synthesize,
};
use crate::verify::{CodeVerifier, screen_codes};

fn list_entry_points<T: Real>() -> Vec<*const ()> {
    vec![
        compute_dot_product::<T> as _,
        compute_norm::<T> as _,
        find_max_magnitude::<T> as _,
        multiply_by_transpose::<T> as _,
        PackedMatrix::<T>::new as _,
        PackedMatrix::<T>::compute_products as _,
        PackedMatrix::<T>::compute_products_parallel as _,
        Dictionary::<T>::new as _,
        Dictionary::<T>::encode_cancellable as _,
        is_lasso_optimal::<T> as _,
        synthesize::<T> as _,
        compute_residual_norms_cancellable::<T> as _,
        screen_codes::<T> as _,
        CodeVerifier::<T>::new as _,
        CodeVerifier::<T>::verify_code as _,
        CodeVerifier::<T>::compute_norm_tolerance as _,
        Trainer::<T>::new_cancellable as _,
        Trainer::<T>::run_iteration as _,
        Trainer::<T>::run_iteration_on as _,
        Trainer::<T>::compute_residual_norms as _,
        Trainer::<T>::to_checkpoint as _,
        Trainer::<T>::from_checkpoint as _,
        WorkerState::<T>::new as _,
        WorkerState::<T>::handle_request as _,
    ]
}

/// Returns pointers to the solvers. It is never called: exporting it makes rustc instantiate them.
#[inline(never)]
pub fn instantiate_solvers() -> [Vec<*const ()>; 2] {
    [list_entry_points::<f32>(), list_entry_points::<f64>()]
}
