//! Run-time selection of the instruction set, and the SIMD vector type of the kernels.

use std::sync::OnceLock;

use fearless_simd::{Level, Simd, SimdBase, SimdFloatElement};

use super::Real;
use crate::{Error, Result};

static SIMD_LEVEL: OnceLock<Level> = OnceLock::new();

/// A native-width SIMD vector of `T`.
pub type SimdVector<T, S> = <T as SimdFloatElement>::Native<S>;

/// Compiles `$body` once per instruction set and runs the selected version. Functions that receive
/// the `$simd` token must be `#[inline(always)]`, or they are compiled for the baseline instead.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::linalg::simd::get_simd_level(), $simd => $body)
    };
}
pub(crate) use vectorized;

#[inline]
pub fn get_simd_level() -> Level {
    *SIMD_LEVEL.get_or_init(Level::new)
}

fn detect_simd_levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        ("sse2", best.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let levels = [("native", Some(best))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// Returns the instruction sets that this CPU supports, widest first. The widest is the default.
pub fn list_simd_levels() -> Vec<&'static str> {
    detect_simd_levels().into_iter().map(|(name, _)| name).collect()
}

/// Selects the instruction set `name` for the process, in tests and benchmarks. `name` must be one
/// of [`list_simd_levels`]. Fails if a solver has already run.
pub fn set_simd_level(name: &str) -> Result<()> {
    let Some((_, level)) =
        detect_simd_levels().into_iter().find(|(level_name, _)| *level_name == name)
    else {
        return Err(Error::UnsupportedSimdLevel {
            name: name.into(),
            supported: list_simd_levels(),
        });
    };
    SIMD_LEVEL.set(level).map_err(|_| Error::SimdLevelAlreadySet)
}

/// Returns the number of values in a [`SimdVector`].
#[inline(always)]
pub fn count_lanes<S: Simd, T: Real>(_: S) -> usize {
    SimdVector::<T, S>::LEN
}

#[inline(always)]
pub fn splat<S: Simd, T: Real>(simd: S, value: T) -> SimdVector<T, S> {
    SimdVector::<T, S>::splat(simd, value)
}

/// Loads a vector from `values`, at an offset of `index` times the lane count.
#[inline(always)]
pub fn load<S: Simd, T: Real>(simd: S, values: &[T], index: usize) -> SimdVector<T, S> {
    let lane_count = SimdVector::<T, S>::LEN;
    SimdVector::<T, S>::from_slice(simd, &values[index * lane_count..][..lane_count])
}

/// Stores `vector` in `values`, at an offset of `index` times the lane count.
#[inline(always)]
pub fn store<S: Simd, T: Real>(vector: SimdVector<T, S>, values: &mut [T], index: usize) {
    let lane_count = SimdVector::<T, S>::LEN;
    vector.store_slice(&mut values[index * lane_count..][..lane_count]);
}
