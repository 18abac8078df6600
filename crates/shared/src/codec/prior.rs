//! A mixture model of atom co-occurrence. The model is fitted only to codes, so it reveals nothing
//! beyond the codes that the server computed.

use super::cdf_table::{CdfTable, PROBABILITY_BITS};
use crate::learn::SignalSource;
use crate::linalg::simd::vectorized;
use crate::linalg::{MatrixRef, Real, compute_dot_product};
use crate::pursuit::{AtomIndex, Codes, Dictionary, PursuitConfig};
use crate::{Cancellation, Error, Result};

pub const CLASS_COUNT: usize = 32;
/// The number of bins into which atoms are divided by their typical coefficient magnitude.
pub const MAGNITUDE_BIN_COUNT: usize = 4;
/// The size of one atom's record, in bytes. A record holds the atom's cost in each class, in
/// eighths of a bit, followed by its magnitude bin.
const RECORD_BYTES: usize = CLASS_COUNT + 1;

const MAX_TRAINING_SIGNALS: usize = 1 << 18;
const MAX_BLOCK_BYTES: usize = 1 << 20;
/// The maximum number of atoms per code used for fitting. A longer product of likelihoods could
/// underflow, and would not change the signal's class.
const MAX_ATOMS_PER_SIGNAL: usize = 24;
const EM_ITERATION_COUNT: usize = 12;
/// The weight of the marginal atom distribution in each class's distribution.
const SMOOTHING_WEIGHT: f64 = 0.1;

/// A fixed-point table of fractional powers of two: entry i is 2¹⁶ · 2^(−i/8).
const EXP2_FRACTION_TABLE: [u64; 8] = [65536, 60097, 55109, 50535, 46341, 42495, 38968, 35734];

/// A mixture model of the atoms that occur together in a code. Each signal belongs to a latent
/// class, such as edges of one orientation, and each class has its own distribution over atoms.
pub struct AtomPrior {
    records: Vec<[u8; RECORD_BYTES]>,
    /// Each class's distribution over atoms.
    class_tables: Vec<CdfTable>,
}

impl AtomPrior {
    /// Parses the output of [`Self::fit_to_signals`]. Empty `bytes` give the uniform prior.
    pub fn new(bytes: &[u8], atom_count: usize) -> Result<Self> {
        let (records, rest) = bytes.as_chunks::<RECORD_BYTES>();
        let mut uniform = [(atom_count as u128).pow(8).ilog2() as u8; RECORD_BYTES];
        uniform[CLASS_COUNT] = 0;
        let records = if bytes.is_empty() { vec![uniform; atom_count] } else { records.to_vec() };
        let has_valid_bin =
            |record: &[u8; RECORD_BYTES]| usize::from(record[CLASS_COUNT]) < MAGNITUDE_BIN_COUNT;
        if !rest.is_empty() || records.len() != atom_count || !records.iter().all(has_valid_bin) {
            return Err(Error::Corrupted { name: "atom prior" });
        }
        let build_table = |class: usize| {
            let weights =
                records.iter().map(|record| convert_cost_to_weight(record[class].into(), 16));
            CdfTable::new(&weights.collect::<Vec<_>>())
        };
        Ok(Self { class_tables: (0..CLASS_COUNT).map(build_table).collect(), records })
    }

