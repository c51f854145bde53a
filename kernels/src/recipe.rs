//! How the loops of one datatype and operation make a whole reduction, a block at a time.

use super::copy::{Store, Streamer, copy};
use super::halves::Half;
use super::loops::{Divide, Pair};
use super::{LINE, Line, prefetch};
use plenum_components::{Datatype, Op};

/// Bytes of each input that are reduced together. With the scratch space they stay in L1.
pub(super) const BLOCK: usize = 1024;

/// The loops for one datatype and operation, all of a level that this CPU runs.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub(super) datatype: Datatype,
    pub(super) op: Op,
    /// Bytes in an element: a power of two.
    pub(super) size: usize,
    /// Reduces two inputs with no scratch space, where one loop can.
    pub(super) direct: Option<Pair>,
    pub(super) arithmetic: Arithmetic,
    /// For a 16-bit float, whose `arithmetic` is that of float32.
    pub(super) half: Option<Half>,
}

/// The loops over the type that totals are kept in.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    pub(super) combine: Pair,
    /// Combines a lone input with itself to bring it to normal form, where a copy would not.
    pub(super) normalise: Option<Pair>,
    /// For an average.
    pub(super) divide: Option<Divide>,
}

impl Recipe {
    /// # Safety
    /// As for `Reduction::fold`, with at least one input and whole elements.
    pub(super) unsafe fn fold(
        &self,
        dst: *mut u8,
        inputs: &[*const u8],
        bytes: usize,
        divisor: usize,
        store: Store,
    ) {
        if let (&[a, b], 1, Store::Streaming) = (inputs, divisor, store)
            && let Some(Pair { streaming: Some(streaming), .. }) = self.direct
            && dst.addr().is_multiple_of(self.size)
        {
            // SAFETY: the caller's promise, and the alignment.
            return unsafe { streaming(dst, a, b, bytes) };
        }
        let streamer = (store == Store::Streaming).then(|| Streamer);
        let mut staged = [Line::UNINIT; BLOCK / LINE];
        let staged = Line::start(&mut staged);
        // The first block is cut short, so that the others start on a line if an element does.
        let mut end = BLOCK - ((dst.addr() % LINE) & !(self.size - 1));
        let mut at = 0;
        while at < bytes {
            let block = Block { inputs, at, bytes: end.min(bytes) - at, divisor };
            let next = bytes.saturating_sub(end).min(BLOCK);
            inputs.iter().for_each(|input| prefetch::for_reading(input.wrapping_add(end), next));
            // SAFETY: the block is whole elements within the caller's ranges, and fits `staged`.
            unsafe {
                let out = if streamer.is_some() { staged } else { dst.add(at) };
                match &self.half {
                    None => block.fold(out, &self.arithmetic),
                    Some(half) => block.fold_widened(out, &self.arithmetic, half),
                }
                if let Some(streamer) = &streamer {
                    streamer.copy(dst.add(at), staged, block.bytes);
                }
            }
            (at, end) = (end, end + BLOCK);
        }
    }
}

/// Up to [`BLOCK`] bytes of every input. `out` may be one of them, so it is written last.
struct Block<'a> {
    inputs: &'a [*const u8],
    at: usize,
    bytes: usize,
    divisor: usize,
}

impl Block<'_> {
    unsafe fn fold(&self, out: *mut u8, arithmetic: &Arithmetic) {
        let mut scratch = [Line::UNINIT; BLOCK / LINE];
        let scratch = Line::start(&mut scratch);
        // SAFETY: the inputs, `out` and `scratch` all hold the block.
        unsafe {
            let mut total = self.inputs[0].add(self.at);
            if let [_, middle @ .., last] = self.inputs {
                for next in middle {
                    arithmetic.combine.run(scratch, total, next.add(self.at), self.bytes);
                    total = scratch;
                }
                arithmetic.combine.run(out, total, last.add(self.at), self.bytes);
            } else if let Some(normalise) = &arithmetic.normalise {
                normalise.run(out, total, total, self.bytes);
            } else {
                copy(out, total, self.bytes, Store::Cached);
            }
            if let (Some(divide), 2..) = (arithmetic.divide, self.divisor) {
                divide(out, self.bytes, self.divisor);
            }
        }
    }

    unsafe fn fold_widened(&self, out: *mut u8, arithmetic: &Arithmetic, half: &Half) {
        let mut scratch = [[Line::UNINIT; 2 * BLOCK / LINE]; 2];
        let [total, widened] = scratch.each_mut().map(|lines| Line::start(lines));
        let (count, wide_bytes) = (self.bytes / 2, self.bytes * 2);
        // SAFETY: the inputs and `out` hold the block, and the scratch space twice as much.
        unsafe {
            (half.widen)(total, self.inputs[0].add(self.at), count);
            for next in &self.inputs[1..] {
                (half.widen)(widened, next.add(self.at), count);
                arithmetic.combine.run(total, total, widened, wide_bytes);
            }
            if let (Some(divide), 2..) = (arithmetic.divide, self.divisor) {
                divide(total, wide_bytes, self.divisor);
            }
            (half.narrow)(out, total, count);
        }
    }
}
