//! Large buffers backed by transparent huge pages.
//!
//! With 4 KiB pages, page faults take a fifth of the time to compute a Gram matrix, and a fifth of
//! K-SVD's first iteration. The global allocator is unsuitable: it zeroes reused memory, which
//! faults the pages in before `madvise` can be called.

use memmap2::MmapMut;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Returns the resident size in bytes of a buffer of `buffer_bytes`. The size is rounded up to a
/// multiple of [`HUGE_PAGE_BYTES`] if rounding adds at most `buffer_bytes / 3`.
pub fn estimate_resident_bytes(buffer_bytes: f64) -> f64 {
    let rounded_bytes = (buffer_bytes / HUGE_PAGE_BYTES as f64).ceil() * HUGE_PAGE_BYTES as f64;
    if 3.0 * rounded_bytes <= 4.0 * buffer_bytes { rounded_bytes } else { buffer_bytes }
}

/// A byte buffer in an anonymous memory mapping, aligned to a huge page.
pub struct HugePageBuffer {
    mapping: MmapMut,
    offset: usize,
    length: usize,
}

impl HugePageBuffer {
    /// Maps `byte_count` zero bytes. Returns `None` if `byte_count` is too small for a huge page,
    /// the mapping fails, or the OS is not Linux.
    pub fn allocate_zeros(byte_count: usize) -> Option<Self> {
        if byte_count < HUGE_PAGE_BYTES / 2 || cfg!(not(target_os = "linux")) {
            return None;
        }
        let huge_bytes =
            estimate_resident_bytes(byte_count as f64) as usize / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        let size =
            huge_bytes.max(byte_count).checked_add(HUGE_PAGE_BYTES).filter(|_| huge_bytes > 0)?;
        let mapping = MmapMut::map_anon(size).ok()?;
        let offset = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // A failed `madvise` affects only performance. `NoHugePage` keeps the tail in small pages
        // on systems that use huge pages by default.
        #[cfg(target_os = "linux")]
        {
            let _ = mapping.advise(memmap2::Advice::NoHugePage);
            let _ = mapping.advise_range(memmap2::Advice::HugePage, offset, huge_bytes);
        }
        Some(Self { mapping, offset, length: byte_count })
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.mapping[self.offset..][..self.length]
    }

    #[inline(always)]
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.offset..][..self.length]
    }
}
