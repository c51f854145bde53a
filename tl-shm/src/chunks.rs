//! Which chunks are free, and which peer still reads which. All of it is private to the writer.
//!
//! Each peer may have a fixed number of loans, so no peer can drain the pool. It may hold on to all
//! but one of them for as long as it likes; the last must be copied out and returned at once. So a
//! peer that is polling can always be sent to, whatever other calls it has left waiting.

use std::collections::VecDeque;

/// The most loans to one peer. With their shuttles, those to seven peers stay under 8 MiB.
pub(crate) const MAX_LOANS: usize = 6;

/// So many chunks take turns. By the time one is written again it has left its reader's own cache,
/// where taking it back would cost most. For that, short payloads also move on within their chunks.
const ROTATION: usize = if cfg!(test) { 1 } else { 12 };

/// A chunk that a peer may read.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub(crate) chunk: u16,
    /// The bit that returns it.
    pub(crate) bit: u8,
    /// Whether the reader may keep it beyond its next poll.
    pub(crate) may_hold: bool,
}

/// The loans to one peer.
#[derive(Default)]
pub(crate) struct Account {
    chunks: [u32; MAX_LOANS],
    /// A bit for each loan that is out.
    out: u32,
    /// How many those are. Not every x86-64 CPU can count bits in one instruction.
    count: u32,
    /// Those of them that may be held.
    holdable: u32,
    /// The peer's `returned` bits, when last seen.
    seen: u32,
}

/// A context's pool.
pub(crate) struct Chunks {
    /// For each chunk used so far, how many peers still read it. The rest were never touched.
    readers: Vec<u32>,
    free: VecDeque<u32>,
    capacity: usize,
    /// How many chunks take turns.
    rotation: usize,
    quota: u32,
    taken: u32,
}

impl Account {
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        self.out == 0
    }
}

impl Chunks {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            readers: Vec::with_capacity(capacity),
            free: VecDeque::with_capacity(capacity),
            capacity,
            rotation: ROTATION.min(capacity),
            quota: 0,
            taken: 0,
        }
    }

    /// From now on, uses a further chunk only if none is free.
    pub(crate) fn stop_rotating(&mut self) {
        self.rotation = 1;
    }

    /// Shares the pool among `peers`.
    pub(crate) fn share_among(&mut self, peers: usize) {
        self.quota = (self.capacity / peers).min(MAX_LOANS) as u32;
    }

    /// Whether the next chunk would be one more than need to take turns, unless some have come back.
    #[inline]
    pub(crate) fn would_grow(&self) -> bool {
        self.free.is_empty() && !self.is_starting()
    }

    /// Whether some of the chunks that take turns have yet to be used.
    #[inline]
    pub(crate) fn is_starting(&self) -> bool {
        self.readers.len() < self.rotation
    }

    #[inline]
    pub(crate) fn can_lend(&self, account: &Account) -> bool {
        account.count < self.quota && (!self.free.is_empty() || self.readers.len() < self.capacity)
    }

    /// Whether the next loan could not be held, unless some have come back.
    #[inline]
    pub(crate) fn is_tight(&self, account: &Account) -> bool {
        account.count + 1 >= self.quota
    }

    /// How many chunks are not known to be free.
    #[inline]
    pub(crate) fn lent(&self) -> usize {
        self.readers.len() - self.free.len()
    }

    #[inline]
    pub(crate) fn is_lent(&self, chunk: u32) -> bool {
        self.readers[chunk as usize] > 0
    }

    /// A chunk that nobody reads. `can_lend` must have said yes.
    #[inline]
    pub(crate) fn take(&mut self) -> u32 {
        self.taken = self.taken.wrapping_add(1);
        let used = if self.is_starting() { None } else { self.free.pop_front() };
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

    /// Lends `chunk` to one more peer. `can_lend` must have said yes.
    #[inline]
    pub(crate) fn lend(&mut self, chunk: u32, account: &mut Account) -> Loan {
        let index = account.out.trailing_ones();
        let may_hold = account.holdable.count_ones() + 1 < self.quota;
        account.chunks[index as usize] = chunk;
        account.out |= 1 << index;
        account.count += 1;
        account.holdable |= u32::from(may_hold) << index;
        self.readers[chunk as usize] += 1;
        Loan { chunk: chunk as u16, bit: 1 << index, may_hold }
    }

    /// Takes back the loans whose bits have flipped in `returned`.
    #[inline]
    pub(crate) fn reclaim(&mut self, account: &mut Account, returned: u32) {
        let mut back = (returned ^ account.seen) & account.out;
        account.seen ^= back;
        account.out &= !back;
        account.holdable &= !back;
        while back != 0 {
            let chunk = account.chunks[back.trailing_zeros() as usize];
            back &= back - 1;
            account.count -= 1;
            self.readers[chunk as usize] -= 1;
            if !self.is_lent(chunk) {
                self.free.push_back(chunk);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_payloads_take_turns_within_the_span_and_long_ones_start_it() {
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
