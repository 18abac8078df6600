//! Restoration of degraded images.

pub mod denoise;
