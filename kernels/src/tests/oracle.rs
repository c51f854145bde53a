//! Reductions one element at a time, sharing no code with the kernels.

use super::extended::Extended;
use plenum_components::{
    Datatype::{self, *},
    Op::{self, *},
};

pub(super) fn is_integer(datatype: Datatype) -> bool {
    datatype.to_string().contains("int")
}

/// The type of a complex number's parts; any other type is its own.
pub(super) fn part(datatype: Datatype) -> Datatype {
    datatype.to_string().trim_end_matches("_complex").parse().unwrap()
}

/// The bits in the exponent and in the fraction of a real number.
pub(super) fn float_format(part: Datatype) -> Option<(usize, usize)> {
    Some(match part {
        Float16 => (5, 10),
        Bfloat16 => (8, 7),
        Float32 => (8, 23),
        Float64 => (11, 52),
        Float128 => (15, 64),
        _ => return None,
    })
}

pub(super) fn supports(datatype: Datatype, op: Op) -> bool {
    let exists = part(datatype) != Float128 || cfg!(target_arch = "x86_64");
    exists
        && match op {
            Sum | Prod | Avg => true,
            Min | Max => part(datatype) == datatype,
            Land | Lor | Lxor | Band | Bor | Bxor => is_integer(datatype),
            _ => false,
        }
}

/// Reduces inputs that hold one `u128` of bits for each real number or integer.
pub(super) fn reduce(
    datatype: Datatype,
    op: Op,
    inputs: &[Vec<u128>],
    divisor: usize,
) -> Vec<u128> {
    let case = Case { op, inputs, divisor, complex: part(datatype) != datatype };
    match part(datatype) {
        Float16 => case.floats(|x| widen(x, 10), |x| narrow(x, 10)),
        Bfloat16 => case.floats(|x| widen(x, 7), |x| narrow(x, 7)),
        Float32 => case.floats(|x| f32::from_bits(x as u32), |x| x.to_bits().into()),
        Float64 => case.floats(|x| f64::from_bits(x as u64), |x| x.to_bits().into()),
        Float128 => case.floats(Extended::decode, Extended::encode),
        _ => case.integers(8 * datatype.size(), datatype.to_string().starts_with("int")),
    }
}

pub(super) fn is_nan(part: Datatype, bits: u128) -> bool {
    match part {
        Float16 => widen(bits, 10).is_nan(),
        Bfloat16 => widen(bits, 7).is_nan(),
        Float32 => f32::from_bits(bits as u32).is_nan(),
        Float64 => f64::from_bits(bits as u64).is_nan(),
        Float128 => Extended::decode(bits).is_nan() && bits >> 80 == 0,
        _ => false,
    }
}

pub(super) trait Float: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, divisor: usize) -> Self;
    fn negated(self) -> Self;
    fn is_nan(self) -> bool;
    fn below(self, other: Self) -> bool;
}

macro_rules! native {
    ($($type:ty)*) => {$(
        impl Float for $type {
            fn plus(self, other: Self) -> Self { self + other }
            fn times(self, other: Self) -> Self { self * other }
            fn over(self, divisor: usize) -> Self { self / divisor as Self }
            fn negated(self) -> Self { -self }
            fn is_nan(self) -> bool { <$type>::is_nan(self) }
            fn below(self, other: Self) -> bool { self.total_cmp(&other).is_lt() }
        }
    )*};
}
native!(f32 f64);

struct Case<'a> {
    op: Op,
    inputs: &'a [Vec<u128>],
    divisor: usize,
    complex: bool,
}

