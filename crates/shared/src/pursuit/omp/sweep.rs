//! The sweeps over all atoms, which dominate the running time of greedy pursuit.
//!
//! For one signal, the sweeps maintain α, each atom's correlation with the residual, and the rows
//! u₁, u₂, …: each atom's correlation with the orthogonalized atoms of the support. Selecting atom
//! k takes one sweep:
//!
//! ```text
//! uₜ = Gₖ − Σⱼ (uⱼ[k]/dⱼ)·uⱼ    α −= (α[k]/dₜ)·uₜ    n −= uₜ²/dₜ
//! ```
//!
//! where n holds each atom's squared distance from the span of the support, and dₜ is n\[k\] before
//! the sweep. OMP ranks by |α| and does not need n; ORMP (`RECURSIVE`) ranks by α²/n.

use std::hint::select_unpredictable;

use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdMask};

use crate::linalg::Real;
use crate::linalg::simd::{SimdVector, count_lanes, load, splat, store, vectorized};
use crate::pursuit::get_dependence_threshold;
use crate::pursuit::precomputed::VECTORS_PER_TILE;
use crate::pursuit::tolerance::compute_tie_threshold;

/// The memory layout of a tile of atoms: the correlations α, the squared distances n, the score
/// maxima, then the rows u₁, u₂, …. A sweep therefore reads memory sequentially, for any atom
/// count.
#[derive(Clone, Copy)]
struct TileLayout {
    lane_count: usize,
    /// The number of atoms in a tile.
    width: usize,
    /// The number of score vectors that share one vector of maxima. Together they cover at most 64
    /// atoms.
    vectors_per_maximum: usize,
    maxima_offset: usize,
    basis_offset: usize,
}

impl TileLayout {
    #[inline(always)]
    fn new<S: Simd, T: Real>(simd: S) -> Self {
        let lane_count = count_lanes::<S, T>(simd);
        let width = VECTORS_PER_TILE * lane_count;
        let vectors_per_maximum = VECTORS_PER_TILE.min(64 / lane_count);
        Self {
            lane_count,
            width,
            vectors_per_maximum,
            maxima_offset: 2 * width,
            basis_offset: 2 * width + 2 * lane_count,
        }
    }
}

/// The terms of the sweep for a newly selected atom k.
pub struct SweepUpdate<'a, T> {
    /// The selected atom's row of the Gram matrix.
    pub gram_row: &'a [T],
    /// The weight −uⱼ\[k\]/dⱼ of each previously selected atom j.
    pub weights: &'a [T],
    /// The negated reciprocal −1/dₜ of the selected atom's squared distance.
    pub inverse_pivot: T,
    /// The projection coefficient α\[k\]/dₜ of the residual on the orthogonalized atom.
    pub projection: T,
}

/// The per-atom state of one signal: the correlations α, the squared distances n, and the
/// correlations uⱼ with the orthogonalized support atoms.
pub struct CorrelationSweep<'a, T> {
    buffer: &'a mut [T],
    tile_count: usize,
    /// The number of values per tile.
    stride: usize,
    /// The maximum difference between two scores that tie.
    pub tie_tolerance: T,
    /// The maximum correlation magnitude |α| that is treated as zero.
    pub zero_threshold: T,
    best_score: T,
}

impl<'a, T: Real> CorrelationSweep<'a, T> {
    /// Returns `(tile_count, stride)`. A tile has `max_support_size - 1` rows uⱼ, because no sweep
    /// follows the last selected atom.
    pub fn compute_shape(atom_count: usize, max_support_size: usize) -> (usize, usize) {
        let TileLayout { width, basis_offset, .. } =
            vectorized!(simd => TileLayout::new::<_, T>(simd));
        (atom_count.div_ceil(width), basis_offset + (max_support_size - 1) * width)
    }

    pub fn new(buffer: &'a mut [T], (tile_count, stride): (usize, usize)) -> Self {
        Self {
            buffer,
            tile_count,
            stride,
            tie_tolerance: T::ZERO,
            zero_threshold: T::ZERO,
            best_score: T::ZERO,
        }
    }

    /// Returns the correlation α of `atom` with the residual, and an iterator over its correlations
    /// uⱼ with the first `support_size` orthogonalized support atoms.
    #[inline(always)]
    pub fn read_column<S: Simd>(
        &self,
        simd: S,
        atom: usize,
        support_size: usize,
    ) -> (T, impl Iterator<Item = T>) {
        let TileLayout { width, basis_offset, .. } = TileLayout::new::<S, T>(simd);
        let (header, rows) = self.buffer[atom / width * self.stride..].split_at(basis_offset);
        let rows = rows[..support_size * width].chunks_exact(width);
        (header[atom % width], rows.map(move |row| row[atom % width]))
    }

    /// Initializes each atom's score to the magnitude of its entry in `correlations`. With an empty
    /// support, OMP and ORMP rank atoms identically.
    #[inline(always)]
    pub fn initialize_scores<S: Simd, const RECURSIVE: bool>(
        &mut self,
        simd: S,
        correlations: &[T],
        squared_norms: &[T],
    ) {
        let layout @ TileLayout { width, basis_offset, .. } = TileLayout::new::<S, T>(simd);
        let mut best = splat(simd, T::ZERO);
        for (tile, chunk) in correlations[..self.tile_count * width].chunks_exact(width).enumerate()
        {
            let header = &mut self.buffer[tile * self.stride..][..basis_offset];
            let mut scores = [best; VECTORS_PER_TILE];
            for (index, score) in scores.iter_mut().enumerate() {
                let correlation = load(simd, chunk, index);
                store::<S, T>(correlation, header, index);
                *score = correlation.abs();
            }
            if RECURSIVE {
                header[width..2 * width].copy_from_slice(&squared_norms[tile * width..][..width]);
            }
            best = best.max(store_maxima::<S, T>(layout, scores, header));
        }
        self.best_score = best.reduce_max();
    }

