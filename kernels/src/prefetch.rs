//! Software prefetch.
//!
//! Prefetch only what will be used: a line in a page that was never touched costs a walk of the page
//! tables every time, which in a virtual machine takes longer than the miss that was to be saved.

use crate::line::LINE;

/// The prefetch distance in bytes. The hardware prefetcher is not enough: it stops at each page.
pub const AHEAD: usize = 1024;

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}

/// Prefetches the line [`AHEAD`] of `at`, if that is still among the `bytes` bytes at `start`.
#[inline(always)]
pub(crate) fn ahead(start: *const u8, at: usize, bytes: usize) {
    if at + AHEAD < bytes {
        prefetch(start.wrapping_add(at + AHEAD));
    }
}

/// As [`ahead`], for bytes that are about to be written.
#[inline(always)]
pub(crate) fn ahead_for_writing(start: *const u8, at: usize, bytes: usize) {
    if at + AHEAD < bytes {
        for_writing(start.wrapping_add(at + AHEAD), 1);
    }
}

#[inline(always)]
fn lines(start: *const u8, bytes: usize) -> impl Iterator<Item = *const u8> {
    (0..bytes.div_ceil(LINE)).map(move |line| start.wrapping_add(line * LINE))
}

/// Prefetches the `bytes` bytes at `start`, which are soon to be read.
#[inline]
pub fn for_reading(start: *const u8, bytes: usize) {
    lines(start, bytes).for_each(prefetch);
}

/// Takes the `bytes` bytes at `start`, the start of a line, out of other caches, to be written.
#[inline]
pub fn for_writing(start: *const u8, bytes: usize) {
    for _line in lines(start, bytes) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and the 64-bit CPUs that lack this one ignore it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}
