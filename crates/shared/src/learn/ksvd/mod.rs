//! K-SVD (Aharon, Elad and Bruckstein; Eqs. 5 to 7 of the paper).
//!
//! Each atom d in turn, with its coefficients x, is replaced by the leading singular pair of E. The
//! rows of E are the residuals of the signals that use d, with d's contribution added back. The
//! approximate form (Rubinstein, Zibulevsky and Elad) stops after one power iteration, d ∝ xᵀE. The
//! exact form uses that vector to start a Lanczos iteration on the scatter matrix EᵀE.

pub mod refit;
pub mod residual_block;
pub mod scatter;
pub mod update;
