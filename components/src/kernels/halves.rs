//! Float16 and bfloat16, which are computed in float32.

use super::level::{Level, built_for};
use super::loops::{self, Pair};
use super::rules::{Rule, Sum, rule};
use half::{bf16, f16};

/// Converts `count` elements, between ranges of any alignment that do not overlap.
type Convert = unsafe fn(dst: *mut u8, src: *const u8, count: usize);

/// The loops of a 16-bit format.
#[derive(Clone, Copy)]
pub(super) struct Half {
    pub(super) widen: Convert,
    /// Rounds to nearest even.
    pub(super) narrow: Convert,
    /// Widens, adds and narrows in registers: the commonest case needs no scratch space.
    pub(super) sum: Pair,
}

impl Half {
    pub(super) fn bfloat16(level: Level) -> Self {
        fn build<H: Format>(level: Level) -> [Convert; 2] {
            [
                built_for!(level, widen::<H: Format>(dst: *mut u8, src: *const u8, count: usize)),
                built_for!(level, narrow::<H: Format>(dst: *mut u8, src: *const u8, count: usize)),
            ]
        }
        let [widen, narrow] = build::<bf16>(level);
        Self { widen, narrow, sum: loops::pair::<Sum<bf16>>(level) }
    }

    pub(super) fn float16(level: Level) -> Self {
        match level {
            Level::Baseline => Self {
                widen: widen::<f16>,
                narrow: narrow::<f16>,
                sum: loops::by_words::<Sum<f16>>,
            },
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => {
                Self { widen: f16c::widen, narrow: f16c::narrow, sum: f16c::sum }
            }
        }
    }
}

trait Format: Copy {
    fn widened(self) -> f32;
    fn nearest(value: f32) -> Self;
}

impl Format for f16 {
    #[inline]
    fn widened(self) -> f32 {
        self.to_f32()
    }

    #[inline]
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

// The `half` crate's conversions branch; these make short vector code.
impl Format for bf16 {
    #[inline(always)]
    fn widened(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn nearest(value: f32) -> Self {
        const QUIET: u32 = 1 << 22;
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self::from_bits((if value.is_nan() { bits | QUIET } else { rounded } >> 16) as u16)
    }
}

rule!(Sum for f16, bf16: |a, b| Format::nearest(a.widened() + b.widened()));

#[inline(always)]
unsafe fn widen<H: Format>(dst: *mut u8, src: *const u8, count: usize) {
    for index in 0..count {
        // SAFETY: both ranges hold `count` elements.
        unsafe {
            let value = src.cast::<H>().add(index).read_unaligned();
            dst.cast::<f32>().add(index).write_unaligned(value.widened());
        }
    }
}

#[inline(always)]
unsafe fn narrow<H: Format>(dst: *mut u8, src: *const u8, count: usize) {
    for index in 0..count {
        // SAFETY: both ranges hold `count` elements.
        unsafe {
            let value = src.cast::<f32>().add(index).read_unaligned();
            dst.cast::<H>().add(index).write_unaligned(H::nearest(value));
        }
    }
}

/// The float16 loops, eight elements at a time: the compiler does not find these instructions.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use super::{Sum, f16, loops};
    use std::arch::x86_64::*;

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn load(src: *const u8) -> __m256 {
        // SAFETY: the caller has eight elements at `src`.
        _mm256_cvtph_ps(unsafe { _mm_loadu_si128(src.cast()) })
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn store(dst: *mut u8, values: __m256) {
        let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
        // SAFETY: the caller has room for eight elements at `dst`.
        unsafe { _mm_storeu_si128(dst.cast(), rounded) }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn widen(dst: *mut u8, src: *const u8, count: usize) {
        // SAFETY: the whole vectors and the rest divide the caller's `count` elements.
        unsafe {
            for vector in 0..count / 8 {
                _mm256_storeu_ps(dst.add(32 * vector).cast(), load(src.add(16 * vector)));
            }
            let done = count - count % 8;
            super::widen::<f16>(dst.add(4 * done), src.add(2 * done), count % 8);
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn narrow(dst: *mut u8, src: *const u8, count: usize) {
        // SAFETY: the whole vectors and the rest divide the caller's `count` elements.
        unsafe {
            for vector in 0..count / 8 {
                store(dst.add(16 * vector), _mm256_loadu_ps(src.add(32 * vector).cast()));
            }
            let done = count - count % 8;
            super::narrow::<f16>(dst.add(2 * done), src.add(4 * done), count % 8);
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub(super) unsafe fn sum(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
        // SAFETY: the whole vectors and the rest divide the caller's `bytes`.
        unsafe {
            for vector in 0..bytes / 16 {
                let at = 16 * vector;
                store(dst.add(at), _mm256_add_ps(load(a.add(at)), load(b.add(at))));
            }
            let done = bytes - bytes % 16;
            loops::by_words::<Sum<f16>>(dst.add(done), a.add(done), b.add(done), bytes % 16);
        }
    }
}
