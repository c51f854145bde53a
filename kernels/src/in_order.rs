//! Sums and products of floats on x86-64, with their operands in a fixed order.
//!
//! Given two NaNs, these instructions return the first. The compiler takes them to commute, and swaps
//! the operands in some loops, so that an element's bits would depend on which loop it falls in. It
//! cannot do that to assembly.

use std::arch::{asm, x86_64::*};

use crate::loops::Step;
use crate::ops::{Prod, Sum};

/// An operation on all elements of a vector, whose type only says how wide it is.
pub(crate) trait InOrder<V> {
    /// # Safety
    /// The CPU has such vectors.
    unsafe fn apply(a: V, b: V) -> V;
}

/// Implements [`InOrder`] for one width of vector, which has these registers and instructions.
macro_rules! width {
    ($vector:ty, $features:literal, $class:ident, $prefix:literal, $operands:literal, $shuffle:ident, $xor:ident) => {
        width!(@real $vector, $features, $class, Sum<f32>, concat!($prefix, "addps ", $operands));
        width!(@real $vector, $features, $class, Sum<f64>, concat!($prefix, "addpd ", $operands));
        width!(@real $vector, $features, $class, Prod<f32>, concat!($prefix, "mulps ", $operands));
        width!(@real $vector, $features, $class, Prod<f64>, concat!($prefix, "mulpd ", $operands));
        width!(@complex $vector, $features, $shuffle, $xor, f32, 0b10_10_00_00, 0b11_11_01_01, 0b10_11_00_01);
        width!(@complex $vector, $features, $shuffle, $xor, f64, 0b01_00_01_00, 0b11_10_11_10, 0b01_00_11_10);
    };
    (@real $vector:ty, $features:literal, $class:ident, $operation:ty, $instruction:expr) => {
        impl InOrder<$vector> for $operation {
            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn apply(mut a: $vector, b: $vector) -> $vector {
                // SAFETY: it touches only the two registers.
                unsafe { asm!($instruction, inout($class) a, in($class) b, options(pure, nomem, nostack)) };
                a
            }
        }
    };
    // The three shuffles give each number's real part twice, its imaginary part twice, and both swapped.
    (@complex $vector:ty, $features:literal, $shuffle:ident, $xor:ident, $part:ty, $real:literal, $imaginary:literal, $swapped:literal) => {
        impl InOrder<$vector> for Prod<[$part; 2]> {
            /// `(a, b) (c, d) = (a, a) (c, d) + (-1, 1) (b, b) (d, c)`, part by part.
            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn apply(x: $vector, y: $vector) -> $vector {
                const SIGNS: &[[$part; 2]] = &[[-0.0, 0.0]; 8];
                // SAFETY: the caller's promise, and `SIGNS` fills the widest vector.
                unsafe {
                    let signs = load(SIGNS.as_ptr().cast(), size_of::<$vector>());
                    let straight = Prod::<$part>::apply($shuffle::<$real>(x, x), y);
                    let crossed = Prod::<$part>::apply($shuffle::<$imaginary>(x, x), $shuffle::<$swapped>(y, y));
                    Sum::<$part>::apply(straight, $xor(crossed, signs))
                }
            }
        }
    };
}
width!(__m128, "sse2", xmm_reg, "", "{0}, {1}", _mm_shuffle_ps, _mm_xor_ps);
width!(__m256, "avx", ymm_reg, "v", "{0}, {0}, {1}", _mm256_shuffle_ps, _mm256_xor_ps);
width!(__m512, "avx512dq", zmm_reg, "v", "{0}, {0}, {1}", _mm512_shuffle_ps, _mm512_xor_ps);

macro_rules! steps {
    ($($operation:ident<$element:ty>),*) => {$(
        impl Step for $operation<$element> {
            const SIZE: usize = size_of::<$element>();

            #[inline(always)]
            unsafe fn step<const VECTOR: usize>(results: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
                // SAFETY: the caller's promise.
                unsafe {
                    match VECTOR {
                        64 => by_vectors::<Self, __m512>(results, a, b, bytes),
                        32 => by_vectors::<Self, __m256>(results, a, b, bytes),
                        _ => by_vectors::<Self, __m128>(results, a, b, bytes),
                    }
                }
            }
        }
    )*};
}
steps!(Sum<f32>, Sum<f64>, Prod<f32>, Prod<f64>, Prod<[f32; 2]>, Prod<[f64; 2]>);

/// [`Step::step`], with vectors of type `V`.
#[inline(always)]
unsafe fn by_vectors<O: InOrder<V>, V>(results: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    let (width, mut at) = (size_of::<V>().min(bytes), 0);
    while at < bytes {
        // SAFETY: `width` divides the caller's `bytes`, and the CPU has such vectors.
        unsafe {
            store(results.add(at), O::apply(load(a.add(at), width), load(b.add(at), width)), width)
        };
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
