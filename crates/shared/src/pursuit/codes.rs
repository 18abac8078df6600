use crate::error::{check_range, check_size};
use crate::linalg::Real;
use crate::{Error, Result};

/// The row index of an atom in its dictionary.
pub type AtomIndex = u16;

/// The sparse code of one signal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code<'a, T> {
    /// The atom indices, in selection order.
    pub support: &'a [AtomIndex],
    /// The coefficient of each atom in `support`.
    pub coefficients: &'a [T],
}

/// The sparse codes of consecutive signals, in compressed sparse row (CSR) format.
#[derive(Clone, Debug, PartialEq)]
pub struct Codes<T> {
    /// The CSR row offsets: the entries of signal i are `offsets[i]..offsets[i + 1]`.
    offsets: Vec<usize>,
    supports: Vec<AtomIndex>,
    coefficients: Vec<T>,
}

impl<T> Default for Codes<T> {
    fn default() -> Self {
        Self { offsets: vec![0], supports: Vec::new(), coefficients: Vec::new() }
    }
}

impl<T: Real> Codes<T> {
    /// Creates an empty list with capacity for `signal_count` codes and `entry_count` coefficients.
    pub fn with_capacity(signal_count: usize, entry_count: usize) -> Self {
        let mut offsets = Vec::with_capacity(signal_count + 1);
        offsets.push(0);
        let supports = Vec::with_capacity(entry_count);
        let coefficients = Vec::with_capacity(entry_count);
        Self { offsets, supports, coefficients }
    }

    /// Validates untrusted codes against a dictionary of `atom_count` atoms. `support_sizes` holds
    /// the number of entries of each signal in `supports` and `coefficients`.
    pub fn from_parts(
        support_sizes: &[u16],
        supports: Vec<AtomIndex>,
        coefficients: Vec<T>,
        atom_count: usize,
    ) -> Result<Self> {
        let mut offsets = Vec::with_capacity(support_sizes.len() + 1);
        let mut entry_count = 0;
        offsets.push(0);
        offsets.extend(support_sizes.iter().map(|&size| {
            entry_count += usize::from(size);
            entry_count
        }));
        check_size("support index count", supports.len(), entry_count)?;
        check_size("coefficient count", coefficients.len(), entry_count)?;
        if let Some(index) = supports.iter().copied().max().map(usize::from) {
            check_range("atom count", atom_count, 1, usize::MAX)?;
            check_range("atom index", index, 0, atom_count - 1)?;
        }
        // Uses `fold` instead of `all`, because short-circuiting prevents vectorization.
        let is_finite =
            coefficients.iter().fold(true, |all, value| all & value.to_f64().is_finite());
        is_finite.ok_or(Error::NonFiniteCoefficient)?;
        Ok(Self { offsets, supports, coefficients })
    }

    /// Returns the number of signals.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns whether the signal count is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the code of the signal at `index`. Panics if `index` is out of bounds.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Code<'_, T> {
        let entries = self.offsets[index]..self.offsets[index + 1];
        Code { support: &self.supports[entries.clone()], coefficients: &self.coefficients[entries] }
    }

    /// Iterates over the codes in signal order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Code<'_, T>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Returns the support size of each signal.
    pub fn to_support_sizes(&self) -> Vec<u16> {
        self.iter().map(|code| code.support.len() as u16).collect()
    }

    /// Returns the concatenated supports of all signals.
    pub fn supports(&self) -> &[AtomIndex] {
        &self.supports
    }

    /// Returns the concatenated coefficients of all signals.
    pub fn coefficients(&self) -> &[T] {
        &self.coefficients
    }

    /// Appends the code of one signal, given as (atom index, coefficient) pairs.
    pub fn push(&mut self, entries: impl IntoIterator<Item = (AtomIndex, T)>) {
        for (atom, coefficient) in entries {
            self.supports.push(atom);
            self.coefficients.push(coefficient);
        }
        self.offsets.push(self.supports.len());
    }

    #[inline(always)]
    pub(crate) fn push_entries(
        &mut self,
        support: impl Iterator<Item = AtomIndex>,
        coefficients: impl Iterator<Item = T>,
    ) {
        self.supports.extend(support);
        self.coefficients.extend(coefficients);
        self.offsets.push(self.supports.len());
    }

    #[inline(always)]
    pub(crate) fn push_code(&mut self, code: Code<T>) {
        self.supports.extend_from_slice(code.support);
        self.coefficients.extend_from_slice(code.coefficients);
        self.offsets.push(self.supports.len());
    }

    /// Appends empty codes until `len()` is at least `signal_count`.
    #[inline(always)]
    pub(crate) fn pad_with_empty_codes(&mut self, signal_count: usize) {
        while self.len() < signal_count {
            self.offsets.push(self.supports.len());
        }
    }

    /// Appends all codes of `other`.
    pub fn append(&mut self, other: &Self) {
        let base = self.supports.len();
        self.offsets.extend(other.offsets[1..].iter().map(|offset| base + offset));
        self.supports.extend_from_slice(&other.supports);
        self.coefficients.extend_from_slice(&other.coefficients);
    }
}

impl<'a, T: Real> Code<'a, T> {
    /// Iterates over the (atom index, coefficient) pairs.
    pub fn iter_entries(self) -> impl ExactSizeIterator<Item = (AtomIndex, T)> + 'a {
        self.support.iter().copied().zip(self.coefficients.iter().copied())
    }
}
