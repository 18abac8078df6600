//! Software prefetching.

use bytemuck::Pod;

use super::{AlignedBuffer, MatrixRef, Real};

/// Prefetches rows incrementally, so that their memory latency overlaps with computation.
pub struct RowPrefetcher<'a> {
    remaining_bytes: &'a [u8],
    row_bytes: usize,
}

impl<'a> RowPrefetcher<'a> {
    pub fn new<T: Real>(rows: MatrixRef<'a, T>) -> Self {
        let row_bytes = rows.column_count() * size_of::<T>();
        Self { remaining_bytes: bytemuck::cast_slice(rows.values()), row_bytes }
    }

    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Prefetches the next `byte_count` bytes, rounded up to whole cache lines.
    #[inline(always)]
    pub fn prefetch_bytes(&mut self, byte_count: usize) {
        let byte_count = byte_count
            .next_multiple_of(AlignedBuffer::<u8>::VALUES_PER_LINE)
            .min(self.remaining_bytes.len());
        let (chunk, remaining) = self.remaining_bytes.split_at(byte_count);
        prefetch_into_l2(chunk);
        self.remaining_bytes = remaining;
    }
}

/// Prefetches `values` into the L2 cache. Without prefetching, cache misses on scattered rows take
/// a fifth of K-SVD's run time.
#[inline(always)]
fn prefetch_into_l2<T: Pod>(values: &[T]) {
    prefetch_cache_lines::<T, false>(values);
}

/// Prefetches `values` into the L1 cache. Use it only for data that is read immediately.
#[inline(always)]
pub fn prefetch_into_l1<T: Pod>(values: &[T]) {
    prefetch_cache_lines::<T, true>(values);
}

#[inline(always)]
fn prefetch_cache_lines<T: Pod, const TO_L1: bool>(values: &[T]) {
    for _line in 0..values.len().div_ceil(AlignedBuffer::<T>::VALUES_PER_LINE) {
        #[cfg(target_arch = "x86_64")]
        #[expect(unsafe_code)]
        // SAFETY: a prefetch is only a hint, and every x86-64 CPU supports SSE.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
            let line =
                values.as_ptr().wrapping_add(_line * AlignedBuffer::<T>::VALUES_PER_LINE).cast();
            if TO_L1 {
                _mm_prefetch::<_MM_HINT_T0>(line)
            } else {
                _mm_prefetch::<_MM_HINT_T1>(line)
            }
        }
    }
}
