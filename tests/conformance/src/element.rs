//! The elements of a case: their values, and their reduction one by one, without the library's kernels.
//!
//! Floats are chosen so that every order of operands is exact, and so gives the same bits.

use std::sync::Arc;

use fastrand::Rng;
use plenum::{
    Datatype::{self, *},
    Op, Result, bf16, f16,
    raw::{Combine, Reduction},
};
use plenum_components::mix;

/// Values repeat after so many elements, which keeps the oracle cheap. A prime divides no fragment's length.
const PERIOD: usize = 127;

const SIGNED: [Datatype; 5] = [Int8, Int16, Int32, Int64, Int128];
const UNSIGNED: [Datatype; 5] = [Uint8, Uint16, Uint32, Uint64, Uint128];
const REAL: [Datatype; 4] = [Float16, Bfloat16, Float32, Float64];
const COMPLEX: [Datatype; 2] = [Float32Complex, Float64Complex];

/// Complex numbers take the first three, and real ones the first five.
const OPS: [Op; 11] = {
    use Op::*;
    [Sum, Prod, Avg, Min, Max, Land, Lor, Lxor, Band, Bor, Bxor]
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Element {
    /// So many bytes, which a user-defined reduction adds one by one.
    Bytes(usize),
    Integer(Datatype, Op),
    Float(Datatype, Op),
}

struct AddBytes(usize);

impl Combine for AddBytes {
    fn element_size(&self) -> usize {
        self.0
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        assert!(total.len().is_multiple_of(self.0), "an element was cut in two");
        total.iter_mut().zip(next).for_each(|(total, next)| *total = total.wrapping_add(*next));
        Ok(())
    }
}

/// One of `choices`, at random.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Element {
    pub(crate) fn draw(rng: &mut Rng, reduced: bool) -> Self {
        match rng.u8(..8) {
            _ if !reduced => Self::Bytes(pick(rng, &[1, 1, 3, 4, 8])),
            0 => Self::Bytes(pick(rng, &[3, 24, 200, 1500])),
            1 | 2 => Self::Integer(pick(rng, &SIGNED), pick(rng, &OPS)),
            3 | 4 => Self::Integer(pick(rng, &UNSIGNED), pick(rng, &OPS[..5])),
            5 | 6 => Self::Float(pick(rng, &REAL), pick(rng, &OPS[..5])),
            _ => Self::Float(pick(rng, &COMPLEX), pick(rng, &OPS[..3])),
        }
    }

    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bytes(size) => size,
            Self::Integer(datatype, _) | Self::Float(datatype, _) => datatype.size(),
        }
    }

    pub(crate) fn reduction(self, members: usize) -> Reduction {
        match self {
            Self::Bytes(size) => Reduction::custom(Arc::new(AddBytes(size))),
            Self::Integer(datatype, op) | Self::Float(datatype, op) => {
                Reduction::builtin(datatype, op).expect("the pair is supported").over(members)
            }
        }
    }

    /// Writes `member`'s input that `seed` stands for.
    pub(crate) fn write_input(self, out: &mut [u8], seed: u64, member: usize) {
        self.repeat(out, |out| match self {
            Self::Bytes(_) => Rng::with_seed(mix(seed, member as u64)).fill(out),
            _ => self.write_numbers(out, seed, member..member + 1, false),
        });
    }

    /// Writes the reduction of the inputs of the first so many `members`.
    pub(crate) fn write_reduction(self, out: &mut [u8], seed: u64, members: usize) {
        self.repeat(out, |out| {
            let Self::Bytes(_) = self else {
                return self.write_numbers(out, seed, 0..members, true);
            };
            out.fill(0);
            let mut input = out.to_vec();
            for member in 0..members {
                self.write_input(&mut input, seed, member);
                out.iter_mut().zip(&input).for_each(|(sum, byte)| *sum = sum.wrapping_add(*byte));
            }
        });
    }

    /// Fills `out` with copies of what `write` puts at its start.
    fn repeat(self, out: &mut [u8], write: impl FnOnce(&mut [u8])) {
        let period = PERIOD * self.size();
        let (first, rest) = out.split_at_mut(period.min(out.len()));
        write(first);
        rest.chunks_mut(period).for_each(|copy| copy.copy_from_slice(&first[..copy.len()]));
    }

    fn write_numbers(
        self,
        out: &mut [u8],
        seed: u64,
        members: std::ops::Range<usize>,
        reduced: bool,
    ) {
        for (index, out) in out.chunks_exact_mut(self.size()).enumerate() {
            let place = mix(seed, index as u64);
            let draws = members.clone().map(|member| (member, mix(place, member as u64)));
            match self {
                Self::Integer(datatype, op) => {
                    let mut values = draws.map(|(_, draw)| integer(datatype, op, place, draw));
                    let value = if reduced {
                        fold_integers(datatype, op, values)
                    } else {
                        values.next().unwrap()
                    };
                    out.copy_from_slice(&value.to_le_bytes()[..out.len()]);
                }
                Self::Float(datatype, op) => {
                    let values = draws.map(|(member, draw)| float(datatype, op, member, draw));
                    write_float(out, datatype, fold_floats(op, values));
                }
                Self::Bytes(_) => unreachable!(),
            }
        }
    }
}

