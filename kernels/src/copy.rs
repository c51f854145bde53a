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
///
/// The C library's copy would use `rep movsb`, which on some processors takes twice as long or more when
/// another core has the lines, or when the two ends are aligned unalike.
#[inline(never)]
unsafe fn by_lines<const STREAMING: bool>(dst: *mut u8, src: *const u8, bytes: usize) {
    let Range { start: head, end: tail } = whole_lines(dst, bytes);
    // SAFETY: head, lines and tail divide the caller's range, and the CPU has what is used.
    unsafe {
        copy(dst, src, head, Store::Cached);
        let (to, from) = (dst.add(head), src.add(head));
        #[cfg(target_arch = "x86_64")]
        match std::arch::is_x86_feature_detected!("avx") {
            true => x86::with_avx::<STREAMING>(to, from, tail - head),
            false => x86::with_sse::<STREAMING>(to, from, tail - head),
        }
        #[cfg(not(target_arch = "x86_64"))]
        ptr::copy(from, to, tail - head);
        copy(dst.add(tail), src.add(tail), bytes - tail, Store::Cached);
    }
}

/// Loops over whole lines of an aligned `dst`. They are assembly because the bytes may be uninitialised.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;

    use crate::{line::LINE, prefetch};

    /// Copies `$bytes` in vectors of `$width`, with an instruction to load, to store and to stream.
    macro_rules! copy_lines {
        ($dst:ident, $src:ident, $bytes:ident, $class:ident, $width:literal, $load:literal, $store:literal, $stream:literal) => {
            for line in (0..$bytes).step_by(LINE) {
                prefetch::ahead($src, line, $bytes);
                if !STREAMING {
                    prefetch::ahead_for_writing($dst, line, $bytes);
                }
                for at in (0..LINE / $width).map(|vector| line + vector * $width) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let (to, from) = ($dst.add(at), $src.add(at));
                        if STREAMING {
                            asm!(concat!($load, " {v}, [{}]"), concat!($stream, " [{}], {v}"),
                                in(reg) from, in(reg) to, v = out($class) _, options(nostack, preserves_flags));
                        } else {
                            asm!(concat!($load, " {v}, [{}]"), concat!($store, " [{}], {v}"),
                                in(reg) from, in(reg) to, v = out($class) _, options(nostack, preserves_flags));
                        }
                    }
                }
            }
        };
    }

    pub(super) unsafe fn with_sse<const STREAMING: bool>(
        dst: *mut u8,
        src: *const u8,
        bytes: usize,
    ) {
        copy_lines!(dst, src, bytes, xmm_reg, 16, "movups", "movaps", "movntps");
    }

    #[target_feature(enable = "avx")]
    pub(super) unsafe fn with_avx<const STREAMING: bool>(
        dst: *mut u8,
        src: *const u8,
        bytes: usize,
    ) {
        copy_lines!(dst, src, bytes, ymm_reg, 32, "vmovups", "vmovaps", "vmovntps");
        // Otherwise the caller's SSE code would be slow.
        std::arch::x86_64::_mm256_zeroupper();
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
