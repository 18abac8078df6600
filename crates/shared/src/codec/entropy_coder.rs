//! Entropy coding of quantized codes with asymmetric numeral systems (ANS).
//!
//! Each code is stored as its support size, a class, and each atom with its level. The class and
//! the order of the atoms carry no information, so bits-back coding recovers their cost: the
//! encoder *decodes* them from its output so far, and the decoder encodes them again.

use std::ops::Range;

use constriction::UnwrapInfallible;
use constriction::stream::model::{DecoderModel, DefaultUniformModel, EncoderModel};
use constriction::stream::stack::DefaultAnsCoder;
use constriction::stream::{Decode, Encode};
use rayon::prelude::*;

use super::cdf_table::{CdfTable, PROBABILITY_BITS, compute_bucket, compute_bucket_start};
use super::prior::AtomPrior;
use super::quantizer::dequantize_level;
use super::symbol_statistics::{EntropyTables, SymbolStatistics, compute_sparsity_bin};
use crate::linalg::simd::vectorized;
use crate::pursuit::{AtomIndex, Code, Codes};
use crate::{Cancellation, Error, Result};

/// The number of signals per segment. Segments are coded independently and in parallel.
const SEGMENT_SIGNAL_COUNT: usize = 1 << 15;
const WORD_BYTES: usize = size_of::<u32>();
const CORRUPTED_STREAM: Error = Error::Corrupted { name: "code stream" };

/// Encodes `levels`, whose coefficients must be nonzero integers and whose supports must be sorted.
pub fn encode_levels(
    levels: &Codes<f32>,
    prior: &AtomPrior,
    cancellation: &dyn Cancellation,
) -> Result<Vec<u8>> {
    let segments = split_into_segments(levels.len())
        .map(|rows| cancellation.check_cancelled().map(|()| encode_segment(levels, rows, prior)));
    let segments = segments.collect::<Result<Vec<_>>>()?;
    let word_counts =
        segments.iter().take(segments.len().saturating_sub(1)).map(|words| words.len() as u32);
    Ok(word_counts.chain(segments.iter().flatten().copied()).flat_map(u32::to_le_bytes).collect())
}

/// Decodes the output of [`encode_levels`] and dequantizes it with `step`.
pub fn decode_codes(
    bytes: &[u8],
    (signal_count, signal_length): (usize, usize),
    prior: &AtomPrior,
    step: f32,
    cancellation: &dyn Cancellation,
) -> Result<Codes<f32>> {
    let (words, []) = bytes.as_chunks::<WORD_BYTES>() else { return Err(CORRUPTED_STREAM) };
    let header_length = signal_count.div_ceil(SEGMENT_SIGNAL_COUNT).saturating_sub(1);
    let (word_counts, mut words) = words.split_at_checked(header_length).ok_or(CORRUPTED_STREAM)?;
    let segments =
        word_counts.iter().map(|&count| words.split_off(..u32::from_le_bytes(count) as usize));
    let mut segments = segments.collect::<Option<Vec<_>>>().ok_or(CORRUPTED_STREAM)?;
    segments.push(words);
    let max_support_size = signal_length.min(prior.atom_count());
    let decoded = split_into_segments(signal_count).zip(segments).map(|(rows, words)| {
        cancellation.check_cancelled()?;
        let words = words.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let stack = AnsStack(DefaultAnsCoder::from_compressed(words).or(Err(CORRUPTED_STREAM))?);
        decode_segment(stack, rows.len(), max_support_size, prior, step).ok_or(CORRUPTED_STREAM)
    });
    let decoded = decoded.collect::<Result<Vec<_>>>()?;
    let entry_count = decoded.iter().map(|segment| segment.supports().len()).sum();
    let mut codes = Codes::with_capacity(signal_count, entry_count);
    decoded.into_iter().for_each(|segment| codes.append(&segment));
    Ok(codes)
}

fn split_into_segments(signal_count: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    let starts = (0..signal_count).into_par_iter().step_by(SEGMENT_SIGNAL_COUNT).with_max_len(1);
    starts.map(move |start| start..signal_count.min(start + SEGMENT_SIGNAL_COUNT))
}

/// Splits `rows` into intervals of growing length. The tables are rebuilt before each interval.
fn iter_adaptation_intervals(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut end = rows.start;
    std::iter::from_fn(move || {
        let start = end;
        end = rows.end.min(start + 8 + (start - rows.start) / 8);
        (start < end).then_some(start..end)
    })
}

