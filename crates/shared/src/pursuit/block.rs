//! The input and output of the encoders: blocks of rescaled signals, and their codes.

use super::tolerance::{PursuitLimits, SignalThresholds};
use super::{AtomIndex, Code, Codes};
use crate::Result;
use crate::linalg::simd::vectorized;
use crate::linalg::{BLOCK_ROWS, MatrixRef, Real, compute_unit_scale, find_max_magnitude, lanes};

/// The row index, scale and thresholds of a signal that requires pursuit because its norm exceeds
/// `target_norm` and `alpha`.
#[derive(Clone, Copy)]
pub struct SignalMetadata {
    pub row_index: usize,
    /// The power-of-two scale factor that prevents overflow and underflow of the signal's squared
    /// norm. It is 1 if the signal needs no rescaling.
    pub scale: f64,
    pub norm: f64,
    pub thresholds: SignalThresholds,
}

/// The codes of consecutive signals, and the rows on which the solver stalled.
#[derive(Default)]
pub struct EncodedBatch<T> {
    pub codes: Codes<T>,
    pub stalled_rows: Vec<usize>,
}

impl<T: Real> EncodedBatch<T> {
    #[inline(always)]
    pub fn record_code(&mut self, code: Code<T>, is_stalled: bool, metadata: &SignalMetadata) {
        self.record_code_entries(
            code.support.iter().copied(),
            code.coefficients.iter().copied(),
            is_stalled,
            metadata,
        );
    }

    #[inline(always)]
    pub fn record_code_entries(
        &mut self,
        support: impl Iterator<Item = AtomIndex>,
        coefficients: impl Iterator<Item = T>,
        is_stalled: bool,
        metadata: &SignalMetadata,
    ) {
        self.codes.pad_with_empty_codes(metadata.row_index);
        if metadata.scale == 1.0 {
            self.codes.push_entries(support, coefficients);
        } else {
            let unscale = |value: T| T::from_f64(value.to_f64() / metadata.scale);
            self.codes.push_entries(support, coefficients.map(unscale));
        }
        if is_stalled {
            self.stalled_rows.push(metadata.row_index);
        }
    }
}

/// Fills `metadata` with the entries of up to [`BLOCK_ROWS`] signals, starting at `next_row`.
/// Signals with an empty code are skipped. Signals whose squared norm may overflow or underflow are
/// scaled and copied to `rescaled`. Returns the first row index of the next block.
pub fn collect_block<T: Real>(
    signals: MatrixRef<T>,
    mut next_row: usize,
    limits: &PursuitLimits,
    metadata: &mut Vec<SignalMetadata>,
    rescaled: &mut Vec<T>,
) -> Result<usize> {
    metadata.clear();
    rescaled.clear();
    let row_count = signals.row_count();
    vectorized!(simd => {
        while metadata.len() < BLOCK_ROWS && next_row < row_count {
            let row = next_row;
            let signal = signals.row(row);
            next_row += 1;
            let mut energy = lanes::compute_dot_product(simd, signal, signal).to_f64();
            let mut scale = 1.0;
            let rescaled_length = rescaled.len();
            if !lanes::is_energy_in_safe_range(energy) {
                (scale, energy) = rescale_signal(signals, row, rescaled)?;
            }
            let norm = energy.sqrt();
            let thresholds = limits.compute_thresholds(norm, scale, T::PRECISION);
            // No correlation with a unit atom exceeds the norm, and Lasso selects no atom below α.
            if norm > thresholds.target_norm.max(limits.config.alpha().unwrap_or(0.0) * scale) {
                metadata.push(SignalMetadata { row_index: row, scale, norm, thresholds });
            } else {
                rescaled.truncate(rescaled_length);
            }
        }
        Ok(next_row)
    })
}

/// Appends the signal at `row`, scaled to a maximum magnitude of about 1, to `copies`. Returns the
/// scale and the squared norm of the copy.
#[inline(never)]
fn rescale_signal<T: Real>(
    signals: MatrixRef<T>,
    row: usize,
    copies: &mut Vec<T>,
) -> Result<(f64, f64)> {
    let max_magnitude = find_max_magnitude(signals.slice_rows(row..row + 1))
        .map_err(|error| error.with_row_offset(row))?;
    if max_magnitude == 0.0 {
        return Ok((1.0, 0.0));
    }
    let scale = compute_unit_scale(max_magnitude);
    let start = copies.len();
    copies.extend(signals.row(row).iter().map(|value| T::from_f64(value.to_f64() * scale)));
    Ok((scale, crate::linalg::compute_norm(&copies[start..]).powi(2)))
}
