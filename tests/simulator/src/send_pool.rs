//! Which payloads the shared memory of an orderly link leaves with their sender. The receiver must copy
//! the others, so they count as its memory. The limits are a cautious model of the real transport's.

use std::collections::HashMap;

/// A payload of up to this many bytes travels in a slot, which is needed again at once.
const INLINE: usize = 608;
/// How many payloads one receiver may leave with one sender.
const PER_PEER: usize = 5;
/// How many bytes all receivers together may leave with one sender.
const CAPACITY: usize = 512 << 10;

/// The payloads of one sender that have not been released.
#[derive(Default)]
pub(crate) struct SendPool {
    bytes: usize,
    by_receiver: HashMap<usize, usize>,
    /// How many copies have been made, and how many readers each has left.
    copies: usize,
    readers: HashMap<usize, usize>,
}

/// One receiver's claim on a payload in a [`SendPool`].
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    copy: usize,
    len: usize,
    receiver: usize,
}

impl SendPool {
    /// Keeps `len` bytes for `receiver`, if they fit. A `repeated` payload shares the last one's copy.
    pub(crate) fn hold(&mut self, receiver: usize, len: usize, repeated: bool) -> Option<Chunk> {
        self.copies += usize::from(!repeated);
        let more = if self.readers.contains_key(&self.copies) { 0 } else { len };
        let held = self.by_receiver.entry(receiver).or_default();
        if len <= INLINE || *held == PER_PEER || self.bytes + more > CAPACITY {
            return None;
        }
        *held += 1;
        self.bytes += more;
        *self.readers.entry(self.copies).or_default() += 1;
        Some(Chunk { copy: self.copies, len, receiver })
    }

    pub(crate) fn release(&mut self, Chunk { copy, len, receiver }: Chunk) {
        self.by_receiver.entry(receiver).and_modify(|held| *held -= 1);
        match self.readers.remove(&copy) {
            Some(readers @ 2..) => _ = self.readers.insert(copy, readers - 1),
            _ => self.bytes -= len,
        }
    }
}
