//! The entropy coder's adaptive model: symbol frequencies in the codes processed so far.

use super::cdf_table::{BUCKET_COUNT, CdfTable, PROBABILITY_BITS, compute_bucket};
use super::prior::{AtomPrior, CLASS_COUNT, MAGNITUDE_BIN_COUNT};
use crate::pursuit::Code;

/// The number of contexts by support size: 1, 2 to 3, 4 to 7, 8 to 15, and 16 or more.
pub const SPARSITY_BIN_COUNT: usize = 5;
/// The base-2 logarithm of the weight that one observed symbol adds.
const OBSERVATION_SHIFT: usize = 10;

/// Returns the context index for `support_size`, which must be at least 1.
#[inline(always)]
pub fn compute_sparsity_bin(support_size: usize) -> usize {
    (support_size.ilog2() as usize).min(SPARSITY_BIN_COUNT - 1)
}

#[derive(Clone)]
pub struct SymbolStatistics {
    support_sizes: [u64; BUCKET_COUNT],
    classes: [[u64; CLASS_COUNT]; SPARSITY_BIN_COUNT],
    /// The weight of each bucket of |level| − 1, indexed by sparsity bin and magnitude bin.
    levels: [[[u64; BUCKET_COUNT]; MAGNITUDE_BIN_COUNT]; SPARSITY_BIN_COUNT],
}

pub struct EntropyTables {
    pub support_sizes: CdfTable,
    pub classes: [CdfTable; SPARSITY_BIN_COUNT],
    pub levels: [[CdfTable; MAGNITUDE_BIN_COUNT]; SPARSITY_BIN_COUNT],
}

impl SymbolStatistics {
    pub fn new() -> Self {
        let power_law = |exponent| {
            std::array::from_fn(|index| {
                1 + (2 << OBSERVATION_SHIFT) / (index as u64 + 1).pow(exponent)
            })
        };
        let classes = [[4 << OBSERVATION_SHIFT; CLASS_COUNT]; SPARSITY_BIN_COUNT];
        let levels = [[power_law(2); MAGNITUDE_BIN_COUNT]; SPARSITY_BIN_COUNT];
        Self { support_sizes: power_law(1), classes, levels }
    }

    pub fn build_tables(&self) -> EntropyTables {
        EntropyTables {
            support_sizes: CdfTable::new(&self.support_sizes),
            classes: self.classes.each_ref().map(|weights| CdfTable::new(weights)),
            levels: self.levels.each_ref().map(|bin| bin.each_ref().map(|row| CdfTable::new(row))),
        }
    }

    /// Counts the symbols of `code`. Returns its class posterior, or `None` if `code` is empty.
    #[inline(always)]
    pub fn observe_code(
        &mut self,
        code: Code<f32>,
        prior: &AtomPrior,
        tables: &EntropyTables,
    ) -> Option<CdfTable<[u32; CLASS_COUNT]>> {
        self.support_sizes[compute_bucket(code.support.len()).0] += 1 << OBSERVATION_SHIFT;
        if code.support.is_empty() {
            return None;
        }
        let sparsity_bin = compute_sparsity_bin(code.support.len());
        for (atom, level) in code.iter_entries() {
            let (bucket, _) = compute_bucket(level.abs() as usize - 1);
            self.levels[sparsity_bin][prior.get_magnitude_bin(atom)][bucket] +=
                1 << OBSERVATION_SHIFT;
        }
        let posterior = prior.compute_posterior(code.support, &tables.classes[sparsity_bin]);
        for (class, weight) in self.classes[sparsity_bin].iter_mut().enumerate() {
            let probability = posterior.get_probability(class);
            *weight += u64::from(probability >> (PROBABILITY_BITS - OBSERVATION_SHIFT));
        }
        Some(posterior)
    }
}
