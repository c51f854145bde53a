//! Reductions that the user defines.

use super::copy::{Store, Streamer, copy};
use super::{LINE, Line};
use plenum_components::Result;
use std::slice;

/// The most bytes that [`Combine::combine`] is given, unless one element is larger.
pub(super) const BLOCK: usize = 8192;

/// A user-defined reduction.
pub trait Combine: Send + Sync {
    /// Bytes in one element: above zero, and the same at every call.
    fn element_size(&self) -> usize;

    /// Sets `total[i] = total[i] op next[i]` for each element. The slices are equally long, start
    /// on a multiple of 64 bytes and hold whole elements: at most 8 KiB, or one larger element.
    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()>;
}

/// Reduces through aligned scratch space, which is on the stack unless an element exceeds a block.
///
/// # Safety
/// As for `Reduction::fold`, with at least one input and whole elements of `size` bytes.
#[inline(never)]
pub(super) unsafe fn fold(
    custom: &dyn Combine,
    size: usize,
    dst: *mut u8,
    inputs: &[*const u8],
    bytes: usize,
    store: Store,
) -> Result<()> {
    let mut stack = [Line::UNINIT; 2 * BLOCK / LINE];
    let mut heap;
    let (block, scratch) = if size <= BLOCK {
        (BLOCK - BLOCK % size, &mut stack[..])
    } else {
        heap = vec![Line::UNINIT; 2 * size.min(bytes).div_ceil(LINE)];
        (size, &mut heap[..])
    };
    let (total, aligned) = scratch.split_at_mut(scratch.len() / 2);
    let (total, aligned) = (Line::start(total), Line::start(aligned));
    let streamer = (store == Store::Streaming).then(|| Streamer);

    for at in (0..bytes).step_by(block) {
        let len = block.min(bytes - at);
        // SAFETY: `at + len` is within the caller's ranges. `total` and `aligned` hold a block
        // each, are filled before they are lent, and overlap nothing else.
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
            match &streamer {
                Some(streamer) => streamer.copy(dst.add(at), total, len),
                None => copy(dst.add(at), total, len, Store::Cached),
            }
        }
    }
    Ok(())
}
