//! Sparse coding (OMP, ORMP, Lasso) and dictionary learning (K-SVD, MOD, online), in f32 or f64.
//!
//! ```
//! use shared::{Dictionary, Matrix, PursuitConfig, Settings, synthesize, train_dictionary};
//!
//! // 500 signals of 16 samples, one per row.
//! let signals = Matrix::from_fn(500, 16, |row, column| (0.01 * (row * column) as f32).sin());
//!
//! let settings = Settings { atoms: 32, sparsity: 3, iterations: 10, ..Settings::default() };
//! let trainer = train_dictionary(settings.try_into()?, &signals, None)?;
//!
//! let dictionary = Dictionary::new(trainer.atoms())?;
//! let codes = dictionary.encode(signals.view(), &PursuitConfig::omp(3)?)?;
//! let reconstruction = synthesize(dictionary.atoms(), &codes);
//! assert!(codes.iter().all(|code| code.support.len() <= 3));
//! assert_eq!(reconstruction.row_count(), 500);
//! # Ok::<(), shared::Error>(())
//! ```
//!
//! The solvers select SIMD instructions at run time and use the current Rayon thread pool. Their
//! results do not depend on the thread count. They depend only on inner products, so rotated
//! signals have the same codes as the originals (Nakachi, Bandoh and Kiya, section III).
//!
//! # Cargo features
//!
//! No feature is enabled by default.
//!
//! - `nalgebra`: `From` and `TryFrom` conversions of [`Matrix`] and [`MatrixRef`], and
//!   `linalg::decomposition` (whitening and PCA).
//! - `ndarray`: the same conversions for `Array2` and `ArrayView2`.
//! - `grpc`: the `protocol` module, with Sparseveil's protobuf messages and gRPC stubs.

pub mod codec;
pub mod learn;
pub mod linalg;
#[cfg(feature = "grpc")]
pub mod protocol;
pub mod pursuit;
pub mod verify;

mod cancellation;
mod error;
mod instances;

pub use cancellation::{Cancellation, NEVER_CANCELLED, run_to_completion};
pub use error::{Error, Result};
#[doc(hidden)]
pub use instances::instantiate_solvers;
pub use learn::{Method, Settings, Trainer, TrainingConfig, train_dictionary};
pub use linalg::{Matrix, MatrixRef, Precision, Real};
pub use pursuit::{
    Code, Codes, Dictionary, PursuitAlgorithm, PursuitConfig, compute_residual_norms, synthesize,
};
