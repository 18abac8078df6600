//! Dense row-major matrices and their kernels. Each signal or atom is one row.

#[cfg(feature = "nalgebra")]
pub mod decomposition;
pub mod metrics;

pub(crate) mod lanes;
pub(crate) mod quantized;
pub(crate) mod simd;

mod aligned;
mod cholesky;
mod dense;
mod gram;
mod lanczos;
mod matrix;
#[cfg(feature = "nalgebra")]
mod nalgebra_interop;
#[cfg(feature = "ndarray")]
mod ndarray_interop;
mod pages;
mod prefetch;
mod product;
mod real;
mod transpose;
mod vector;

#[doc(hidden)]
pub use aligned::AlignedBuffer;
pub(crate) use cholesky::solve_semidefinite_system;
pub use dense::{compute_scatter_matrix, multiply_by_transpose, multiply_matrices};
#[doc(hidden)]
pub use gram::compute_gram_matrix;
pub(crate) use lanczos::compute_leading_eigenvector;
pub(crate) use lanes::compute_unit_scale;
pub use matrix::{Matrix, MatrixRef};
pub(crate) use pages::estimate_resident_bytes;
pub(crate) use prefetch::RowPrefetcher;
#[doc(hidden)]
pub use prefetch::prefetch_into_l1;
pub use product::PackedMatrix;
pub(crate) use product::{BLOCK_ROWS, MIN_PARALLEL_FLOPS};
pub use real::{Precision, Real};
pub use simd::{list_simd_levels, set_simd_level};
pub(crate) use vector::normalize_vector;
pub use vector::{compute_dot_product, compute_norm, find_max_magnitude};
