//! Arithmetic that needs x86-64 instructions which the compiler does not emit by itself: x87 for C's
//! `long double`, which Rust has no type for, and F16C for float16.

use std::arch::{asm, x86_64::*};
use std::ops::{Add, Mul, Sub};

use crate::in_order::{self, InOrder};
use crate::ops::{BinaryOp, Divisible, Max, Min, Prod, Sum, binary_op};

/// An 80-bit float in 16 bytes. The padding is ignored in inputs and zero in results.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LongDouble(u128);

const SIGN: u128 = 1 << 79;
const INFINITY: u128 = 0x7fff_8000_0000_0000_0000;

/// Pushes `$a`, then `$b` by `$load`, and combines them by `$instruction`.
macro_rules! compute {
    ($a:expr, $load:literal, $b:expr, $instruction:literal) => {{
        let mut result = LongDouble(0);
        // SAFETY: only the three locals are touched, and the register stack ends empty.
        unsafe {
            asm!(
                "fld tbyte ptr [{a}]",
                concat!($load, " ptr [{b}]"),
                concat!($instruction, " st(1), st"),
                "fstp tbyte ptr [{result}]",
                a = in(reg) &raw const $a,
                b = in(reg) &raw const $b,
                result = in(reg) &raw mut result,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        result
    }};
}

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:literal) => {
        impl $trait for LongDouble {
            type Output = Self;
            #[inline]
            fn $method(self, other: Self) -> Self {
                compute!(self, "fld tbyte", other, $instruction)
            }
        }
    };
}
operator!(Add, add, "faddp");
operator!(Sub, sub, "fsubp");
operator!(Mul, mul, "fmulp");

impl Divisible for LongDouble {
    fn divided_by(self, divisor: usize) -> Self {
        compute!(self, "fild qword", divisor, "fdivp")
    }
}

impl LongDouble {
    fn magnitude(self) -> u128 {
        self.0 & (SIGN - 1)
    }

    fn is_nan(self) -> bool {
        self.magnitude() > INFINITY
    }

    /// An integer that sorts as the number does, with -0 below +0.
    fn sort_key(self) -> i128 {
        let magnitude = self.magnitude() as i128;
        if self.0 & SIGN == 0 { magnitude } else { !magnitude }
    }

    /// Whichever is NaN, or else `self` if it `wins`.
    fn choose(self, wins: bool, other: Self) -> Self {
        let chosen = if self.is_nan() || (wins && !other.is_nan()) { self } else { other };
        Self(chosen.0 & SIGN | chosen.magnitude())
    }
}

binary_op!(Sum for LongDouble: |a, b| a + b);
binary_op!(Prod for LongDouble: |a, b| a * b);
binary_op!(Prod for [LongDouble; 2]: |x, y| {
    let ([a, b], [c, d]) = (x, y);
    [a * c - b * d, a * d + b * c]
});
binary_op!(Min for LongDouble: |a, b| a.choose(a.sort_key() < b.sort_key(), b));
binary_op!(Max for LongDouble: |a, b| a.choose(a.sort_key() > b.sort_key(), b));

/// Loads and widens `N` float16 elements, at most eight.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn load<const N: usize>(src: *const u8) -> __m256 {
    // SAFETY: the caller has `N` elements at `src`, and they fit the vector.
    _mm256_cvtph_ps(unsafe { in_order::load(src, 2 * N) })
}

/// Narrows to float16 and stores the first `N` elements, at most eight.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn store<const N: usize>(dst: *mut u8, values: __m256) {
    let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
    // SAFETY: the caller has room for `N` elements at `dst`, and the vector holds as many.
    unsafe { in_order::store(dst, halves, 2 * N) }
}

// The float16 loops take eight elements at a time, then single ones. `loops` gives their contracts.

#[target_feature(enable = "avx2,f16c")]
pub(crate) unsafe fn widen_f16(dst: *mut u8, src: *const u8, count: usize) {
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
pub(crate) unsafe fn narrow_f16(dst: *mut u8, src: *const u8, count: usize) {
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
pub(crate) unsafe fn sum_f16(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    // SAFETY: the three loops divide the caller's `bytes`, and the CPU has AVX.
    unsafe {
        let add = |a, b| <Sum<f32> as InOrder<__m256>>::apply(a, b);
        let sum = |at| store::<8>(dst.add(at), add(load::<8>(a.add(at)), load::<8>(b.add(at))));
        // The compiler does not unroll a loop that holds assembly.
        for line in 0..bytes / 64 {
            [0, 16, 32, 48].into_iter().for_each(|at| sum(64 * line + at));
        }
        (bytes / 64 * 4..bytes / 16).for_each(|vector| sum(16 * vector));
        for at in (bytes - bytes % 16..bytes).step_by(2) {
            store::<1>(dst.add(at), add(load::<1>(a.add(at)), load::<1>(b.add(at))));
        }
    }
}