    /// Fits a prior to the codes of the first 2¹⁸ `signals`, encoded with `atoms` and `config`, and
    /// returns the serialized prior.
    pub fn fit_to_signals<T: Real>(
        atoms: MatrixRef<T>,
        config: &PursuitConfig,
        signals: &dyn SignalSource<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<u8>> {
        let dictionary = Dictionary::new(atoms)?;
        let mut codes = Codes::default();
        let signal_count = signals.signal_count().min(MAX_TRAINING_SIGNALS);
        let block_rows = (MAX_BLOCK_BYTES / size_of::<T>() / atoms.column_count()).clamp(1, 4096);
        let log_magnitude = |x: T| x.to_f64().abs().max(1e-300).ln() as f32;
        for start in (0..signal_count).step_by(block_rows) {
            signals.visit_rows(start..signal_count.min(start + block_rows), &mut |rows| {
                for code in dictionary.encode_cancellable(rows, config, cancellation)?.iter() {
                    let entries = code.iter_entries().take(MAX_ATOMS_PER_SIGNAL);
                    codes.push(entries.map(|(atom, x)| (atom, log_magnitude(x))));
                }
                Ok(())
            })?;
        }
        Self::fit_mixture(atoms.cast().view(), &codes, cancellation)
    }

    /// Returns an upper bound on the memory of [`Self::fit_to_signals`] in bytes, excluding the
    /// dictionary.
    pub fn estimate_memory(atom_count: usize, signal_count: usize) -> u64 {
        (signal_count.min(MAX_TRAINING_SIGNALS) * 2 * (8 + 6 * MAX_ATOMS_PER_SIGNAL)
            + atom_count * 32 * CLASS_COUNT) as u64
    }

    /// Fits the mixture model by expectation-maximization and returns the serialized prior. `codes`
    /// holds the logarithms of the coefficients' magnitudes.
    fn fit_mixture(
        atoms: MatrixRef<f32>,
        codes: &Codes<f32>,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<u8>> {
        let mut usage_counts = vec![1.0; atoms.row_count()];
        codes.supports().iter().for_each(|&atom| usage_counts[usize::from(atom)] += 1.0);
        // Each class is initialized with the atoms that correlate with one seed atom.
        let initialize_counts = |(atom, usage_count): (&[f32], &f64)| {
            std::array::from_fn(|class| {
                let cosine =
                    compute_dot_product(atom, atoms.row(class * atoms.row_count() / CLASS_COUNT));
                usage_count * f64::from(cosine * cosine).min(0.25)
            })
        };
        let initial_counts = atoms.iter_rows().zip(&usage_counts).map(initialize_counts).collect();
        let mut likelihoods = estimate_likelihoods(initial_counts, &usage_counts);
        for _ in 0..EM_ITERATION_COUNT {
            cancellation.check_cancelled()?;
            likelihoods =
                estimate_likelihoods(compute_expected_counts(&likelihoods, codes), &usage_counts);
        }
        let bins = assign_magnitude_bins(codes, &usage_counts);
        let to_cost = |likelihood: f64| (-8.0 * likelihood.log2()).round() as u8;
        let costs = likelihoods.iter().map(|row| row.map(to_cost));
        let records = costs.zip(bins).flat_map(|(costs, bin)| costs.into_iter().chain([bin]));
        Ok(records.collect())
    }

    /// The number of atoms that the prior covers.
    pub fn atom_count(&self) -> usize {
        self.records.len()
    }

    pub(super) fn get_class_table(&self, class: usize) -> &CdfTable {
        &self.class_tables[class]
    }

    #[inline(always)]
    pub(super) fn get_magnitude_bin(&self, atom: AtomIndex) -> usize {
        self.records[usize::from(atom)][CLASS_COUNT].into()
    }

    /// Returns the posterior class distribution given `support` and the prior
    /// `class_probabilities`.
    #[inline(always)]
    pub(super) fn compute_posterior(
        &self,
        support: &[AtomIndex],
        class_probabilities: &CdfTable,
    ) -> CdfTable<[u32; CLASS_COUNT]> {
        let mut costs = [0_u32; CLASS_COUNT];
        for &atom in support {
            let record = &self.records[usize::from(atom)];
            costs.iter_mut().zip(record).for_each(|(sum, &cost)| *sum += u32::from(cost));
        }
        let min_cost = costs.into_iter().min().unwrap_or(0);
        let weights: [u64; CLASS_COUNT] = std::array::from_fn(|class| {
            u64::from(class_probabilities.get_probability(class))
                * convert_cost_to_weight(costs[class] - min_cost, 4)
        });
        CdfTable::with_storage([0; CLASS_COUNT], &weights)
    }

    /// Fills `atom_bits` with the estimated cost in bits of each atom in `support`, conditioned on
    /// the other atoms in `support`.
    #[inline(always)]
    pub(super) fn estimate_atom_bits(
        &self,
        support: &[AtomIndex],
        class_probabilities: &CdfTable,
        atom_bits: &mut Vec<f64>,
    ) {
        let posterior = self.compute_posterior(support, class_probabilities);
        let weights: [f32; CLASS_COUNT] =
            std::array::from_fn(|class| posterior.get_probability(class) as f32);
        atom_bits.clear();
        atom_bits.extend(support.iter().map(|&atom| {
            let record = &self.records[usize::from(atom)];
            // Adding `cost` to the exponent bits approximates 2^(cost/8) within 0.1 bit.
            let inverse_probability =
                |cost: u8| f32::from_bits(1_f32.to_bits() + (u32::from(cost) << 20));
            let terms: [f32; CLASS_COUNT] =
                std::array::from_fn(|class| weights[class] * inverse_probability(record[class]));
            f64::from(terms.iter().sum::<f32>().log2()) - PROBABILITY_BITS as f64
        }));
    }
}

/// Returns 2^(16 + `extra_bits` − `cost`/8).
#[inline(always)]
fn convert_cost_to_weight(cost: u32, extra_bits: u32) -> u64 {
    EXP2_FRACTION_TABLE[cost as usize % 8] << extra_bits >> (cost / 8).min(63)
}

/// The E step: returns the expected usage count of each atom in each class.
fn compute_expected_counts(
    likelihoods: &[[f64; CLASS_COUNT]],
    codes: &Codes<f32>,
) -> Vec<[f64; CLASS_COUNT]> {
    let mut counts = vec![[0.0; CLASS_COUNT]; likelihoods.len()];
    vectorized!(_ => for code in codes.iter() {
        let mut posterior = [1.0; CLASS_COUNT];
        for &atom in code.support {
            let pairs = posterior.iter_mut().zip(&likelihoods[usize::from(atom)]);
            pairs.for_each(|(weight, likelihood)| *weight *= likelihood);
        }
        let scale = posterior.iter().sum::<f64>().recip();
        for &atom in code.support {
            counts[usize::from(atom)].iter_mut().zip(posterior).for_each(|(sum, weight)| *sum += weight * scale);
        }
    });
    counts
}

/// The M step: returns each atom's probability in each class, smoothed toward the marginal.
fn estimate_likelihoods(
    mut counts: Vec<[f64; CLASS_COUNT]>,
    usage_counts: &[f64],
) -> Vec<[f64; CLASS_COUNT]> {
    let total: f64 = usage_counts.iter().sum();
    for class in 0..CLASS_COUNT {
        let class_total = counts.iter().map(|counts| counts[class]).sum::<f64>();
        let pseudocount = SMOOTHING_WEIGHT * total / CLASS_COUNT as f64;
        for (counts, usage_count) in counts.iter_mut().zip(usage_counts) {
            counts[class] =
                (counts[class] + pseudocount * usage_count / total) / (class_total + pseudocount);
        }
    }
    counts
}

/// Returns each atom's magnitude bin: the quartile of the atom's mean log coefficient magnitude.
fn assign_magnitude_bins(codes: &Codes<f32>, usage_counts: &[f64]) -> Vec<u8> {
    let mut means = vec![0.0; usage_counts.len()];
    for (&atom, coefficient) in codes.supports().iter().zip(codes.coefficients()) {
        means[usize::from(atom)] +=
            f64::from(*coefficient) / (usage_counts[usize::from(atom)] - 1.0);
    }
    let mut sorted = means.clone();
    sorted.sort_by(f64::total_cmp);
    let quartile = |mean: &f64| {
        sorted.partition_point(|other| other < mean) * MAGNITUDE_BIN_COUNT / sorted.len()
    };
    means.iter().map(|mean| quartile(mean) as u8).collect()
}