    /// Projects the selected atom out of the residual and recomputes all scores.
    #[inline(always)]
    pub fn update_scores<S: Simd, const RECURSIVE: bool>(
        &mut self,
        simd: S,
        update: SweepUpdate<T>,
    ) {
        let layout @ TileLayout { width, basis_offset, .. } = TileLayout::new::<S, T>(simd);
        let inverse = splat(simd, update.inverse_pivot);
        let projection = splat(simd, -update.projection);
        let zero_threshold = self.zero_threshold;
        let basis_length = update.weights.len() * width;
        let mut best = splat(simd, T::ZERO);
        for (tile, gram) in
            update.gram_row[..self.tile_count * width].chunks_exact(width).enumerate()
        {
            let (header, rows) = self.buffer[tile * self.stride..].split_at_mut(basis_offset);
            let (previous_rows, new_row) = rows.split_at_mut(basis_length);
            let new_row = &mut new_row[..width];
            let mut sums = [best; VECTORS_PER_TILE];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, gram, index);
            }
            for (row, &weight) in previous_rows.chunks_exact(width).zip(update.weights) {
                let weight = splat(simd, weight);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = load(simd, row, index).mul_add(weight, *sum);
                }
            }
            // Consecutive stores to one cache line are faster than stores that alternate between
            // lines.
            for (index, sum) in sums.iter().enumerate() {
                store::<S, T>(*sum, new_row, index);
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                let product = *sum;
                let correlation = product.mul_add(projection, load(simd, header, index));
                store::<S, T>(correlation, header, index);
                *sum = if RECURSIVE {
                    let distance = (product * inverse)
                        .mul_add(product, load(simd, header, VECTORS_PER_TILE + index));
                    store::<S, T>(distance, header, VECTORS_PER_TILE + index);
                    compute_gain(simd, correlation, distance, zero_threshold)
                } else {
                    correlation.abs()
                };
            }
            best = best.max(store_maxima::<S, T>(layout, sums, header));
        }
        self.best_score = if RECURSIVE { best.reduce_max().sqrt() } else { best.reduce_max() };
    }

    /// Returns whether the best score exceeds `zero_threshold` and has not overflowed.
    #[inline(always)]
    pub fn has_candidate(&self) -> bool {
        self.best_score > self.zero_threshold && self.best_score < T::from_f64(1e18)
    }

    /// Returns the lowest atom index that ties with `best_score`. [`Self::has_candidate`] must be
    /// true. The index is unpredictable, so the search is branchless.
    #[inline(always)]
    pub fn find_best_atom<S: Simd, const SQUARED: bool>(&self, simd: S) -> usize {
        let TileLayout { lane_count, width, vectors_per_maximum, maxima_offset, basis_offset } =
            TileLayout::new::<S, T>(simd);
        let threshold = compute_tie_threshold(self.best_score, self.tie_tolerance);
        let threshold = splat(simd, if SQUARED { threshold * threshold } else { threshold });
        let mut first = 0;
        for tile in (0..self.tile_count).rev() {
            let maxima = &self.buffer[tile * self.stride..][maxima_offset..basis_offset];
            for part in (0..VECTORS_PER_TILE / vectors_per_maximum).rev() {
                let tied = load(simd, maxima, part).simd_ge(threshold).any_true();
                first = select_unpredictable(
                    tied,
                    tile * width + part * vectors_per_maximum * lane_count,
                    first,
                );
            }
        }
        let start = first / width * self.stride + first % width;
        let header = &self.buffer[start..][..width + vectors_per_maximum * lane_count];
        let mut tied = 0;
        for index in 0..vectors_per_maximum {
            let correlation = load(simd, header, index);
            let score = if SQUARED {
                let distance = load(simd, header, VECTORS_PER_TILE + index);
                compute_gain(simd, correlation, distance, self.zero_threshold)
            } else {
                correlation.abs()
            };
            tied |= score.simd_ge(threshold).to_bitmask() << (index * lane_count);
        }
        first + tied.trailing_zeros() as usize
    }
}

/// Returns `correlation`²/`distance`, the reduction of ‖r‖² from selecting an atom, or zero in the
/// lanes where either value is only rounding error.
#[inline(always)]
fn compute_gain<S: Simd, T: Real>(
    simd: S,
    correlation: SimdVector<T, S>,
    distance: SimdVector<T, S>,
    zero_threshold: T,
) -> SimdVector<T, S> {
    let square = correlation * correlation;
    let is_independent =
        distance.simd_gt(splat(simd, T::from_f64(get_dependence_threshold(T::PRECISION))));
    let is_usable = is_independent & square.simd_gt(splat(simd, zero_threshold * zero_threshold));
    is_usable.select(square / distance, splat(simd, T::ZERO))
}

/// Stores the score maxima of a tile in `header`, and returns the maximum score in each lane.
#[inline(always)]
fn store_maxima<S: Simd, T: Real>(
    layout: TileLayout,
    [a, b, c, d, e, f, g, h]: [SimdVector<T, S>; VECTORS_PER_TILE],
    header: &mut [T],
) -> SimdVector<T, S> {
    let low = a.max(b).max(c.max(d));
    let high = e.max(f).max(g.max(h));
    let maximum = low.max(high);
    let maxima = &mut header[layout.maxima_offset..];
    if layout.vectors_per_maximum == VECTORS_PER_TILE {
        store::<S, T>(maximum, maxima, 0);
    } else {
        store::<S, T>(low, maxima, 0);
        store::<S, T>(high, maxima, 1);
    }
    maximum
}
