//! Greedy pursuit. [`GreedySearch`] runs OMP and ORMP with any bounds; [`LockstepEncoder`] is a
//! faster implementation of OMP with a small, fixed sparsity.

mod least_squares;
mod lockstep;
mod screening;
mod search;
mod sweep;

pub use lockstep::LockstepEncoder;
pub use search::{GreedySearch, PursuitSearchStatus, SearchContext};
