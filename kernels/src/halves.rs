//! Float16 and bfloat16, which are computed in float32.

#[cfg(target_arch = "x86_64")]
use super::f16c;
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
                sum: loops::scalar::<Sum<f16>>(level),
            },
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => Self {
                widen: f16c::widen,
                narrow: f16c::narrow,
                sum: Pair { long: f16c::sum, short: f16c::sum, streaming: None },
            },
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
