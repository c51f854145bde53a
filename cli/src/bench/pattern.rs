//! Inputs whose results are known without asking the library.
//!
//! Data repeats with a prime period, so a fragment or block at the wrong offset shows. In a reduction
//! at most four ranks give an element a value from 1 to 3, and the rest give a neutral one, so the
//! result is exact in every type, in any order and with any number of ranks.

use half::{bf16, f16};
use plenum::{Datatype, Op};
use plenum_components::mix;

const PERIOD: usize = 1021;

/// One period of the bytes that `from` sends as its block number `block`.
pub(super) fn moved(seed: u64, from: usize, block: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(mix(mix(seed, from as u64), block as u64));
    let mut tile = vec![0; PERIOD];
    random.fill(&mut tile);
    tile
}

/// The first offset at which `bytes` differ from `tile` repeated.
pub(super) fn first_difference(bytes: &[u8], tile: &[u8]) -> Option<usize> {
    let (number, part) =
        bytes.chunks(PERIOD).enumerate().find(|(_, part)| !tile.starts_with(part))?;
    Some(number * PERIOD + part.iter().zip(tile).position(|(got, wanted)| got != wanted)?)
}

/// The inputs and the expected result of one block of a reduction over `inputs` ranks.
pub(super) struct Reduced {
    pub(super) seed: u64,
    pub(super) datatype: Datatype,
    pub(super) op: Op,
    pub(super) inputs: usize,
    /// How many of them, from the first, are in the result: fewer than all in a scan.
    pub(super) operands: usize,
}

impl Reduced {
    fn value(&self, input: usize, index: usize) -> f64 {
        if (input + index).is_multiple_of(self.inputs.div_ceil(4)) {
            return (1 + mix(mix(self.seed, input as u64), index as u64) % 1009 % 3) as f64;
        }
        match self.op {
            Op::Prod => 1.0,
            Op::Min => 4.0,
            _ => 0.0,
        }
    }

    fn result(&self, index: usize) -> f64 {
        let values = (0..self.operands).map(|input| self.value(input, index));
        let is_integer = self.datatype as u8 <= Datatype::Uint128 as u8;
        match self.op {
            Op::Prod => values.product(),
            Op::Min => values.fold(f64::MAX, f64::min),
            Op::Max => values.fold(f64::MIN, f64::max),
            Op::Avg if is_integer => (values.sum::<f64>() / self.operands as f64).trunc(),
            Op::Avg => values.sum::<f64>() / self.operands as f64,
            _ => values.sum(),
        }
    }

    /// One period of the data of rank `input`, cut to at most `len` bytes.
    pub(super) fn input(&self, input: usize, len: usize) -> Vec<u8> {
        let size = self.datatype.size();
        let mut tile = vec![0; len.min(PERIOD * size)];
        for (index, element) in tile.chunks_exact_mut(size).enumerate() {
            encode(self.datatype, self.value(input, index), element);
        }
        tile
    }

    /// What is wrong with `bytes` as the result, if anything.
    pub(super) fn mismatch(&self, bytes: &[u8]) -> Option<String> {
        let size = self.datatype.size();
        let wanted: Vec<_> =
            (0..PERIOD.min(bytes.len() / size)).map(|at| self.result(at)).collect();
        let rounding = match (self.op, size) {
            (Op::Avg, 2) => 1e-2,
            (Op::Avg, _) => 1e-6,
            _ => 0.0,
        };
        // A period with the same bytes as the first need not be decoded again.
        let periods = bytes.chunks(PERIOD * size).enumerate();
        let distinct =
            periods.filter(|&(number, period)| number == 0 || !bytes.starts_with(period));
        for (number, period) in distinct {
            let elements = period.chunks_exact(size).map(|element| decode(self.datatype, element));
            for (at, (got, wanted)) in (number * PERIOD..).zip(elements.zip(&wanted)) {
                if got.is_nan() || (got - wanted).abs() > wanted * rounding {
                    return Some(format!("element {at} is {got}, not {wanted}"));
                }
            }
        }
        None
    }
}

