//! Seeded inputs, and buffers with guard bytes.

use super::oracle;
use crate::{Reduction, Store, copy};
use plenum_components::{
    Datatype::{self, *},
    Result,
};

const GUARD: u8 = 0xa5;

/// Bytes that start `offset` past a cache line, with guard bytes on both sides.
pub(super) struct Guarded {
    memory: Vec<u8>,
    data: std::ops::Range<usize>,
}

impl Guarded {
    pub(super) fn new(bytes: &[u8], offset: usize) -> Self {
        let mut memory = vec![GUARD; bytes.len() + 256];
        let start = 64 + memory.as_ptr().align_offset(64) + offset;
        let data = start..start + bytes.len();
        memory[data.clone()].copy_from_slice(bytes);
        Self { memory, data }
    }

    /// Copies `src` here, and then onto itself, which must change nothing.
    pub(super) fn copy_from(&mut self, src: &mut Self, store: Store) {
        let bytes = self.data.len().min(src.data.len());
        // SAFETY: both buffers hold `bytes` bytes, and are distinct or the same.
        unsafe {
            copy(self.pointer(), src.pointer(), bytes, store);
            copy(src.pointer(), src.pointer(), bytes, store);
        }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.data.start)
    }

    pub(super) fn checked(&self) -> &[u8] {
        let mut guards = self.memory[..self.data.start].iter().chain(&self.memory[self.data.end..]);
        assert!(guards.all(|&byte| byte == GUARD), "a guard byte was overwritten");
        &self.memory[self.data.clone()]
    }
}

pub(super) struct Random(fastrand::Rng);

impl Random {
    pub(super) fn new() -> Self {
        Self(fastrand::Rng::with_seed(1))
    }

    pub(super) fn below(&mut self, limit: usize) -> usize {
        self.0.usize(0..limit)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(super) fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.fill(&mut bytes);
        bytes
    }

    /// The bits of an integer or a real number, often an edge case.
    pub(super) fn value(&mut self, part: Datatype) -> u128 {
        let bits = 8 * part.size();
        let (any, ones) = (self.0.u128(..) >> (128 - bits), !0 >> (128 - bits));
        let Some((exponent_bits, fraction_bits)) = oracle::float_format(part) else {
            let (one_bit, top) = (1 << self.below(bits), ones / 2);
            return self.pick(&[any, any, any, any % 8, 0, 0, one_bit, ones, top, top + 1]);
        };
        let (special, fraction_mask) = ((1 << exponent_bits) - 1, (1 << fraction_bits) - 1);
        let near_one = special / 2 - 4 + self.below(9) as u128;
        let (exponent, fraction) = match self.below(32) {
            0 => (special, any | 1),
            1 => (special, 0),
            2..6 => (0, 0),
            6..10 => (near_one, any << (fraction_bits - 2)),
            // The oracle for long double stops short of overflow and subnormals.
            10..13 if part == Float128 => (special / 2 - 100 + self.below(200) as u128, any),
            10..12 => (any >> fraction_bits & special, any),
            12 => (0, any),
            _ => (near_one, any),
        };
        let leading_one = u128::from(part == Float128 && exponent != 0) << 63;
        let sign_and_padding = any & !(special << fraction_bits | fraction_mask);
        sign_and_padding | exponent << fraction_bits | leading_one | fraction & fraction_mask
    }

    /// Reduces with random alignment, aliasing and kind of store, and checks that only the output changed.
    pub(super) fn reduce(&mut self, reduction: &Reduction, inputs: &[Vec<u8>]) -> Result<Vec<u8>> {
        let (count, bytes) = (inputs.len(), inputs.first().map_or(4, Vec::len));
        assert!(inputs.iter().all(|input| input.len() == bytes));
        let junk = vec![0x5a; bytes];
        let place = |data: &Vec<u8>| {
            let any = self.below(64);
            Guarded::new(data, self.pick(&[0, any & !7, any]))
        };
        let mut buffers: Vec<_> = inputs.iter().chain([&junk]).map(place).collect();
        let pointers: Vec<_> = buffers.iter_mut().map(Guarded::pointer).collect();
        let sources: Vec<_> =
            pointers[..count].iter().map(|pointer| pointer.cast_const()).collect();
        let dst = self.below((2 * count).max(1)).min(count);
        let store = self.pick(&[Store::Cached, Store::Cached, Store::Streaming]);

        // SAFETY: the buffers are distinct and `bytes` long.
        let outcome = unsafe { reduction.reduce(pointers[dst], &sources, bytes, store) };
        for (index, input) in inputs.iter().enumerate().filter(|(index, _)| *index != dst) {
            assert!(buffers[index].checked() == input, "{reduction:?} changed input {index}");
        }
        let result = buffers[dst].checked().to_vec();
        outcome.map(|()| result)
    }

    /// As [`Self::reduce`], over the oracle's form of inputs.
    pub(super) fn reduce_values(
        &mut self,
        reduction: &Reduction,
        inputs: &[Vec<u128>],
    ) -> Vec<u128> {
        let size = oracle::part(reduction.predefined().unwrap().0).size();
        let pack = |values: &Vec<u128>| {
            values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        };
        let unpack = |bytes: &[u8]| bytes.iter().rfold(0, |high, &low| high << 8 | u128::from(low));
        let packed: Vec<Vec<u8>> = inputs.iter().map(pack).collect();
        self.reduce(reduction, &packed).unwrap().chunks(size).map(unpack).collect()
    }
}