/// Cuts `value` to the type's width, and extends it again with its sign if it has one.
fn wrap(datatype: Datatype, value: u128) -> u128 {
    let spare = 128 - 8 * datatype.size();
    if SIGNED.contains(&datatype) {
        ((value << spare) as i128 >> spare) as u128
    } else {
        value << spare >> spare
    }
}

/// An input that keeps the result of `op` from being the same everywhere.
fn integer(datatype: Datatype, op: Op, place: u64, draw: u64) -> u128 {
    let bits = u128::from(draw) << 64 | u128::from(draw.rotate_left(23));
    let value = match op {
        Op::Prod => bits | 1,
        Op::Land | Op::Lor | Op::Lxor if draw % 8 < place % 9 => 0,
        Op::Band => !(1 << (draw % (8 * datatype.size() as u64))),
        Op::Bor => 1 << (draw % (8 * datatype.size() as u64)),
        _ => bits,
    };
    wrap(datatype, value)
}

fn fold_integers(datatype: Datatype, op: Op, values: impl ExactSizeIterator<Item = u128>) -> u128 {
    let (members, signed) = (values.len(), SIGNED.contains(&datatype));
    let order = |&value: &u128| if signed { value ^ 1 << 127 } else { value };
    let truths =
        |values: &mut dyn Iterator<Item = u128>| values.filter(|&value| value != 0).count();
    let mut values = values;
    match op {
        Op::Sum => values.fold(0, u128::wrapping_add),
        Op::Prod => values.fold(1, u128::wrapping_mul),
        Op::Avg => match wrap(datatype, values.fold(0, u128::wrapping_add)) {
            sum if signed => (sum as i128 / members as i128) as u128,
            sum => sum / members as u128,
        },
        Op::Min => values.min_by_key(order).unwrap(),
        Op::Max => values.max_by_key(order).unwrap(),
        Op::Land => (truths(&mut values) == members).into(),
        Op::Lor => (truths(&mut values) > 0).into(),
        Op::Lxor => truths(&mut values) as u128 % 2,
        Op::Band => values.fold(!0, |a, b| a & b),
        Op::Bor => values.fold(0, |a, b| a | b),
        Op::Bxor => values.fold(0, |a, b| a ^ b),
        _ => unreachable!("{op} is not served"),
    }
}

/// A real and an imaginary part. Sums of 64 fit bfloat16, and no part of a product is zero, whose
/// sign would depend on the order.
fn float(datatype: Datatype, op: Op, member: usize, draw: u64) -> [f64; 2] {
    let small = |draw: u64| (draw % 7) as f64 - 3.0;
    let [re, im] = match op {
        Op::Prod if COMPLEX.contains(&datatype) => {
            let [re, im] = if member < 4 { [2.0, 1.0] } else { [1.0, 0.0] };
            [[re, im], [-im, re], [-re, -im], [im, -re]][draw as usize % 4]
        }
        Op::Prod => [[1.0, -1.0, 2.0, -0.5][draw as usize % if member < 12 { 4 } else { 2 }], 0.0],
        Op::Min | Op::Max => [(draw % 255) as f64 - 127.0, 0.0],
        _ => [small(draw), small(draw >> 32)],
    };
    [re, im]
}

fn fold_floats(op: Op, values: impl ExactSizeIterator<Item = [f64; 2]>) -> [f64; 2] {
    let divisor = if op == Op::Avg { values.len() as f64 } else { 1.0 };
    let combine = |[a, b]: [f64; 2], [c, d]: [f64; 2]| match op {
        Op::Prod => [a * c - b * d, a * d + b * c],
        Op::Min => [a.min(c), 0.0],
        Op::Max => [a.max(c), 0.0],
        _ => [a + c, b + d],
    };
    values.reduce(combine).unwrap().map(|part| part / divisor)
}

fn write_float(out: &mut [u8], datatype: Datatype, [re, im]: [f64; 2]) {
    match datatype {
        Float16 => out.copy_from_slice(&f16::from_f64(re).to_le_bytes()),
        Bfloat16 => out.copy_from_slice(&bf16::from_f64(re).to_le_bytes()),
        Float32 => out.copy_from_slice(&(re as f32).to_le_bytes()),
        Float64 => out.copy_from_slice(&re.to_le_bytes()),
        Float32Complex => {
            out.copy_from_slice([re as f32, im as f32].map(f32::to_le_bytes).as_flattened())
        }
        _ => out.copy_from_slice([re, im].map(f64::to_le_bytes).as_flattened()),
    }
}
