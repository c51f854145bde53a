//! x87 arithmetic in integers, for numbers that neither overflow nor underflow.

use super::oracle::Float;

const BIAS: i32 = 16383 + 63;

#[derive(Clone, Copy)]
pub(super) enum Extended {
    /// A zero, an infinity or a NaN.
    Special(f64),
    /// `significand * 2^exponent`, with 64 significant bits.
    Normal { significand: i128, exponent: i32 },
}
use Extended::{Normal, Special};

impl Extended {
    pub(super) fn decode(bits: u128) -> Self {
        let sign = if bits >> 79 & 1 == 1 { -1 } else { 1 };
        match ((bits >> 64) as i32 & 0x7fff, bits as u64) {
            (0, 0) => Special(sign as f64 * 0.0),
            (0x7fff, 0x8000_0000_0000_0000) => Special(sign as f64 * f64::INFINITY),
            (0x7fff, _) => Special(f64::NAN),
            (field, digits) => {
                Normal { significand: sign * digits as i128, exponent: field - BIAS }
            }
        }
    }

    pub(super) fn encode(self) -> u128 {
        let magnitude = match self {
            Special(x) if x.is_nan() => return 0x7fff_c000 << 48,
            Special(0.0) => 0,
            Special(_) => 0x7fff_8000 << 48,
            Normal { significand, exponent } => {
                ((exponent + BIAS) as u128) << 64 | significand.unsigned_abs()
            }
        };
        u128::from(self.class().is_sign_negative()) << 79 | magnitude
    }

    /// Rounds `digits * 2^exponent` to nearest even.
    fn round(negative: bool, digits: u128, exponent: i32) -> Self {
        if digits == 0 {
            return Special(0.0);
        }
        let shift = digits.leading_zeros();
        let (kept, lost) = ((digits << shift) >> 64, (digits << shift) as u64);
        let kept = kept + u128::from(lost > 1 << 63 || (lost == 1 << 63 && kept % 2 == 1));
        let carry = (kept >> 64) as i32;
        let significand = (kept >> carry) as i128 * if negative { -1 } else { 1 };
        Normal { significand, exponent: exponent + 64 - shift as i32 + carry }
    }

    /// A double that behaves like `self` beside a special value.
    fn class(self) -> f64 {
        match self {
            Special(x) => x,
            Normal { significand, .. } => significand.signum() as f64,
        }
    }
}

impl Float for Extended {
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (
                Normal { significand: a, exponent: high },
                Normal { significand: b, exponent: low },
            ) => {
                if high < low {
                    return other.plus(self);
                }
                // What falls off the 60 guard bits survives as the lowest one.
                let (b, gap) = (b << 60, (high - low).min(126));
                let sum = (a << 60) + (b >> gap | i128::from(b >> gap << gap != b));
                Self::round(sum < 0, sum.unsigned_abs(), high - 60)
            }
            (normal @ Normal { .. }, Special(0.0)) | (Special(0.0), normal @ Normal { .. }) => {
                normal
            }
            _ => Special(self.class() + other.class()),
        }
    }

    fn times(self, other: Self) -> Self {
        match (self, other) {
            (Normal { significand: a, exponent: x }, Normal { significand: b, exponent: y }) => {
                Self::round((a < 0) != (b < 0), a.unsigned_abs() * b.unsigned_abs(), x + y)
            }
            _ => Special(self.class() * other.class()),
        }
    }

    fn over(self, divisor: usize) -> Self {
        let Normal { significand, exponent } = self else { return self };
        let (digits, divisor) = (significand.unsigned_abs() << 64, divisor as u128);
        let inexact = u128::from(!digits.is_multiple_of(divisor));
        Self::round(significand < 0, (digits / divisor) | inexact, exponent - 64)
    }

    fn negated(self) -> Self {
        match self {
            Special(x) => Special(-x),
            Normal { significand, exponent } => Normal { significand: -significand, exponent },
        }
    }

    fn is_nan(self) -> bool {
        self.class().is_nan()
    }

    fn below(self, other: Self) -> bool {
        match (self, other) {
            (Normal { .. }, Normal { .. }) => self.plus(other.negated()).class() < 0.0,
            _ => self.class().total_cmp(&other.class()).is_lt(),
        }
    }
}
