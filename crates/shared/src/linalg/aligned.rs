use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use rayon::prelude::*;

use super::pages::{HUGE_PAGE_BYTES, HugePageBuffer};

const CACHE_LINE_BYTES: usize = 64;

/// A buffer aligned to a cache line, so that no SIMD load spans two lines.
pub struct AlignedBuffer<T>(BufferAllocation<T>);

enum BufferAllocation<T> {
    Heap { values: Vec<T>, offset: usize },
    Mapped(HugePageBuffer),
}

impl<T> Default for AlignedBuffer<T> {
    fn default() -> Self {
        Self(BufferAllocation::Heap { values: Vec::new(), offset: 0 })
    }
}

impl<T: Pod> AlignedBuffer<T> {
    /// The number of values in a cache line.
    pub const VALUES_PER_LINE: usize = CACHE_LINE_BYTES / size_of::<T>();

    /// Allocates `length` zeros, in huge pages on Linux if the size is at least 1.5 MiB.
    pub fn zeros(length: usize) -> Self {
        if let Some(pages) =
            length.checked_mul(size_of::<T>()).and_then(HugePageBuffer::allocate_zeros)
        {
            return Self(BufferAllocation::Mapped(pages));
        }
        let mut values: Vec<T> = bytemuck::zeroed_vec(length + Self::VALUES_PER_LINE);
        let offset = values.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES / size_of::<T>();
        values.truncate(offset + length);
        Self(BufferAllocation::Heap { values, offset })
    }

    /// Allocates `length` zeros and prefaults each huge page from a single thread. If two threads
    /// faulted on the same page, the OS would zero a separate page for each thread.
    pub fn allocate_prefaulted_zeros(length: usize) -> Self {
        let mut buffer = Self::zeros(length);
        if let BufferAllocation::Mapped(pages) = &mut buffer.0 {
            let pages = pages.as_bytes_mut().par_chunks_mut(HUGE_PAGE_BYTES);
            pages.for_each(|page| page[0] = std::hint::black_box(0));
        }
        buffer
    }

    /// Copies `values` into an aligned buffer.
    pub fn from_slice(values: &[T]) -> Self {
        let mut copy = Self::zeros(values.len());
        copy.copy_from_slice(values);
        copy
    }
}

impl<T: Pod> Deref for AlignedBuffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match &self.0 {
            BufferAllocation::Heap { values, offset } => &values[*offset..],
            BufferAllocation::Mapped(pages) => bytemuck::cast_slice(pages.as_bytes()),
        }
    }
}

impl<T: Pod> DerefMut for AlignedBuffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            BufferAllocation::Heap { values, offset } => &mut values[*offset..],
            BufferAllocation::Mapped(pages) => bytemuck::cast_slice_mut(pages.as_bytes_mut()),
        }
    }
}
