//! The kernels against a scalar oracle, at every vector level that this CPU runs.

mod extended;
mod harness;
mod oracle;

use super::blocks::{BLOCK, CUSTOM_BLOCK};
use super::level::Level;
use super::reduction::Kind;
use super::{Combine, Reduction, Store, table};
use harness::{Guarded, Random};
use plenum_components::{
    Datatype::{self, *},
    ErrorKind, Op, Result, error,
};
use std::sync::Arc;
use strum::VariantArray;

fn pairs() -> impl Iterator<Item = (Datatype, Op)> {
    Datatype::VARIANTS
        .iter()
        .flat_map(|&datatype| Op::VARIANTS.iter().map(move |&op| (datatype, op)))
}

fn levels() -> impl Iterator<Item = Level> {
    Level::VARIANTS.iter().copied().filter(|&level| level <= Level::widest())
}

fn at_level(datatype: Datatype, op: Op, level: Level) -> Reduction {
    let kernel = Box::leak(Box::new(table::kernel(datatype, op, level).unwrap()));
    Reduction(Kind::Builtin { kernel, divisor: 1 })
}

/// Checks the result of every level, which must agree bit for bit. The oracle does not say which NaN.
fn check(
    random: &mut Random,
    (datatype, op): (Datatype, Op),
    inputs: &[Vec<u128>],
    members: usize,
) {
    let (expected, part) = (oracle::reduce(datatype, op, inputs, members), oracle::part(datatype));
    let mut first = None;
    for level in levels() {
        let reduction = at_level(datatype, op, level).over(members);
        let result = random.reduce_values(&reduction, inputs);
        for (index, (&got, &wanted)) in result.iter().zip(&expected).enumerate() {
            assert!(
                got == wanted || oracle::is_nan(part, got) && oracle::is_nan(part, wanted),
                "{reduction:?} over {members} at {level:?}, element {index} of {:x?}: \
                 got {got:x}, wanted {wanted:x}",
                inputs.iter().map(|input| input[index]).collect::<Vec<_>>(),
            );
        }
        assert!(*first.get_or_insert(result.clone()) == result, "{reduction:?} at {level:?}");
    }
}

#[test]
fn every_pair_matches_the_oracle() {
    let mut random = Random::new();
    for (datatype, op) in pairs().filter(|&(datatype, op)| oracle::supports(datatype, op)) {
        let part = oracle::part(datatype);
        for count in [1, 2, 2, 3, 4, 9].repeat(8) {
            let bytes = random.pick(&[64, 300, 300, 3 * BLOCK]);
            let values = random.below(bytes / datatype.size() + 1) * datatype.size() / part.size();
            let input = |_| (0..values).map(|_| random.value(part)).collect();
            let inputs: Vec<Vec<u128>> = (0..count).map(input).collect();
            let members = random.pick(&[1, count, count, 7, 200, 70_001]);
            check(&mut random, (datatype, op), &inputs, members);
        }
    }
}

/// Both signs of zero, one, infinity, two quiet NaNs and a signalling one.
fn special_values(part: Datatype) -> Vec<u128> {
    let (exponent_bits, fraction_bits) = oracle::float_format(part).unwrap();
    let leading_one = u128::from(part == Float128) << 63;
    let number = |exponent: u128| exponent << fraction_bits | leading_one;
    let (infinity, one) =
        (number((1 << exponent_bits) - 1), number((1 << (exponent_bits - 1)) - 1));
    let quiet = infinity | 1 << (fraction_bits - 1 - usize::from(part == Float128));
    let positive = [0, one, infinity, quiet, quiet | 5, infinity | 2];
    [positive, positive.map(|bits| bits | 1 << (exponent_bits + fraction_bits))].concat()
}