impl Case<'_> {
    fn integers(&self, bits: usize, signed: bool) -> Vec<u128> {
        let spare = 128 - bits;
        let extend = |x: u128| (x << spare) as i128 >> spare;
        let reduce = |index: usize| {
            let values = self.inputs.iter().map(|input| input[index]);
            let trues = values.clone().filter(|&x| x != 0).count();
            let sum = values.clone().fold(0, u128::wrapping_add) << spare >> spare;
            let total = match (self.op, signed) {
                (Sum, _) => sum,
                (Avg, false) => sum / self.divisor as u128,
                (Avg, true) => (extend(sum) / self.divisor as i128) as u128,
                (Prod, _) => values.fold(1, u128::wrapping_mul),
                (Min, false) => values.min().unwrap(),
                (Max, false) => values.max().unwrap(),
                (Min, true) => values.map(extend).min().unwrap() as u128,
                (Max, true) => values.map(extend).max().unwrap() as u128,
                (Land, _) => (trues == self.inputs.len()).into(),
                (Lor, _) => (trues > 0).into(),
                (Lxor, _) => trues as u128 % 2,
                (Band, _) => values.fold(!0, |a, b| a & b),
                (Bor, _) => values.fold(0, |a, b| a | b),
                (Bxor, _) => values.fold(0, |a, b| a ^ b),
                _ => unreachable!(),
            };
            total << spare >> spare
        };
        (0..self.inputs[0].len()).map(reduce).collect()
    }

    fn floats<F: Float>(&self, decode: fn(u128) -> F, encode: fn(F) -> u128) -> Vec<u128> {
        let decoded = self.inputs.iter().map(|input| input.iter().map(|&x| decode(x)).collect());
        let step = |a: &[F], b: &[F], i: usize| match self.op {
            Sum | Avg => a[i].plus(b[i]),
            Prod if !self.complex => a[i].times(b[i]),
            Prod if i.is_multiple_of(2) => {
                a[i].times(b[i]).plus(a[i + 1].times(b[i + 1]).negated())
            }
            Prod => a[i - 1].times(b[i]).plus(a[i].times(b[i - 1])),
            _ if a[i].is_nan() => a[i],
            _ if b[i].is_nan() => b[i],
            _ if a[i].below(b[i]) == (self.op == Min) => a[i],
            _ => b[i],
        };
        let total = decoded.reduce(|a: Vec<F>, b| (0..a.len()).map(|i| step(&a, &b, i)).collect());
        let divisor = if self.op == Avg { self.divisor } else { 1 };
        total.unwrap().into_iter().map(|x| encode(x.over(divisor))).collect()
    }
}

/// The value of a 16-bit float's magnitude, with infinity taken as the next power of two.
fn magnitude(bits: u128, fraction_bits: i32) -> f64 {
    let one = 1 << fraction_bits;
    let (field, fraction) = (bits as i32 >> fraction_bits, bits as i32 % one);
    let bias = (1 << (14 - fraction_bits)) - 1;
    let digits = if field == 0 { fraction } else { one + fraction };
    f64::from(digits) * 2f64.powi(field.max(1) - bias - fraction_bits)
}

fn infinity(fraction_bits: i32) -> u128 {
    0x7fff >> fraction_bits << fraction_bits
}

fn widen(bits: u128, fraction_bits: i32) -> f32 {
    let value = match (bits & 0x7fff).cmp(&infinity(fraction_bits)) {
        std::cmp::Ordering::Less => magnitude(bits & 0x7fff, fraction_bits) as f32,
        std::cmp::Ordering::Equal => f32::INFINITY,
        std::cmp::Ordering::Greater => f32::NAN,
    };
    if bits >> 15 == 1 { -value } else { value }
}

/// Rounds by searching for the two neighbours.
fn narrow(value: f32, fraction_bits: i32) -> u128 {
    if value.is_nan() {
        return 0x7fff;
    }
    let (target, at) = (f64::from(value.abs()), |bits| magnitude(bits, fraction_bits));
    let (mut low, mut high) = (0, infinity(fraction_bits));
    while high - low > 1 {
        let middle = (low + high) / 2;
        (low, high) = if at(middle) <= target { (middle, high) } else { (low, middle) };
    }
    let halfway = (at(low) + at(high)) / 2.0;
    let up = target > halfway || (target == halfway && low % 2 == 1);
    u128::from(value.is_sign_negative()) << 15 | if up { high } else { low }
}
