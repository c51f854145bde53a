//! The float16 loops by F16C instructions, which the compiler does not find by itself.
//!
//! Each takes eight elements at a time, then single ones. Their portable twins are in `halves`.

use std::arch::x86_64::*;

/// Widens `N` elements, at most eight.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn load<const N: usize>(src: *const u8) -> __m256 {
    let mut halves = _mm_setzero_si128();
    // SAFETY: the caller has `N` elements at `src`, and they fit the vector.
    unsafe { src.copy_to_nonoverlapping((&raw mut halves).cast(), 2 * N) };
    _mm256_cvtph_ps(halves)
}

/// Narrows the first `N` elements, at most eight.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn store<const N: usize>(dst: *mut u8, values: __m256) {
    let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
    // SAFETY: the caller has room for `N` elements at `dst`, and the vector holds as many.
    unsafe { dst.copy_from_nonoverlapping((&raw const halves).cast(), 2 * N) }
}

#[target_feature(enable = "avx2,f16c")]
pub(super) unsafe fn widen(dst: *mut u8, src: *const u8, count: usize) {
    let dst = dst.cast::<f32>();
    // SAFETY: the two loops divide the caller's `count` elements.
    unsafe {
        for at in (0..count / 8).map(|vector| 8 * vector) {
            _mm256_storeu_ps(dst.add(at), load::<8>(src.add(2 * at)));
        }
        for at in count - count % 8..count {
            dst.add(at).write_unaligned(_mm256_cvtss_f32(load::<1>(src.add(2 * at))));
        }
    }
}

#[target_feature(enable = "avx2,f16c")]
pub(super) unsafe fn narrow(dst: *mut u8, src: *const u8, count: usize) {
    let src = src.cast::<f32>();
    // SAFETY: the two loops divide the caller's `count` elements.
    unsafe {
        for at in (0..count / 8).map(|vector| 8 * vector) {
            store::<8>(dst.add(2 * at), _mm256_loadu_ps(src.add(at)));
        }
        for at in count - count % 8..count {
            store::<1>(dst.add(2 * at), _mm256_set1_ps(src.add(at).read_unaligned()));
        }
    }
}

#[target_feature(enable = "avx2,f16c")]
pub(super) unsafe fn sum(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    // SAFETY: the two loops divide the caller's `bytes`.
    unsafe {
        for at in (0..bytes / 16).map(|vector| 16 * vector) {
            store::<8>(dst.add(at), _mm256_add_ps(load::<8>(a.add(at)), load::<8>(b.add(at))));
        }
        for at in (bytes - bytes % 16..bytes).step_by(2) {
            store::<1>(dst.add(at), _mm256_add_ps(load::<1>(a.add(at)), load::<1>(b.add(at))));
        }
    }
}