/// Encodes `rows` of `levels` as one segment. ANS is last in, first out, so all tables are built
/// first and the codes are then encoded in reverse order.
fn encode_segment(levels: &Codes<f32>, rows: Range<usize>, prior: &AtomPrior) -> Vec<u32> {
    let mut statistics = SymbolStatistics::new();
    let mut posteriors = Vec::new();
    let observe_interval = |interval: Range<usize>| {
        let tables = statistics.build_tables();
        vectorized!(_ => for row in interval.clone() {
            posteriors.extend(statistics.observe_code(levels.get(row), prior, &tables));
        });
        (interval, tables)
    };
    let intervals: Vec<(_, EntropyTables)> =
        iter_adaptation_intervals(rows).map(observe_interval).collect();
    let mut stack = AnsStack(DefaultAnsCoder::new());
    let mut entries = Vec::new();
    for (interval, tables) in intervals.into_iter().rev() {
        for code in interval.rev().map(|row| levels.get(row)) {
            let support_size = code.support.len();
            if let Some(posterior) = posteriors.pop_if(|_| support_size > 0) {
                let sparsity_bin = compute_sparsity_bin(support_size);
                let class = stack.pop_symbol(&posterior);
                entries.extend(code.iter_entries());
                while !entries.is_empty() {
                    let (atom, level) = entries.remove(stack.pop_uniform_symbol(entries.len()));
                    let table = &tables.levels[sparsity_bin][prior.get_magnitude_bin(atom)];
                    stack.push_uniform_symbol(usize::from(level < 0.0), 2);
                    stack.push_integer(level.abs() as usize - 1, table);
                    stack.push_symbol(atom.into(), prior.get_class_table(class));
                }
                stack.push_symbol(class, &tables.classes[sparsity_bin]);
            }
            stack.push_integer(support_size, &tables.support_sizes);
        }
    }
    stack.0.into_compressed().unwrap_infallible()
}

fn decode_segment(
    mut stack: AnsStack,
    signal_count: usize,
    max_support_size: usize,
    prior: &AtomPrior,
    step: f32,
) -> Option<Codes<f32>> {
    let mut statistics = SymbolStatistics::new();
    let mut codes = Codes::default();
    let mut support = Vec::<AtomIndex>::new();
    let mut levels = Vec::new();
    for interval in iter_adaptation_intervals(0..signal_count) {
        let tables = statistics.build_tables();
        vectorized!(_ => {
            for _ in interval {
                let size = Some(stack.pop_integer(&tables.support_sizes)).filter(|&size| size <= max_support_size)?;
                let class = if size > 0 { stack.pop_symbol(&tables.classes[compute_sparsity_bin(size)]) } else { 0 };
                for _ in 0..size {
                    let atom = stack.pop_symbol(prior.get_class_table(class)) as AtomIndex;
                    let table = &tables.levels[compute_sparsity_bin(size)][prior.get_magnitude_bin(atom)];
                    let level = 1 + stack.pop_integer(table);
                    let rank = support.binary_search(&atom).err()?;
                    support.insert(rank, atom);
                    levels.insert(rank, level as f32 * [1.0, -1.0][stack.pop_uniform_symbol(2)]);
                    stack.push_uniform_symbol(rank, support.len());
                }
                let code = Code { support: &support, coefficients: &levels };
                if let Some(posterior) = statistics.observe_code(code, prior, &tables) {
                    stack.push_symbol(class, &posterior);
                }
                codes.push(support.drain(..).zip(levels.drain(..).map(|level| dequantize_level(level) * step)));
            }
            Some(())
        })?;
    }
    let is_finite = codes.coefficients().iter().all(|coefficient| coefficient.is_finite());
    (stack.0.is_empty() && is_finite).then_some(codes)
}

struct AnsStack(DefaultAnsCoder);

impl AnsStack {
    #[inline(always)]
    fn push_symbol(
        &mut self,
        symbol: usize,
        model: impl EncoderModel<PROBABILITY_BITS, Symbol = usize, Probability = u32>,
    ) {
        self.0.encode_symbol(symbol, model).expect("every symbol has a nonzero probability");
    }

    #[inline(always)]
    fn pop_symbol(
        &mut self,
        model: impl DecoderModel<PROBABILITY_BITS, Symbol = usize, Probability = u32>,
    ) -> usize {
        self.0.decode_symbol(model).unwrap_infallible()
    }

    /// Encodes `value` with the uniform distribution on `0..bound`.
    #[inline(always)]
    fn push_uniform_symbol(&mut self, value: usize, bound: usize) {
        if bound > 1 {
            self.push_symbol(value, DefaultUniformModel::new(bound));
        }
    }

    #[inline(always)]
    fn pop_uniform_symbol(&mut self, bound: usize) -> usize {
        if bound > 1 { self.pop_symbol(DefaultUniformModel::new(bound)) } else { 0 }
    }

    #[inline(always)]
    fn push_integer(&mut self, value: usize, bucket_table: &CdfTable) {
        let (symbol, extra_bits) = compute_bucket(value);
        self.push_uniform_symbol(value % (1 << extra_bits), 1 << extra_bits);
        self.push_symbol(symbol, bucket_table);
    }

    #[inline(always)]
    fn pop_integer(&mut self, bucket_table: &CdfTable) -> usize {
        let (start, extra_bits) = compute_bucket_start(self.pop_symbol(bucket_table));
        start + self.pop_uniform_symbol(1 << extra_bits)
    }
}
