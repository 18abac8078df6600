//! Denoising by sparse coding over a dictionary learned from the noisy image (Elad and Aharon,
//! 2006). It runs locally, because a server could reassemble the image from overlapping windows.

mod clipping;
mod color;
mod filter;
mod image;
mod noise;
mod windows;

pub use image::{DenoiseOptions, DenoiseReport, denoise, denoise_file, denoise_image};
