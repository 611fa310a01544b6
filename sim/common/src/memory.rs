//! Keeps cache misses and page faults out of a simulated launch, where they would hide a tool's.

use std::mem::MaybeUninit;

const LOOKAHEAD: usize = 2048;

/// Fetches what will be written some records from now. Another core had it last, and each lock
/// would wait for its lines.
#[inline]
pub fn prefetch_after(record: *const u8, length: usize) {
    for line in (0..length).step_by(64).map(|offset| record.wrapping_add(LOOKAHEAD + offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch of any address is harmless.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags))
        };
        let _ = line;
    }
}

/// An empty list whose pages are in place.
pub fn touched_list<T>(capacity: usize) -> Vec<T> {
    let mut list = Vec::with_capacity(capacity);
    // Hidden, or the compiler would ask the allocator for zeros instead.
    std::hint::black_box(list.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
    std::hint::black_box(list)
}
