//! Sums the costs of all matchers for every ordered pair of poses.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use shared::{Cancellation, Result};

use super::matchers::{PANEL_ROWS, SeamMatcher};
use crate::statistics::{MatrixF32, find_argmax};

/// The number of poses per block, chosen so that one block and one panel of successor poses fit in
/// the CPU cache together.
pub const BLOCK_ROWS: usize = 48;
const INFINITE_COST: f32 = 1e30;

/// A seam cost function that is the weighted sum of the costs of `matchers`.
#[derive(Clone, Copy)]
pub struct SeamCostModel<'a> {
    /// The matchers whose costs are summed. The slice must not be empty.
    pub matchers: &'a [SeamMatcher],
    /// The number of consecutive pose indices per patch. Two poses of the same patch have the cost
    /// `INFINITE_COST`.
    pub orientation_count: usize,
    /// Whether all patches are known to have their original sign.
    pub signs_known: bool,
}

impl SeamCostModel<'_> {
    pub(super) fn count_poses(self) -> usize {
        self.matchers[0].forms[0].right_terms.len()
    }

    /// Returns the index of the minimum-cost successor of each pose in `pose_indices`.
    pub fn find_min_cost_successors(
        self,
        pose_indices: &[usize],
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<usize>> {
        let process_block = |(costs, sign_flags): &mut (Vec<f32>, Vec<i8>),
                             pose_indices: &[usize]| {
            cancellation.check_cancelled()?;
            sign_flags.resize(pose_indices.len() * self.count_poses(), 0);
            self.compute_cost_rows(pose_indices, costs, sign_flags);
            let find_argmin = |costs: &[f32]| find_argmax(costs.iter().map(|cost| -cost));
            Ok(costs.chunks_exact(self.count_poses()).map(find_argmin).collect::<Vec<_>>())
        };
        let blocks = pose_indices.par_chunks(BLOCK_ROWS).map_init(Default::default, process_block);
        Ok(blocks.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Computes one row of successor costs per pose in `pose_indices` and writes the rows to
    /// `costs`. Sets an entry of `sign_flags` to 1 if the cost is lower with opposite signs.
    pub(super) fn compute_cost_rows(
        self,
        pose_indices: &[usize],
        costs: &mut Vec<f32>,
        sign_flags: &mut [i8],
    ) {
        let pose_count = self.count_poses();
        costs.resize(sign_flags.len(), 0.0);
        let forms = self.matchers.iter().flat_map(|matcher| &matcher.forms);
        let left_factors: Vec<MatrixF32> =
            forms.map(|form| form.left_factors.view().select_rows(pose_indices.to_vec())).collect();
        let mut accumulator = CostAccumulator::default();
        for start in (0..pose_count).step_by(PANEL_ROWS) {
            let width = PANEL_ROWS.min(pose_count - start);
            dispatch!(Level::new(), _ => {
                accumulator.accumulate_costs(self, pose_indices, &left_factors, start / PANEL_ROWS, width);
                let rows = costs.chunks_exact_mut(pose_count).zip(sign_flags.chunks_exact_mut(pose_count));
                accumulator.store_min_costs(width, rows.map(|(a, b)| (&mut a[start..], &mut b[start..])));
            });
        }
        for (costs, pose_index) in costs.chunks_exact_mut(pose_count).zip(pose_indices) {
            costs[pose_index - pose_index % self.orientation_count..][..self.orientation_count]
                .fill(INFINITE_COST);
        }
    }
}

/// Scratch buffers for the costs of one block of poses against one panel of successors. In `totals`
/// and `minima`, index 0 is for equal signs and index 1 is for opposite signs.
#[derive(Default)]
struct CostAccumulator {
    totals: [Vec<f32>; 2],
    minima: [Vec<f32>; 2],
    products: Vec<f32>,
}

impl CostAccumulator {
    #[inline(always)]
    fn accumulate_costs(
        &mut self,
        model: SeamCostModel,
        pose_indices: &[usize],
        left_factors: &[MatrixF32],
        panel_index: usize,
        width: usize,
    ) {
        let reset_buffer = |values: &mut Vec<f32>, value| {
            values.clear();
            values.resize(pose_indices.len() * width, value);
        };
        reset_buffer(&mut self.totals[0], 0.0);
        reset_buffer(&mut self.totals[1], if model.signs_known { INFINITE_COST } else { 0.0 });
        self.products.resize(pose_indices.len() * width, 0.0);
        let mut left_factors = left_factors.iter();
        for matcher in model.matchers {
            self.minima.iter_mut().for_each(|minimum| reset_buffer(minimum, INFINITE_COST));
            for (form, left) in matcher.forms.iter().zip(&mut left_factors) {
                form.right_panels[panel_index].compute_products(left.view(), &mut self.products);
                let [same, opposite] = self.minima.each_mut().map(|it| it.chunks_exact_mut(width));
                let rows = same.zip(opposite).zip(self.products.chunks_exact(width));
                for (((same, opposite), products), &pose_index) in rows.zip(pose_indices) {
                    let left_term = form.left_terms[pose_index];
                    let right_term = &form.right_terms[panel_index * PANEL_ROWS..];
                    let pairs = same.iter_mut().zip(opposite).zip(products.iter().zip(right_term));
                    for ((same, opposite), (product, right_term)) in pairs {
                        *same = select_minimum(*same, left_term + right_term + product);
                        *opposite = select_minimum(*opposite, left_term + right_term - product);
                    }
                }
            }
            for (sign, total) in self.totals.iter_mut().enumerate() {
                let pairs = total
                    .iter_mut()
                    .zip(&self.minima[sign * usize::from(matcher.is_sign_sensitive)]);
                let SeamMatcher { weight, is_logarithmic, .. } = *matcher;
                for (total, &minimum) in pairs {
                    *total += weight
                        * if is_logarithmic { approximate_log2(minimum.abs()) } else { minimum };
                }
            }
        }
    }

    #[inline(always)]
    fn store_min_costs<'a>(
        &self,
        width: usize,
        rows: impl Iterator<Item = (&'a mut [f32], &'a mut [i8])>,
    ) {
        let [same, opposite] = self.totals.each_ref().map(|total| total.chunks_exact(width));
        for ((costs, flags), (same, opposite)) in rows.zip(same.zip(opposite)) {
            let pairs = costs.iter_mut().zip(flags).zip(same.iter().zip(opposite));
            for ((cost, flag), (&same, &opposite)) in pairs {
                (*cost, *flag) = (select_minimum(same, opposite), (opposite < same).into());
            }
        }
    }
}

/// Returns the minimum of `a` and `b`. Omits the NaN handling of `f32::min`, which prevents
/// auto-vectorization.
#[inline(always)]
pub fn select_minimum(a: f32, b: f32) -> f32 {
    if b < a { b } else { a }
}

/// Approximates log₂(`x`) with an absolute error of at most 0.008. Unlike `f32::log2`, this
/// function auto-vectorizes in the inner loops over all pose pairs.
#[inline(always)]
pub fn approximate_log2(x: f32) -> f32 {
    let bits = x.to_bits() as i32;
    let fraction = (bits & 0x7f_ffff) as f32 / 8_388_608.0;
    ((bits >> 23) - 127) as f32 + fraction * (1.3466 - 0.3466 * fraction)
}
