//! Which chunks are free, and which peer still reads which. All of it is private to the sender.
//!
//! Sending a chunk to a peer costs one of that peer's credits. A peer may hold on to all but one of its
//! chunks for as long as it likes; the last it must copy out, and return the credit at once. So a peer that
//! is polling can always be sent to, whatever other calls it has left waiting.
//!
//! On a large host there are fewer chunks than credits: they are *scarce*. Then the last free chunks may
//! not be held either. Peers that do not poll can still keep them all, so each peer also has a *reserve
//! chunk*, which is used only when no other has come back for a while.

#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// The most credits of one peer. With ping-pong buffers, seven peers then touch less than 8 MiB.
pub(crate) const MAX_CREDITS: usize = 6;

/// The sender cycles through this many chunks, so that each has left its reader's private cache when it
/// is written again: taking lines back from there costs most. For the same reason, short payloads
/// also cycle through the pages of a chunk.
pub(crate) const ROTATION: usize = if cfg!(test) { 1 } else { 12 };

/// So many scarce chunks are kept from being held.
const NEVER_HELD: usize = if cfg!(test) { 1 } else { 2 };

/// The number of a peer's reserve chunk.
pub(crate) const RESERVE: u16 = u16::MAX;

/// How long no chunk must have been free before reserve chunks are used. Each use costs page faults.
const WAIT_BEFORE_RESERVE: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 50 });

/// A chunk that a peer may read.
#[derive(Clone, Copy)]
pub(crate) struct ChunkRef {
    pub(crate) chunk: u16,
    /// The bit that the reader flips to return the credit.
    pub(crate) credit: u8,
    /// Whether the reader may keep the chunk beyond its next poll.
    pub(crate) may_hold: bool,
    /// Whether others may be waiting for it, so that the reader must not leave the link with it unheld.
    pub(crate) is_scarce: bool,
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
    /// The spent credit that stands for the reserve chunk, if any.
    reserve: u32,
    /// The peer's `returned` bits, when last seen.
    seen: u32,
}

impl Credits {
    #[inline]
    fn spend(&mut self, may_hold: bool) -> u32 {
        let index = self.spent.trailing_ones();
        self.spent |= 1 << index;
        self.count += 1;
        self.holdable |= u32::from(may_hold) << index;
        index
    }

    /// Sends the peer its reserve chunk. [`Chunks::may_use_reserve`] must have said yes.
    pub(crate) fn attach_reserve(&mut self) -> ChunkRef {
        self.reserve = 1 << self.spend(false);
        ChunkRef { chunk: RESERVE, credit: self.reserve as u8, may_hold: false, is_scarce: true }
    }
}

/// The state of a context's chunks.
#[derive(Default)]
pub(crate) struct Chunks {
    /// For each chunk used so far, how many peers still read it. The rest were never touched.
    readers: Vec<u32>,
    free: VecDeque<u32>,
    capacity: usize,
    /// [`ROTATION`], or less. With one, a further chunk is used only if none is free.
    rotation: usize,
    /// The credits of each peer.
    per_peer: u32,
    /// Counts the calls to `take`.
    taken: u32,
    pub(crate) are_scarce: bool,
    /// Whether the chunk that was taken last is one of those that are never held.
    is_last_unholdable: bool,
    /// When a send first found no free chunk, if none has been taken since.
    exhausted_since: Option<Instant>,
}

impl Chunks {
    /// Shares `capacity` chunks among `peers`, who have `credits` each. They cycle through at most `rotation`.
    pub(crate) fn share(&mut self, capacity: usize, peers: usize, credits: usize, rotation: usize) {
        self.readers.reserve(capacity - self.readers.len());
        self.free.reserve(capacity - self.free.len());
        (self.capacity, self.per_peer) = (capacity, credits as u32);
        self.are_scarce = capacity < peers * credits;
        self.rotation = rotation.min(capacity - if self.are_scarce { NEVER_HELD } else { 0 });
    }

    /// Whether `take` would give a chunk beyond the rotation, or one that may not be held, unless some are
    /// reclaimed first.
    #[inline]
    pub(crate) fn are_running_out(&self) -> bool {
        (self.free.is_empty() && !self.has_fresh()) || self.has_only_unholdable()
    }

    #[inline]
    fn has_only_unholdable(&self) -> bool {
        self.are_scarce && self.in_use() + NEVER_HELD >= self.capacity
    }

    /// Whether some chunks of the rotation have never been used.
    #[inline]
    pub(crate) fn has_fresh(&self) -> bool {
        self.readers.len() < self.rotation
    }

    #[inline]
    pub(crate) fn has_credit(&self, credits: &Credits) -> bool {
        credits.count < self.per_peer
    }

    #[inline]
    pub(crate) fn has_free(&self) -> bool {
        self.in_use() < self.capacity
    }

    /// Whether a peer that has a credit may be sent its reserve chunk, now that no other is free.
    #[cold]
    pub(crate) fn may_use_reserve(&mut self, credits: &Credits) -> bool {
        let since = self.exhausted_since.get_or_insert_with(Instant::now);
        credits.reserve == 0 && since.elapsed() >= WAIT_BEFORE_RESERVE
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
        self.readers.get(chunk as usize).is_some_and(|&readers| readers > 0)
    }

    /// A chunk that nobody reads. `has_free` must have said yes.
    #[inline]
    pub(crate) fn take(&mut self) -> u32 {
        self.taken = self.taken.wrapping_add(1);
        (self.is_last_unholdable, self.exhausted_since) = (self.has_only_unholdable(), None);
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

    /// Makes a peer a reader of `chunk`, which was taken last. `has_credit` must have said yes.
    #[inline]
    pub(crate) fn attach(&mut self, chunk: u32, credits: &mut Credits) -> ChunkRef {
        let may_hold =
            credits.holdable.count_ones() + 1 < self.per_peer && !self.is_last_unholdable;
        let index = credits.spend(may_hold);
        credits.chunks[index as usize] = chunk;
        self.readers[chunk as usize] += 1;
        ChunkRef { chunk: chunk as u16, credit: 1 << index, may_hold, is_scarce: self.are_scarce }
    }

    /// Takes back the credits whose bits have flipped in `returned`, and frees chunks with no reader left.
    #[inline]
    pub(crate) fn reclaim(&mut self, credits: &mut Credits, returned: u32) {
        let mut back = (returned ^ credits.seen) & credits.spent;
        credits.seen ^= back;
        credits.spent &= !back;
        credits.holdable &= !back;
        if back & credits.reserve != 0 {
            back ^= std::mem::take(&mut credits.reserve);
            credits.count -= 1;
        }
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
        let mut chunks = Chunks::default();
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
