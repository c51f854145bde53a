//! Copying, with ordinary stores or with non-temporal (streaming) ones, which bypass the cache.

use std::{mem::MaybeUninit, ops::Range, ptr};

use crate::{line::LINE, prefetch};

/// How results are written to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Ordinary stores, for data that is small or soon read again.
    Cached,
    /// Non-temporal stores where the CPU has them, for data that would only flush the cache.
    /// They are fenced before the call returns, so a release store publishes them.
    Streaming,
}

/// Copies `bytes` bytes. Up to 64 bytes are copied inline, and always through the cache.
///
/// # Safety
/// `src` must be readable and `dst` writable for `bytes` bytes, at any alignment. They are either
/// equal or do not overlap, unless they are no more than 64 bytes.
#[inline(always)]
pub unsafe fn copy(dst: *mut u8, src: *const u8, bytes: usize, store: Store) {
    // SAFETY: the caller's promise; each `copy_ends` is given between one and two `T`s.
    unsafe {
        if bytes > 64 {
            match store {
                Store::Cached if bytes < prefetch::AHEAD => ptr::copy(src, dst, bytes),
                Store::Cached => by_lines::<false>(dst, src, bytes),
                Store::Streaming => StreamingCopy.copy(dst, src, bytes),
            }
        } else if bytes > 16 {
            match bytes > 32 {
                true => copy_ends::<[u128; 2]>(dst, src, bytes),
                false => copy_ends::<u128>(dst, src, bytes),
            }
        } else if bytes >= 8 {
            copy_ends::<u64>(dst, src, bytes);
        } else if bytes >= 4 {
            copy_ends::<u32>(dst, src, bytes);
        } else if bytes >= 2 {
            copy_ends::<u16>(dst, src, bytes);
        } else if bytes == 1 {
            copy_ends::<u8>(dst, src, bytes);
        }
    }
}

/// Copies the first and the last `T`, which may overlap.
#[inline(always)]
unsafe fn copy_ends<T>(dst: *mut u8, src: *const u8, bytes: usize) {
    // A user's struct may have padding, which is not a valid integer.
    type Raw<T> = MaybeUninit<T>;
    let last = bytes - size_of::<T>();
    // SAFETY: both `T`s lie within the caller's `bytes`.
    unsafe {
        let head = src.cast::<Raw<T>>().read_unaligned();
        let tail = src.add(last).cast::<Raw<T>>().read_unaligned();
        dst.cast::<Raw<T>>().write_unaligned(head);
        dst.add(last).cast::<Raw<T>>().write_unaligned(tail);
    }
}

/// The part of the `bytes` bytes at `dst` that fills aligned lines.
#[inline(always)]
pub(crate) fn whole_lines(dst: *mut u8, bytes: usize) -> Range<usize> {
    let head = (dst.addr().wrapping_neg() % LINE).min(bytes);
    head..bytes - (bytes - head) % LINE
}

/// Copies the whole, aligned lines of `dst` one at a time, and its two ends with ordinary stores.
#[inline(never)]
unsafe fn by_lines<const STREAMING: bool>(dst: *mut u8, src: *const u8, bytes: usize) {
    let Range { start: head, end: tail } = whole_lines(dst, bytes);
    // SAFETY: head, lines and tail divide the caller's range.
    unsafe {
        copy(dst, src, head, Store::Cached);
        let mut at = head;
        while at < tail {
            prefetch::ahead(src, at, bytes);
            copy_line::<STREAMING>(dst.add(at), src.add(at));
            at += LINE;
        }
        copy(dst.add(tail), src.add(tail), bytes - tail, Store::Cached);
    }
}

/// Copies one line to an aligned `dst`. It is assembly because the bytes may be uninitialised.
#[inline(always)]
unsafe fn copy_line<const STREAMING: bool>(dst: *mut u8, src: *const u8) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! with {
        ($store:literal) => {
            std::arch::asm!(
                "movups {a}, [{src}]",
                "movups {b}, [{src} + 16]",
                "movups {c}, [{src} + 32]",
                "movups {d}, [{src} + 48]",
                concat!($store, " [{dst}], {a}"),
                concat!($store, " [{dst} + 16], {b}"),
                concat!($store, " [{dst} + 32], {c}"),
                concat!($store, " [{dst} + 48], {d}"),
                src = in(reg) src, dst = in(reg) dst,
                a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if STREAMING {
            with!("movntps")
        } else {
            with!("movaps")
        }
        #[cfg(not(target_arch = "x86_64"))]
        ptr::copy(src, dst, LINE);
    }
}

/// Makes any number of copies with non-temporal stores, and fences them all once, when it is dropped.
pub(crate) struct StreamingCopy;

impl StreamingCopy {
    /// Streams only the whole lines of `dst`: a partial line would reach memory in several slow writes.
    ///
    /// # Safety
    /// As for [`copy`], and nothing else accesses `dst` until `self` is dropped.
    pub(crate) unsafe fn copy(&self, dst: *mut u8, src: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { by_lines::<true>(dst, src, bytes) }
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for StreamingCopy {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { std::arch::x86_64::_mm_sfence() }
    }
}
