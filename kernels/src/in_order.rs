//! Sums and products of floats on x86-64, with their operands in a fixed order.
//!
//! Given two NaNs, these instructions return the first. The compiler takes them to commute, and swaps
//! the operands in some loops, so that an element's bits would depend on which loop it falls in. It
//! cannot do that to assembly, which costs no more than the instruction that it would have chosen.

use std::arch::{asm, x86_64::*};

use crate::loops::Step;
use crate::ops::{Prod, Sum};

/// One instruction at each width. The vectors' types only say which registers to use.
pub(crate) trait InOrder {
    fn on_16_bytes(a: __m128, b: __m128) -> __m128;
    /// # Safety
    /// The CPU has AVX.
    unsafe fn on_32_bytes(a: __m256, b: __m256) -> __m256;
    /// # Safety
    /// The CPU has AVX-512.
    unsafe fn on_64_bytes(a: __m512, b: __m512) -> __m512;
}

macro_rules! in_order {
    ($($operation:ident<$type:ty> => $instruction:literal;)*) => {$(
        impl InOrder for $operation<$type> {
            #[inline(always)]
            fn on_16_bytes(mut a: __m128, b: __m128) -> __m128 {
                in_order!(@ concat!($instruction, " {0}, {1}"), xmm_reg, a, b)
            }
            #[inline]
            #[target_feature(enable = "avx")]
            unsafe fn on_32_bytes(mut a: __m256, b: __m256) -> __m256 {
                in_order!(@ concat!("v", $instruction, " {0}, {0}, {1}"), ymm_reg, a, b)
            }
            #[inline]
            #[target_feature(enable = "avx512f")]
            unsafe fn on_64_bytes(mut a: __m512, b: __m512) -> __m512 {
                in_order!(@ concat!("v", $instruction, " {0}, {0}, {1}"), zmm_reg, a, b)
            }
        }

        impl Step for $operation<$type> {
            const SIZE: usize = size_of::<$type>();

            #[inline(always)]
            unsafe fn step<const VECTOR: usize>(results: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
                // SAFETY: the caller's promise.
                unsafe { by_vectors::<Self>(results, a, b, bytes, VECTOR.min(bytes)) }
            }
        }
    )*};
    (@ $text:expr, $class:ident, $a:ident, $b:ident) => {{
        // SAFETY: it touches only the two registers, and the function has the instruction set.
        unsafe { asm!($text, inout($class) $a, in($class) $b, options(pure, nomem, nostack)) };
        $a
    }};
}
in_order! {
    Sum<f32> => "addps";
    Sum<f64> => "addpd";
    Prod<f32> => "mulps";
    Prod<f64> => "mulpd";
}

/// [`Step::step`], `width` bytes at a time.
#[inline(always)]
unsafe fn by_vectors<O: InOrder>(
    results: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
    width: usize,
) {
    let mut at = 0;
    while at < bytes {
        // SAFETY: `width` divides the caller's `bytes`, and the CPU has vectors of that width.
        unsafe {
            let (to, a, b) = (results.add(at), a.add(at), b.add(at));
            match width {
                64 => store(to, O::on_64_bytes(load(a, width), load(b, width)), width),
                32 => store(to, O::on_32_bytes(load(a, width), load(b, width)), width),
                _ => store(to, O::on_16_bytes(load(a, width), load(b, width)), width),
            }
        }
        at += width;
    }
}

/// A vector that starts with `bytes` from `src`. The rest is zeros, which raise no exception.
#[inline(always)]
pub(crate) unsafe fn load<V>(src: *const u8, bytes: usize) -> V {
    // SAFETY: any bits are a vector, and the caller's `bytes` fit both it and `src`.
    unsafe {
        let mut vector: V = std::mem::zeroed();
        src.copy_to_nonoverlapping((&raw mut vector).cast(), bytes);
        vector
    }
}

/// Stores the first `bytes` of `vector`.
#[inline(always)]
pub(crate) unsafe fn store<V>(dst: *mut u8, vector: V, bytes: usize) {
    // SAFETY: the caller's `bytes` fit both.
    unsafe { dst.copy_from_nonoverlapping((&raw const vector).cast(), bytes) }
}
