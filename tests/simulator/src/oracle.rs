//! Each member's memory before a call, and what it must be afterwards.
//!
//! Every input element is a hash of its owner and position, so a sum is right only if it holds
//! each input exactly once.

use std::{ops::Range, sync::Arc};

use plenum_collectives::{Buf, Collective};
use plenum_components::{Datatype, Kind, Op, Result, mix};
use plenum_kernels::{Combine, Reduction};

use crate::{Arithmetic, Case, case::Side};

/// What fills outputs, and the guards and gaps round them.
const UNWRITTEN: u64 = 0xeeee_eeee_eeee_eeee;

/// An element is a sum, the [`join`] of the inputs' owners, and a hash that no other order or bracketing gives.
struct Traced;

impl Combine for Traced {
    fn element_size(&self) -> usize {
        Arithmetic::Traced.unit()
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        let words = total.as_chunks_mut().0.iter_mut().zip(next.as_chunks().0);
        for (index, (total, next)) in words.enumerate() {
            let (left, right) = (u64::from_ne_bytes(*total), u64::from_ne_bytes(*next));
            *total = [left.wrapping_add(right), join(left, right), mix(left, right)][index % 3]
                .to_ne_bytes();
        }
        Ok(())
    }
}

/// A list of members is a number with its length in the upper half, and in the lower half the members as
/// digits in base 3, which may overflow. Joining lists is associative, but not commutative.
fn join(left: u64, right: u64) -> u64 {
    let shifted = (left as u32).wrapping_mul(3u32.wrapping_pow((right >> 32) as u32));
    (left >> 32).wrapping_add(right >> 32) << 32 | u64::from(shifted.wrapping_add(right as u32))
}

fn list_of(member: usize) -> u64 {
    1 << 32 | member as u64
}

pub(crate) fn reduction(arithmetic: Arithmetic, size: usize) -> Reduction {
    match arithmetic {
        Arithmetic::Average => {
            Reduction::builtin(Datatype::Uint64, Op::Avg).expect("it is predefined").over(size)
        }
        Arithmetic::Traced => Reduction::custom(Arc::new(Traced)),
    }
}

/// Element `index` of `member`'s input block `block`: small enough that no sum wraps.
fn value(member: usize, block: usize, index: usize) -> u64 {
    mix(mix(member as u64, block as u64), index as u64) >> 28
}

/// One member's input and output, in one allocation with guards.
pub(crate) struct Memory {
    case: Case,
    member: usize,
    size: usize,
    sides: [Side; 2],
    /// Where each side starts, in elements.
    starts: [usize; 2],
    words: Vec<u64>,
}

impl Memory {
    pub(crate) fn new(case: Case, member: usize, size: usize) -> Self {
        let sides = case.sides(member, size);
        let [src, dst] = &sides;
        let own = |side: &Side| 1 + side.blocks.get(member).map_or(0, |block| block.0);
        let starts = match (src.blocks.len(), dst.blocks.len()) {
            _ if !case.in_place && case.kind != Kind::Bcast => [1, src.len + 2],
            (1, 2..) => [own(dst), 1],
            (2.., 1) => [1, own(src)],
            _ => [1, 1],
        };
        let len = (starts[0] + src.len).max(starts[1] + dst.len) + 1;
        let words = vec![UNWRITTEN; len * case.arithmetic.words()];
        let mut memory = Self { case, member, size, sides, starts, words };
        memory.words = memory.before();
        memory
    }

    /// The words of `block` of side `side`.
    fn span(&self, side: usize, block: usize) -> Range<usize> {
        let ((offset, len), words) = (self.sides[side].blocks[block], self.case.arithmetic.words());
        (self.starts[side] + offset) * words..(self.starts[side] + offset + len) * words
    }

    fn write_input(&self, words: &mut [u64], member: usize, block: usize) {
        for (index, element) in words.chunks_mut(self.case.arithmetic.words()).enumerate() {
            let value = value(member, block, index);
            match self.case.arithmetic {
                Arithmetic::Average => element[0] = value * self.size as u64,
                Arithmetic::Traced => element.copy_from_slice(&[value, list_of(member), value]),
            }
        }
    }

    fn before(&self) -> Vec<u64> {
        let mut words = vec![UNWRITTEN; self.words.len()];
        for block in 0..self.sides[0].blocks.len() {
            self.write_input(&mut words[self.span(0, block)], self.member, block);
        }
        words
    }

    /// The call on this memory.
    pub(crate) fn describe(&mut self) -> Collective<'_> {
        let unit = self.case.arithmetic.unit();
        // SAFETY: the job keeps the memory, untouched, until the call has ended.
        let all = unsafe { Buf::new(self.words.as_mut_ptr().cast(), 8 * self.words.len()) };
        let buf = |side: usize| all.slice(self.starts[side] * unit, self.sides[side].len * unit);
        self.case.describe(self.size, &self.sides, [buf(0), buf(1)])
    }

    /// The output of a collective that has a single block of it.
    pub(crate) fn output(&self) -> &[u64] {
        &self.words[self.span(1, 0)]
    }

    /// Checks that the output is right, and that nothing else has changed. An allreduce's result is
    /// worked out for one member, and the rest must have the same bits as that `first_result`.
    pub(crate) fn check(&self, first_result: Option<&[u64]>) {
        use Kind::*;
        let (member, root, mut expected) = (self.member, self.case.root, self.before());
        for block in 0..self.sides[1].blocks.len() {
            let span = self.span(1, block);
            let (found, words) = (&self.words[span.clone()], &mut expected[span]);
            match self.case.kind {
                Barrier | Fanin | Fanout => {}
                Bcast => self.write_input(words, root, 0),
                Allreduce | Reduce => match first_result {
                    Some(first_result) => words.copy_from_slice(first_result),
                    None => self.write_sum(words, found, 0, self.size),
                },
                ReduceScatter | ReduceScatterv => self.write_sum(words, found, member, self.size),
                Scan => self.write_sum(words, found, 0, member + 1),
                Exscan if member == 0 => {}
                Exscan => self.write_sum(words, found, 0, member),
                Allgather | Allgatherv | Gather | Gatherv => self.write_input(words, block, 0),
                Scatter | Scatterv => self.write_input(words, root, member),
                Alltoall | Alltoallv => self.write_input(words, block, member),
            }
        }
        let wrong = expected.iter().zip(&self.words).position(|(right, found)| right != found);
        assert_eq!(wrong, None, "a wrong word in member {member}'s memory");
    }

    /// Writes the reduction of `block` of the first `inputs` members. Any bracketing is right, and so is any
    /// order except in a scan, so those are taken from what was `found`.
    fn write_sum(&self, words: &mut [u64], found: &[u64], block: usize, inputs: usize) {
        let in_rank_order = (0..inputs).map(list_of).fold(0, join);
        let is_scan = matches!(self.case.kind, Kind::Scan | Kind::Exscan);
        let any_order = if is_scan { 0 } else { u64::from(u32::MAX) };
        for (index, element) in words.chunks_mut(self.case.arithmetic.words()).enumerate() {
            let sum = (0..inputs).map(|member| value(member, block, index)).sum();
            if let [total, list, hash] = element {
                (*total, *hash) = (sum, found[3 * index + 2]);
                *list = in_rank_order & !any_order | found[3 * index + 1] & any_order;
            } else {
                element[0] = sum * self.size as u64 / inputs as u64;
            }
        }
    }
}
