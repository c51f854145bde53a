//! What each operation does to two elements.

use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};

/// One operation on one type of element.
pub(super) trait Rule {
    /// Any bits are a valid element, and its size is a power of two up to a cache line.
    type Element: Copy;
    fn apply(a: Self::Element, b: Self::Element) -> Self::Element;
}

/// An element that can be averaged.
pub(super) trait Divisible: Copy {
    fn divided_by(self, divisor: usize) -> Self;
}

macro_rules! operations {
    ($($name:ident)*) => {$(pub(super) struct $name<T>(PhantomData<T>);)*};
}
operations!(Sum Prod Min Max Land Lor Lxor Band Bor Bxor ComplexProd);

/// Implements [`Rule`] for an operation on each of some types.
macro_rules! rule {
    ($operation:ident for $($type:ty),+: |$a:ident, $b:ident| $result:expr) => {$(
        impl Rule for $operation<$type> {
            type Element = $type;
            #[inline(always)]
            fn apply($a: $type, $b: $type) -> $type {
                $result
            }
        }
    )+};
}
pub(super) use rule;

// Signed integers borrow the unsigned rules wherever the bits come out the same.
rule!(Sum for u8, u16, u32, u64, u128: |a, b| a.wrapping_add(b));
rule!(Prod for u8, u16, u32, u64, u128: |a, b| a.wrapping_mul(b));
rule!(Min for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128: |a, b| if a < b { a } else { b });
rule!(Max for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128: |a, b| if a > b { a } else { b });
rule!(Land for u8, u16, u32, u64, u128: |a, b| ((a != 0) & (b != 0)) as _);
rule!(Lor for u8, u16, u32, u64, u128: |a, b| (a | b != 0) as _);
rule!(Lxor for u8, u16, u32, u64, u128: |a, b| ((a != 0) ^ (b != 0)) as _);
rule!(Band for u8: |a, b| a & b);
rule!(Bor for u8: |a, b| a | b);
rule!(Bxor for u8: |a, b| a ^ b);

rule!(Sum for f32, f64: |a, b| a + b);
rule!(Prod for f32, f64: |a, b| a * b);
// The two choices differ only for zeros of both signs or for a NaN. Then their union is -0 or a NaN.
rule!(Min for f32, f64: |a, b| {
    let one = if a < b { a } else { b };
    let other = if b < a { b } else { a };
    Self::Element::from_bits(one.to_bits() | other.to_bits())
});
rule!(Max for f32, f64: |a, b| -Min::<Self::Element>::apply(-a, -b));

impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Rule for ComplexProd<T> {
    type Element = [T; 2];
    #[inline(always)]
    fn apply([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
        [a * c - b * d, a * d + b * c]
    }
}

/// Implements [`Divisible`] by way of a type that holds the divisor too.
macro_rules! divisible {
    ($($($type:ty),+ => $wide:ty;)*) => {$($(
        impl Divisible for $type {
            #[inline(always)]
            fn divided_by(self, divisor: usize) -> Self {
                (self as $wide / divisor as $wide) as Self
            }
        }
    )+)*};
}
divisible! {
    // Exact: a quotient of 32-bit integers is never rounded as far as the next whole number.
    u8, u16, u32, i8, i16, i32, f64 => f64;
    u64 => u64;
    i64, i128 => i128;
    u128 => u128;
    f32 => f32;
}
