//! The arithmetic on single elements, which `loops` applies to arrays.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use half::{bf16, f16};

/// One operation on one type of element.
pub(crate) trait BinaryOp {
    /// Any bits are a valid element, and its size is a power of two up to a cache line.
    type Element: Copy;
    fn apply(a: Self::Element, b: Self::Element) -> Self::Element;
}

/// An element that can be averaged.
pub(crate) trait Divisible: Copy {
    fn divided_by(self, divisor: usize) -> Self;
}

/// A conversion between float32 and a 16-bit float.
pub(crate) trait Conversion {
    type From: Copy;
    type To;
    fn apply(value: Self::From) -> Self::To;
}

macro_rules! operations {
    ($($name:ident)*) => {$(pub(crate) struct $name<T>(PhantomData<T>);)*};
}
operations!(Sum Prod Min Max Land Lor Lxor Band Bor Bxor Widen Narrow);

/// Implements [`BinaryOp`] for an operation on each of some types.
macro_rules! binary_op {
    ($operation:ident for $($type:ty),+: |$a:ident, $b:ident| $result:expr) => {$(
        impl BinaryOp for $operation<$type> {
            type Element = $type;
            #[inline(always)]
            fn apply($a: $type, $b: $type) -> $type {
                $result
            }
        }
    )+};
}
pub(crate) use binary_op;

// Signed integers use the unsigned operations wherever the bits come out the same.
binary_op!(Sum for u8, u16, u32, u64, u128: |a, b| a.wrapping_add(b));
binary_op!(Prod for u8, u16, u32, u64, u128: |a, b| a.wrapping_mul(b));
binary_op!(Min for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128: |a, b| if a < b { a } else { b });
binary_op!(Max for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128: |a, b| if a > b { a } else { b });
binary_op!(Land for u8, u16, u32, u64, u128: |a, b| ((a != 0) & (b != 0)) as _);
binary_op!(Lor for u8, u16, u32, u64, u128: |a, b| (a | b != 0) as _);
binary_op!(Lxor for u8, u16, u32, u64, u128: |a, b| ((a != 0) ^ (b != 0)) as _);
binary_op!(Band for u8: |a, b| a & b);
binary_op!(Bor for u8: |a, b| a | b);
binary_op!(Bxor for u8: |a, b| a ^ b);

/// Given two NaNs, the CPU picks one by the order of the operands, which the compiler may swap in one
/// loop and not in another. So the first is given twice. `in_order` does without the comparison.
#[cfg(not(target_arch = "x86_64"))]
mod portable {
    use super::*;

    binary_op!(Sum for f32, f64: |a, b| a + if a.is_nan() { a } else { b });
    binary_op!(Prod for f32, f64: |a, b| a * if a.is_nan() { a } else { b });

    impl<T: Copy + std::ops::Neg<Output = T>> BinaryOp for Prod<[T; 2]>
    where
        Sum<T>: BinaryOp<Element = T>,
        Prod<T>: BinaryOp<Element = T>,
    {
        type Element = [T; 2];
        #[inline(always)]
        fn apply([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
            let (plus, times) = (Sum::<T>::apply, Prod::<T>::apply);
            [plus(times(a, c), -times(b, d)), plus(times(a, d), times(b, c))]
        }
    }
}

// `one` and `other` differ only for zeros of both signs or a NaN. Their OR is then -0 or a NaN.
binary_op!(Min for f32, f64: |a, b| {
    let one = if a < b { a } else { b };
    let other = if b < a { b } else { a };
    Self::Element::from_bits(one.to_bits() | other.to_bits())
});
binary_op!(Max for f32, f64: |a, b| -Min::<Self::Element>::apply(-a, -b));

/// Implements [`Divisible`] by dividing in a type that is wide enough for the divisor too.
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
    // This is exact: in f64, a quotient of 32-bit integers is never rounded up to the next whole number.
    u8, u16, u32, i8, i16, i32, f64 => f64;
    u64 => u64;
    i64, i128 => i128;
    u128 => u128;
    f32 => f32;
}

macro_rules! conversion {
    ($name:ty: |$value:ident: $from:ty| -> $to:ty $result:block) => {
        impl Conversion for $name {
            type From = $from;
            type To = $to;
            #[inline(always)]
            fn apply($value: $from) -> $to $result
        }
    };
}
conversion!(Widen<f16>: |value: f16| -> f32 { value.to_f32() });
conversion!(Narrow<f16>: |value: f32| -> f16 { f16::from_f32(value) });
// The `half` crate's conversions of bfloat16 branch. These two vectorise well. Every NaN is narrowed
// to the same one, so the order of a sum's operands does not show.
conversion!(Widen<bf16>: |value: bf16| -> f32 { f32::from_bits(u32::from(value.to_bits()) << 16) });
conversion!(Narrow<bf16>: |value: f32| -> bf16 {
    const NAN: u32 = 0x7fc0 << 16;
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if value.is_nan() { NAN } else { rounded } >> 16) as u16)
});
binary_op!(Sum for bf16: |a, b| {
    Narrow::<bf16>::apply(Widen::<bf16>::apply(a) + Widen::<bf16>::apply(b))
});
binary_op!(Sum for f16: |a, b| {
    f16::from_f32(a.to_f32() + if a.is_nan() { a } else { b }.to_f32())
});