/// Ranks reduce the same inputs into destinations of their own, so an element may fall in a vector on
/// one rank and in a scalar head or tail on another.
#[test]
fn every_element_has_the_same_bits_wherever_it_lies() {
    let mut random = Random::new();
    let floats = pairs().filter(|&(datatype, _)| !oracle::is_integer(datatype));
    for (datatype, op) in floats.filter(|&(datatype, op)| oracle::supports(datatype, op)) {
        let part = oracle::part(datatype);
        let (special, parts) = (special_values(part), datatype.size() / part.size());
        let reductions: Vec<_> = levels().map(|level| at_level(datatype, op, level)).collect();
        for (a, b) in special.iter().flat_map(|&a| special.iter().map(move |&b| (a, b))) {
            for count in [2, 3] {
                let mut element = |first| [first, random.pick(&special)][..parts].to_vec();
                let elements = [element(a), element(b), element(special[9])];
                let mut first = None;
                for reduction in reductions.iter().cycle().take(3 * reductions.len()) {
                    let length = 1 + random.below(300 / datatype.size());
                    let inputs: Vec<_> =
                        elements[..count].iter().map(|one| one.repeat(length)).collect();
                    let result = random.reduce_values(&reduction.clone().over(count), &inputs);
                    let first = first.get_or_insert_with(|| result[..parts].to_vec());
                    assert!(
                        result == first.repeat(length),
                        "{reduction:?} of {elements:x?}: {first:x?}, then {result:x?}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_sum_and_product_keeps_the_sign_and_payload_of_the_first_nan() {
    for (datatype, op) in
        [Float16, Float32, Float64].into_iter().flat_map(|it| [(it, Op::Sum), (it, Op::Prod)])
    {
        let special = special_values(datatype);
        let (one, nan, other) = (special[1], special[4], special[9]);
        for (a, b, expected) in [(nan, other, nan), (other, nan, other), (one, nan, nan)] {
            assert_eq!(reduce(datatype, op, &[a, b]), expected, "{op} of {a:x} and {b:x}");
        }
    }
}

#[test]
fn every_16_bit_float_is_converted_and_rounded_right() {
    let mut random = Random::new();
    for datatype in [Float16, Bfloat16] {
        let all: Vec<u128> = (0..=0xffff).collect();
        let adjacent = all.iter().map(|bits| bits ^ 1).collect();
        check(&mut random, (datatype, Op::Sum), &[all.clone(), adjacent], 1);
        check(&mut random, (datatype, Op::Avg), &[all], 3);
    }
}

#[test]
fn other_pairs_are_refused_by_name() {
    for (datatype, op) in pairs() {
        let reduction = Reduction::builtin(datatype, op);
        assert_eq!(reduction.is_ok(), oracle::supports(datatype, op), "{op} of {datatype}");
        match reduction {
            Ok(reduction) => {
                assert_eq!(reduction.predefined(), Some((datatype, op)));
                assert_eq!(reduction.element_size(), datatype.size());
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Unsupported);
                let message = error.to_string();
                assert!(
                    message.contains(&op.to_string()) && message.contains(&datatype.to_string())
                );
            }
        }
    }
}

fn reduce(datatype: Datatype, op: Op, values: &[u128]) -> u128 {
    let reduction = Reduction::builtin(datatype, op).unwrap().over(values.len());
    let inputs: Vec<_> = values.iter().map(|&value| vec![value]).collect();
    Random::new().reduce_values(&reduction, &inputs)[0]
}

#[test]
fn known_values() {
    assert_eq!(reduce(Int32, Op::Avg, &[3, 4]), 3);
    assert_eq!(reduce(Int8, Op::Avg, &[0xfd, 0xfc]), 0xfd, "-3 and -4 give -3");
    assert_eq!(reduce(Uint8, Op::Lxor, &[7]), 1);
    assert_eq!(reduce(Float16, Op::Sum, &[0x6800, 0x3c00, 0x3c00]), 0x6801, "2048 + 1 + 1");
    assert_eq!(reduce(Float16, Op::Avg, &[0x7bff, 0x7bff]), 0x7bff, "the sum does not overflow");
    for zeros in [[0, 1 << 31], [1 << 31, 0]] {
        assert_eq!(reduce(Float32, Op::Min, &zeros), 1 << 31);
        assert_eq!(reduce(Float32, Op::Max, &zeros), 0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn known_long_doubles() {
    let [one, half, two] = [0x3fff, 0x3ffe, 0x4000].map(|exponent| exponent << 64 | 1 << 63);
    let (largest, infinity) = (0x7ffe_ffff_ffff_ffff_ffff, 0x7fff_8000 << 48);
    let sum = reduce(Float128, Op::Sum, &[0x3fff_a000 << 48, 0x4000_9000 << 48]);
    assert_eq!(sum, 0x4000_e000 << 48, "1.25 + 2.25");
    assert_eq!(reduce(Float128, Op::Sum, &[one, 0x3fc0_8000 << 48]), one + 1, "1 + 2^-63");
    assert_eq!(reduce(Float128, Op::Avg, &[one, 0, 0]), 0x3ffd_aaaa_aaaa_aaaa_aaab, "1 / 3");
    assert_eq!(reduce(Float128, Op::Prod, &[largest, two]), infinity);
    assert_eq!(reduce(Float128, Op::Prod, &[0x0001_8000 << 48, half]), 1 << 62, "a subnormal");
    assert_eq!(reduce(Float128, Op::Sum, &[!0 << 80 | one]), one, "padding is cleared");
}

#[test]
fn a_partial_average_is_the_sum() {
    let average = Reduction::builtin(Int32, Op::Avg).unwrap().over(5);
    let inputs = [vec![10], vec![20]];
    assert_eq!(Random::new().reduce_values(&average.partial(), &inputs), [30]);
    assert_eq!(Random::new().reduce_values(&average, &inputs), [6]);
}

/// A reduction of elements of this many bytes, in which the order matters.
struct Polynomial(usize);

fn horner(total: u8, next: u8) -> u8 {
    total.wrapping_mul(3).wrapping_add(next)
}

impl Combine for Polynomial {
    fn element_size(&self) -> usize {
        self.0
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        assert_eq!(total.len(), next.len());
        assert!(total.len().is_multiple_of(self.0) && total.len() <= CUSTOM_BLOCK.max(self.0));
        assert_eq!((total.as_ptr().addr() % 64, next.as_ptr().addr() % 64), (0, 0));
        assert!(total.as_ptr().addr().abs_diff(next.as_ptr().addr()) >= total.len());
        total.iter_mut().zip(next).for_each(|(total, &next)| *total = horner(*total, next));
        Ok(())
    }
}

#[test]
fn user_functions_get_whole_aligned_elements_in_order() {
    let mut random = Random::new();
    for size in [1, 3, 12, 64, 1000, CUSTOM_BLOCK, CUSTOM_BLOCK + 1] {
        let reduction = Reduction::custom(Arc::new(Polynomial(size))).over(4);
        assert_eq!((reduction.predefined(), reduction.element_size()), (None, size));
        for count in [1, 2, 3, 5].repeat(4) {
            let bytes = size * random.below(4 * CUSTOM_BLOCK / size + 1);
            let inputs: Vec<_> = (0..count).map(|_| random.bytes(bytes)).collect();
            let at = |index: usize| inputs.iter().map(|input| input[index]).fold(0, horner);
            let expected: Vec<_> = (0..bytes).map(at).collect();
            assert!(
                random.reduce(&reduction, &inputs).unwrap() == expected,
                "{count} of {reduction:?}"
            );
        }
    }
}

#[test]
fn bad_calls_and_failing_user_functions_are_errors() {
    struct Failing;
    impl Combine for Failing {
        fn element_size(&self) -> usize {
            2
        }
        fn combine(&self, _: &mut [u8], _: &[u8]) -> Result<()> {
            Err(error!(Transport, "the callback failed"))
        }
    }
    let failure = |reduction: Reduction| {
        Random::new().reduce(&reduction, &[vec![1; 6], vec![2; 6]]).unwrap_err().kind()
    };
    let sum = Reduction::builtin(Int32, Op::Sum).unwrap();
    assert_eq!(failure(Reduction::custom(Arc::new(Failing))), ErrorKind::Transport);
    assert_eq!(failure(Reduction::custom(Arc::new(Polynomial(0)))), ErrorKind::Invalid);
    assert_eq!(failure(sum.clone()), ErrorKind::Invalid);
    assert_eq!(Random::new().reduce(&sum, &[]).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn copies_are_exact_at_any_size_and_alignment() {
    let mut random = Random::new();
    for bytes in (0..260).chain([4095, 4096, 10_001]) {
        let data = random.bytes(bytes);
        for (offset, store) in (0..64).flat_map(|at| [(at, Store::Cached), (at, Store::Streaming)])
        {
            let mut src = Guarded::new(&data, random.below(64));
            let mut dst = Guarded::new(&vec![0; bytes], offset);
            dst.copy_from(&mut src, store);
            assert!(
                dst.checked() == data && src.checked() == data,
                "{bytes} at {offset} {store:?}"
            );
        }
    }
}
