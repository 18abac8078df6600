//! The entropy coders' probability tables. They hold integers, so decoding is platform-independent.

use std::borrow::Borrow;
use std::num::NonZeroU32;

use constriction::stream::model::{DecoderModel, EncoderModel, EntropyModel};

pub const PROBABILITY_BITS: usize = 24;
const TOTAL_PROBABILITY: u32 = 1 << PROBABILITY_BITS;

/// A cumulative distribution: entry i is the probability of the symbols `0..=i`, in units of 2⁻²⁴.
#[derive(Clone)]
pub struct CdfTable<E = Vec<u32>>(E);

impl CdfTable {
    pub fn new(weights: &[u64]) -> Self {
        Self::with_storage(vec![0; weights.len()], weights)
    }
}

impl<E: AsRef<[u32]> + AsMut<[u32]>> CdfTable<E> {
    /// Fills `cumulative` in proportion to `weights`, whose sum must be between 1 and 2⁴⁸. Every
    /// symbol gets a nonzero probability.
    #[inline(always)]
    pub fn with_storage(mut cumulative: E, weights: &[u64]) -> Self {
        const FRACTION_BITS: u32 = 39;
        let distributable = u64::from(TOTAL_PROBABILITY) - weights.len() as u64;
        let scale = (distributable << FRACTION_BITS) / weights.iter().sum::<u64>();
        let mut sum = 0;
        for ((end, weight), symbol_count) in cumulative.as_mut().iter_mut().zip(weights).zip(1..) {
            sum += weight;
            *end = ((sum * scale) >> FRACTION_BITS) as u32 + symbol_count;
        }
        cumulative.as_mut()[weights.len() - 1] = TOTAL_PROBABILITY;
        Self(cumulative)
    }

    /// Returns the probability of `symbol`, in units of 2⁻²⁴.
    #[inline(always)]
    pub fn get_probability(&self, symbol: usize) -> u32 {
        self.0.as_ref()[symbol] - self.get_left_cumulative(symbol)
    }

    pub fn compute_bit_cost(&self, symbol: usize) -> f64 {
        PROBABILITY_BITS as f64 - f64::from(self.get_probability(symbol)).log2()
    }

    #[inline(always)]
    fn get_left_cumulative(&self, symbol: usize) -> u32 {
        symbol.checked_sub(1).map_or(0, |previous| self.0.as_ref()[previous])
    }

    #[inline(always)]
    fn get_interval(&self, symbol: usize) -> (u32, NonZeroU32) {
        let start = self.get_left_cumulative(symbol);
        (start, NonZeroU32::new(self.get_probability(symbol)).unwrap_or(NonZeroU32::MIN))
    }
}

impl<E> EntropyModel<PROBABILITY_BITS> for CdfTable<E> {
    type Symbol = usize;
    type Probability = u32;
}

impl<E: AsRef<[u32]> + AsMut<[u32]>> EncoderModel<PROBABILITY_BITS> for CdfTable<E> {
    #[inline(always)]
    fn left_cumulative_and_probability(
        &self,
        symbol: impl Borrow<usize>,
    ) -> Option<(u32, NonZeroU32)> {
        Some(self.get_interval(*symbol.borrow()))
    }
}

impl<E: AsRef<[u32]> + AsMut<[u32]>> DecoderModel<PROBABILITY_BITS> for CdfTable<E> {
    #[inline(always)]
    fn quantile_function(&self, quantile: u32) -> (usize, u32, NonZeroU32) {
        let symbol = self.0.as_ref().partition_point(|&end| end <= quantile);
        let (start, probability) = self.get_interval(symbol);
        (symbol, start, probability)
    }
}

/// The number of buckets for integers below 2²⁴: one per value up to 7, then four per power of two.
pub const BUCKET_COUNT: usize = 92;

/// Returns the bucket of `value`, and the number of low bits that are coded separately.
#[inline(always)]
pub fn compute_bucket(value: usize) -> (usize, usize) {
    let extra_bits = (value | 4).ilog2() as usize - 2;
    (4 * extra_bits + (value >> extra_bits), extra_bits)
}

/// Returns the smallest value in `bucket`, and the number of low bits that are coded separately.
#[inline(always)]
pub fn compute_bucket_start(bucket: usize) -> (usize, usize) {
    let extra_bits = (bucket / 4).saturating_sub(1);
    ((bucket - 4 * extra_bits) << extra_bits, extra_bits)
}
