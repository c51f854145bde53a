//! Which chunks are free, and which peer still reads which. All of it is private to the sender.
//!
//! Sending a chunk to a peer costs one of that peer's credits, so no peer can drain the pool. A peer
//! may hold on to all but one of its chunks for as long as it likes; the last it must copy out, and
//! return the credit at once. So a peer that is polling can always be sent to, whatever other calls it
//! has left waiting.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

/// The most credits of one peer. With ping-pong buffers, seven peers then touch less than 8 MiB.
const MAX_CREDITS: usize = 6;

/// The sender cycles through this many chunks, so that each has left its reader's private cache when it
/// is written again: taking lines back from there costs most. For the same reason, short payloads
/// also cycle through the pages of a chunk.
const ROTATION: usize = if cfg!(test) { 1 } else { 12 };

/// A chunk that a peer may read.
#[derive(Clone, Copy)]
pub(crate) struct ChunkRef {
    pub(crate) chunk: u16,
    /// The bit that the reader flips to return the credit.
    pub(crate) credit: u8,
    /// Whether the reader may keep the chunk beyond its next poll.
    pub(crate) may_hold: bool,
}

/// One peer's credits. Each has a bit in the masks.
#[derive(Default)]
pub(crate) struct Credits {
    /// The chunk that each spent credit stands for.
    chunks: [u32; MAX_CREDITS],
    spent: u32,
    /// How many are spent. Not every x86-64 CPU can count bits in one instruction.
    pub(crate) count: u32,
    /// The spent credits whose chunks may be held.
    holdable: u32,
    /// The peer's `returned` bits, when last seen.
    seen: u32,
}

/// The state of a context's chunks.
pub(crate) struct Chunks {
    /// For each chunk used so far, how many peers still read it. The rest were never touched.
    readers: Vec<u32>,
    free: VecDeque<u32>,
    capacity: usize,
    /// [`ROTATION`], or less. With one, a further chunk is used only if none is free.
    pub(crate) rotation: usize,
    /// The credits of each peer.
    per_peer: u32,
    /// Counts the calls to `take`.
    taken: u32,
}

impl Chunks {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            readers: Vec::with_capacity(capacity),
            free: VecDeque::with_capacity(capacity),
            capacity,
            rotation: ROTATION.min(capacity),
            per_peer: 0,
            taken: 0,
        }
    }

    /// Shares the pool among `peers`.
    pub(crate) fn share_among(&mut self, peers: usize) {
        self.per_peer = (self.capacity / peers).min(MAX_CREDITS) as u32;
    }

    /// Whether `take` would touch a chunk beyond the rotation, unless some are reclaimed first.
    #[inline]
    pub(crate) fn would_grow(&self) -> bool {
        self.free.is_empty() && !self.has_fresh()
    }

    /// Whether some chunks of the rotation have never been used.
    #[inline]
    pub(crate) fn has_fresh(&self) -> bool {
        self.readers.len() < self.rotation
    }

    #[inline]
    pub(crate) fn has_credit(&self, credits: &Credits) -> bool {
        credits.count < self.per_peer
            && (!self.free.is_empty() || self.readers.len() < self.capacity)
    }

    /// Whether the peer is down to its last credit, unless some are reclaimed first.
    #[inline]
    pub(crate) fn is_last_credit(&self, credits: &Credits) -> bool {
        credits.count + 1 >= self.per_peer
    }

    /// How many chunks are not known to be free.
    #[inline]
    pub(crate) fn in_use(&self) -> usize {
        self.readers.len() - self.free.len()
    }

    #[inline]
    pub(crate) fn is_in_use(&self, chunk: u32) -> bool {
        self.readers[chunk as usize] > 0
    }

    /// A chunk that nobody reads. `has_credit` must have said yes.
    #[inline]
    pub(crate) fn take(&mut self) -> u32 {
        self.taken = self.taken.wrapping_add(1);
        let used = if self.has_fresh() { None } else { self.free.pop_front() };
        used.unwrap_or_else(|| {
            self.readers.push(0);
            self.readers.len() as u32 - 1
        })
    }

    /// Where a payload of so many `pages` is to start among the first `span` pages of the chunk just taken.
    /// The span is zero or a power of two, since a division would cost as much as the rest of a send.
    #[inline]
    pub(crate) fn first_page(&self, pages: u32, span: u32) -> u16 {
        if self.readers.len() > self.rotation {
            return 0;
        }
        ((self.taken / ROTATION as u32).wrapping_mul(pages.next_power_of_two())
            & span.saturating_sub(1)) as u16
    }

    /// Makes a peer a reader of `chunk`, for one of its credits. `has_credit` must have said yes.
    #[inline]
    pub(crate) fn attach(&mut self, chunk: u32, credits: &mut Credits) -> ChunkRef {
        let index = credits.spent.trailing_ones();
        let may_hold = credits.holdable.count_ones() + 1 < self.per_peer;
        credits.chunks[index as usize] = chunk;
        credits.spent |= 1 << index;
        credits.count += 1;
        credits.holdable |= u32::from(may_hold) << index;
        self.readers[chunk as usize] += 1;
        ChunkRef { chunk: chunk as u16, credit: 1 << index, may_hold }
    }

    /// Takes back the credits whose bits have flipped in `returned`, and frees chunks with no reader left.
    #[inline]
    pub(crate) fn reclaim(&mut self, credits: &mut Credits, returned: u32) {
        let mut back = (returned ^ credits.seen) & credits.spent;
        credits.seen ^= back;
        credits.spent &= !back;
        credits.holdable &= !back;
        while back != 0 {
            let chunk = credits.chunks[back.trailing_zeros() as usize];
            back &= back - 1;
            credits.count -= 1;
            self.readers[chunk as usize] -= 1;
            if !self.is_in_use(chunk) {
                self.free.push_back(chunk);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_payloads_cycle_through_the_span_and_long_ones_start_it() {
        let mut chunks = Chunks::new(1);
        for (pages, span, expected) in
            [(3, 16, vec![0, 4, 8, 12]), (9, 16, vec![0]), (20, 16, vec![0]), (2, 0, vec![0])]
        {
            let mut starts = Vec::new();
            for taken in 0..9 {
                chunks.taken = taken;
                starts.push(chunks.first_page(pages, span));
            }
            starts.sort_unstable();
            starts.dedup();
            assert_eq!(starts, expected);
        }
    }
}
