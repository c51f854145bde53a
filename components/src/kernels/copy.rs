//! Copying, through the cache or around it.

use std::{mem::MaybeUninit, ptr};

use super::{
    LINE, Line,
    prefetch::{AHEAD, prefetch},
};

/// How results are written to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// Ordinary stores, for data that is small or soon read again.
    Cached,
    /// Non-temporal stores where the CPU has them, for data that would only flush the cache.
    /// They are fenced before the call returns, so a release store publishes them.
    Streaming,
}

/// Copies `bytes` bytes. Up to 64 cached bytes cost no call.
///
/// # Safety
/// `src` must be readable and `dst` writable for `bytes` bytes, at any alignment. They are either
/// equal or do not overlap.
#[inline]
pub unsafe fn copy(dst: *mut u8, src: *const u8, bytes: usize, store: Store) {
    // SAFETY: the caller's promise; each `copy_ends` is given between one and two `T`s.
    unsafe {
        if bytes > 64 {
            match store {
                Store::Cached if bytes < 2 * AHEAD => ptr::copy(src, dst, bytes),
                Store::Cached => by_lines(dst, src, bytes, |to, line| to.write(line)),
                Store::Streaming => Streamer.copy(dst, src, bytes),
            }
        } else if bytes > 32 {
            copy_ends::<[u128; 2]>(dst, src, bytes);
        } else if bytes > 16 {
            copy_ends::<u128>(dst, src, bytes);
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

/// Copies by whole, aligned lines of `dst`, each written by `store`, and the two ends plainly.
#[inline(never)]
unsafe fn by_lines(dst: *mut u8, src: *const u8, bytes: usize, store: impl Fn(*mut Line, Line)) {
    let head = (dst.addr().wrapping_neg() % LINE).min(bytes);
    let tail = bytes - (bytes - head) % LINE;
    // SAFETY: head, lines and tail divide the caller's range.
    unsafe {
        copy(dst, src, head, Store::Cached);
        let mut at = head;
        while at < tail {
            prefetch(src.wrapping_add(at + AHEAD));
            store(dst.add(at).cast(), src.add(at).cast::<Line>().read_unaligned());
            at += LINE;
        }
        copy(dst.add(tail), src.add(tail), bytes - tail, Store::Cached);
    }
}

/// Copies with non-temporal stores, and fences them when dropped.
pub(super) struct Streamer;

#[cfg(target_arch = "x86_64")]
impl Streamer {
    /// Streams the whole lines of `dst`: a partial line would be flushed piece by piece.
    ///
    /// # Safety
    /// As for [`copy`], and `dst` is left alone until `self` is dropped.
    pub(super) unsafe fn copy(&self, dst: *mut u8, src: *const u8, bytes: usize) {
        use std::arch::x86_64::{__m128i, _mm_stream_si128};

        // SAFETY: the caller's promise, and each line is aligned.
        unsafe {
            by_lines(dst, src, bytes, |to, line| {
                let parts = std::mem::transmute::<Line, [__m128i; 4]>(line);
                for (index, part) in parts.into_iter().enumerate() {
                    _mm_stream_si128(to.cast::<__m128i>().add(index), part);
                }
            });
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Streamer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { std::arch::x86_64::_mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Streamer {
    /// # Safety
    /// As for [`copy`].
    pub(super) unsafe fn copy(&self, dst: *mut u8, src: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy(dst, src, bytes, Store::Cached) }
    }
}
