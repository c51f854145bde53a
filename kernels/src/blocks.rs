//! Reducing any number of inputs, a block at a time, so that partial results stay in the L1 cache.

use std::slice;

use plenum_components::Result;

use crate::copy::{Store, StreamingCopy, copy};
use crate::custom::Combine;
use crate::line::{LINE, Line};
use crate::loops::BinaryLoops;
use crate::prefetch;
use crate::table::{HalfLoops, Kernel};

/// Bytes of each input that a built-in reduction takes at a time.
pub(crate) const BLOCK: usize = 1024;
/// The most bytes that [`Combine::combine`] is given, unless one element is larger.
pub(crate) const CUSTOM_BLOCK: usize = 8192;

/// Runs a built-in reduction.
///
/// # Safety
/// As for `Reduction::reduce`, with at least one input and whole elements.
pub(crate) unsafe fn reduce_builtin(
    kernel: &Kernel,
    dst: *mut u8,
    inputs: &[*const u8],
    bytes: usize,
    divisor: usize,
    store: Store,
) {
    if let (&[a, b], 1, Store::Streaming) = (inputs, divisor, store)
        && let Some(BinaryLoops { streaming: Some(streaming), .. }) = kernel.direct
        && dst.addr().is_multiple_of(kernel.size)
    {
        // SAFETY: the caller's promise, and the alignment.
        return unsafe { streaming(dst, a, b, bytes) };
    }
    let streaming = (store == Store::Streaming).then(|| StreamingCopy);
    let mut staged = [Line::UNINIT; BLOCK / LINE];
    let staged = staged.as_mut_ptr().cast();
    // The first block is cut short, so that the others start on cache lines if elements do.
    let mut end = BLOCK - ((dst.addr() % LINE) & !(kernel.size - 1));
    let mut at = 0;
    while at < bytes {
        let block = Block { inputs, at, bytes: end.min(bytes) - at, divisor };
        let next = bytes.saturating_sub(end).min(BLOCK);
        inputs.iter().for_each(|input| prefetch::for_reading(input.wrapping_add(end), next));
        // SAFETY: the block is whole elements within the caller's ranges, and fits `staged`.
        unsafe {
            let out = if streaming.is_some() { staged } else { dst.add(at) };
            match &kernel.half {
                None => block.reduce(out, kernel),
                Some(half) => block.reduce_widened(out, kernel, half),
            }
            if let Some(streaming) = &streaming {
                streaming.copy(dst.add(at), staged, block.bytes);
            }
        }
        (at, end) = (end, end + BLOCK);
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
    unsafe fn reduce(&self, out: *mut u8, kernel: &Kernel) {
        let mut scratch = [Line::UNINIT; BLOCK / LINE];
        let scratch = scratch.as_mut_ptr().cast();
        // SAFETY: the inputs, `out` and `scratch` all hold the block.
        unsafe {
            let mut total = self.inputs[0].add(self.at);
            if let [_, middle @ .., last] = self.inputs {
                for next in middle {
                    kernel.combine.run(scratch, total, next.add(self.at), self.bytes);
                    total = scratch;
                }
                kernel.combine.run(out, total, last.add(self.at), self.bytes);
            } else if let Some(normalise) = &kernel.normalise {
                normalise.run(out, total, total, self.bytes);
            } else {
                copy(out, total, self.bytes, Store::Cached);
            }
            if self.divisor > 1 {
                (kernel.divide)(out, self.bytes, self.divisor);
            }
        }
    }

    unsafe fn reduce_widened(&self, out: *mut u8, kernel: &Kernel, half: &HalfLoops) {
        let mut scratch = [[Line::UNINIT; 2 * BLOCK / LINE]; 2];
        let [total, widened] = scratch.each_mut().map(|lines| lines.as_mut_ptr().cast());
        let (count, wide_bytes) = (self.bytes / 2, self.bytes * 2);
        // SAFETY: the inputs and `out` hold the block, and the scratch space twice as much.
        unsafe {
            (half.widen)(total, self.inputs[0].add(self.at), count);
            for next in &self.inputs[1..] {
                (half.widen)(widened, next.add(self.at), count);
                kernel.combine.run(total, total, widened, wide_bytes);
            }
            if self.divisor > 1 {
                (kernel.divide)(total, wide_bytes, self.divisor);
            }
            (half.narrow)(out, total, count);
        }
    }
}

/// Runs a user-defined reduction in aligned scratch space: on the stack, unless an element is huge.
///
/// # Safety
/// As for `Reduction::reduce`, with at least one input and whole elements of `size` bytes.
#[inline(never)]
pub(crate) unsafe fn reduce_custom(
    custom: &dyn Combine,
    size: usize,
    dst: *mut u8,
    inputs: &[*const u8],
    bytes: usize,
    store: Store,
) -> Result<()> {
    let mut stack = [Line::UNINIT; 2 * CUSTOM_BLOCK / LINE];
    let mut heap;
    let (block, scratch) = if size <= CUSTOM_BLOCK {
        (CUSTOM_BLOCK - CUSTOM_BLOCK % size, &mut stack[..])
    } else {
        heap = vec![Line::UNINIT; 2 * size.min(bytes).div_ceil(LINE)];
        (size, &mut heap[..])
    };
    let (total, aligned) = scratch.split_at_mut(scratch.len() / 2);
    let (total, aligned) = (total.as_mut_ptr().cast(), aligned.as_mut_ptr().cast());
    let streaming = (store == Store::Streaming).then(|| StreamingCopy);

    for at in (0..bytes).step_by(block) {
        let len = block.min(bytes - at);
        // SAFETY: `at + len` is within the caller's ranges. `total` and `aligned` hold a block
        // each, are filled before the user sees them, and overlap nothing else.
        unsafe {
            copy(total, inputs[0].add(at), len, Store::Cached);
            for input in &inputs[1..] {
                let mut next = input.add(at);
                if !next.addr().is_multiple_of(LINE) {
                    copy(aligned, next, len, Store::Cached);
                    next = aligned;
                }
                let total = slice::from_raw_parts_mut(total, len);
                custom.combine(total, slice::from_raw_parts(next, len))?;
            }
            match &streaming {
                Some(streaming) => streaming.copy(dst.add(at), total, len),
                None => copy(dst.add(at), total, len, Store::Cached),
            }
        }
    }
    Ok(())
}
