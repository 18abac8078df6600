//! The attacks that an honest-but-curious server can run on rotated and shuffled signals.
//!
//! `local-agent audit` runs the attacks on the user's own files and scores the results. This crate
//! cannot import the key or the ground truth: both are in `local-agent`, which depends on this
//! crate. An attack receives only its arguments, so all side information is explicit at the call
//! site.
//!
//! | Module | The server has | It recovers |
//! |---|---|---|
//! | [`keyless`] | ciphertext | brightness, signs and nearest neighbors |
//! | [`lattice`] | ciphertext of integer samples | the rotation |
//! | [`rotation`] | ciphertext, and similar data or known plaintext | an estimate of the rotation |
//! | [`jigsaw`] | ciphertext and the rotation | the positions of the patches |

pub mod jigsaw;
pub mod keyless;
pub mod lattice;
pub mod rotation;
pub mod statistics;

mod geometry;
mod mixture;

pub use geometry::{PatchShape, SeamDirection};