/// The type of a complex number's parts. The patterns leave the imaginary one zero.
fn part_of(datatype: Datatype) -> Option<Datatype> {
    match datatype {
        Datatype::Float32Complex => Some(Datatype::Float32),
        Datatype::Float64Complex => Some(Datatype::Float64),
        Datatype::Float128Complex => Some(Datatype::Float128),
        _ => None,
    }
}

/// A `long double` has this many bits below its exponent, and this many of those are fraction.
const LONG_DOUBLE: (u32, u32) = if cfg!(target_arch = "x86_64") { (64, 63) } else { (112, 112) };
const LONG_DOUBLE_BIAS: i32 = 16383;

/// Writes a small `value`, not negative, into a zeroed `element`.
fn encode(datatype: Datatype, value: f64, element: &mut [u8]) {
    let datatype = part_of(datatype).unwrap_or(datatype);
    let bits: u128 = match datatype {
        _ if value == 0.0 => 0,
        Datatype::Float16 => f16::from_f64(value).to_bits().into(),
        Datatype::Bfloat16 => bf16::from_f64(value).to_bits().into(),
        Datatype::Float32 => (value as f32).to_bits().into(),
        Datatype::Float64 => value.to_bits().into(),
        Datatype::Float128 => {
            let ((below, fraction), power) = (LONG_DOUBLE, (value as u64).ilog2());
            let significand = (value as u128) << (fraction - power) & ((1 << below) - 1);
            u128::from(power + LONG_DOUBLE_BIAS as u32) << below | significand
        }
        _ => value as u128,
    };
    element[..datatype.size()].copy_from_slice(&bits.to_le_bytes()[..datatype.size()]);
}

/// The value of `element`. One that no pattern can give, as with an imaginary part, may read as NaN.
fn decode(datatype: Datatype, element: &[u8]) -> f64 {
    if let Some(part) = part_of(datatype) {
        let (real, imaginary) = element.split_at(part.size());
        return if decode(part, imaginary) == 0.0 { decode(part, real) } else { f64::NAN };
    }
    let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    match datatype {
        Datatype::Float16 => f16::from_bits(bits as u16).into(),
        Datatype::Bfloat16 => bf16::from_bits(bits as u16).into(),
        Datatype::Float32 => f32::from_bits(bits as u32).into(),
        Datatype::Float64 => f64::from_bits(bits as u64),
        Datatype::Float128 => {
            let (below, fraction) = LONG_DOUBLE;
            let significand = (bits & ((1 << fraction) - 1) | 1 << fraction) as f64;
            match i32::from((bits >> below) as i16) {
                0 => 0.0,
                ..0 => f64::NAN,
                exponent => significand * 2f64.powi(exponent - LONG_DOUBLE_BIAS - fraction as i32),
            }
        }
        _ => bits as f64,
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn one_wrong_element_is_found_wherever_it_is() {
        for &datatype in Datatype::VARIANTS {
            let (block, size) = (
                Reduced { seed: 7, datatype, op: Op::Max, inputs: 1, operands: 1 },
                datatype.size(),
            );
            let right = block.input(0, usize::MAX).repeat(3);
            assert_eq!(block.mismatch(&right), None, "{datatype}");
            for index in [0, PERIOD, 3 * PERIOD - 1] {
                let mut wrong = right.clone();
                encode(datatype, 5.0, &mut wrong[index * size..][..size]);
                let mismatch = block.mismatch(&wrong).unwrap();
                assert!(mismatch.starts_with(&format!("element {index} is 5, not")), "{mismatch}");
            }
        }
    }

    #[test]
    fn a_block_from_the_wrong_rank_or_offset_is_found() {
        let (tile, bytes) = (moved(1, 2, 3), moved(1, 2, 3).repeat(9));
        assert_eq!(first_difference(&bytes[..5000], &tile), None);
        assert!(first_difference(&bytes[4096..], &tile).is_some());
        assert!(first_difference(&bytes, &moved(1, 3, 2)).is_some());
    }
}
