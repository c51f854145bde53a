//! C's `long double` on x86-64, which Rust has no type for.

use super::rules::{Divisible, Max, Min, Prod, Rule, Sum, rule};
use std::arch::asm;
use std::ops::{Add, Mul, Sub};

/// An 80-bit float in 16 bytes. The padding is ignored in inputs and zero in results.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct LongDouble(u128);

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
    fn rank(self) -> i128 {
        let magnitude = self.magnitude() as i128;
        if self.0 & SIGN == 0 { magnitude } else { !magnitude }
    }

    /// Whichever is NaN, or else `self` if it `wins`.
    fn choose(self, wins: bool, other: Self) -> Self {
        let chosen = if self.is_nan() || (wins && !other.is_nan()) { self } else { other };
        Self(chosen.0 & SIGN | chosen.magnitude())
    }
}

rule!(Sum for LongDouble: |a, b| a + b);
rule!(Prod for LongDouble: |a, b| a * b);
rule!(Min for LongDouble: |a, b| a.choose(a.rank() < b.rank(), b));
rule!(Max for LongDouble: |a, b| a.choose(a.rank() > b.rank(), b));
