//! The send pool: the buffers in which a context sends long payloads, and the copy into a chunk.

use std::{ops::Range, sync::Arc};

use plenum_components::link::{Audience, Header, Outgoing};
use plenum_kernels::{AdaptiveCopy, LINE};

use crate::arena::Arena;
use crate::chunks::{Chunks, Credits, MAX_CREDITS, ROTATION};
use crate::descriptor::{Buffer, Descriptor, stagger};
use crate::fifo::Channel;
use crate::geometry::PAGE;

/// The fragment size of a long transfer.
pub(crate) const USUAL_FRAGMENT: usize = 128 << 10;

pub(crate) struct SendPool {
    /// This context's own.
    arena: Arc<Arena>,
    pub(crate) chunks: Chunks,
    /// The ping-pong buffers that are not yet set aside for a peer.
    pub(crate) ping_pongs: Range<u16>,
    last: LastCopy,
    /// How many pages of a chunk short payloads cycle through.
    span: u32,
    pub(crate) is_crowded: bool,
    pub(crate) copier: AdaptiveCopy,
}

/// Where the last payload went, in case the next send repeats it for another peer or fits after it.
#[derive(Default)]
struct LastCopy {
    call: u64,
    step: u64,
    chunk: u32,
    line: u16,
    /// The offset in the chunk at which it ends.
    end: usize,
}

impl SendPool {
    /// A pool that is empty until it is shared.
    pub(crate) fn new(arena: Arc<Arena>) -> Self {
        let (chunks, ping_pongs, last, copier) = Default::default();
        Self { arena, chunks, ping_pongs, last, span: 0, is_crowded: false, copier }
    }

    /// Shares the pool among the `connected` peers, of so many that are `expected`.
    pub(crate) fn share(&mut self, connected: usize, expected: usize) {
        let used = self.arena.used(expected);
        let capacity = usize::from(used.chunks);
        let credits = if used.is_compact() { capacity / connected } else { MAX_CREDITS };
        let rotation = if self.is_crowded { 1 } else { ROTATION };
        self.chunks.share(capacity, connected, credits.min(MAX_CREDITS), rotation);
        self.ping_pongs.end = used.ping_pongs;
        let cycles = !self.is_crowded && !self.chunks.are_scarce;
        self.span = if cycles { (used.chunk_size().min(USUAL_FRAGMENT) / PAGE) as u32 } else { 0 };
    }

    /// Whether the message can go in the chunk of the last payload, and so needs no free one.
    #[inline]
    pub(crate) fn fits_last_chunk(&self, message: &Outgoing<'_>) -> bool {
        self.is_repeat(message) || self.offset_after_last(message).is_some()
    }

    /// Notes that a payload went elsewhere, so that its repeats are not taken for those of the last.
    pub(crate) fn forget_last(&mut self) {
        self.last.chunk = u32::MAX;
    }

    #[inline]
    fn is_repeat(&self, message: &Outgoing<'_>) -> bool {
        message.audience == Audience::Further
            && (message.header.call, message.header.step) == (self.last.call, self.last.step)
            && self.chunks.is_in_use(self.last.chunk)
    }

    /// Scarce chunks take one payload after another, and are free when all of those have been read. A new
    /// call starts a chunk if it can, or a series of calls would fault in every page, at every reader.
    #[inline]
    fn offset_after_last(&self, message: &Outgoing<'_>) -> Option<usize> {
        if !self.chunks.are_scarce
            || !self.chunks.is_in_use(self.last.chunk)
            || (message.header.call != self.last.call && self.chunks.has_free())
        {
            return None;
        }
        let len = message.payload.len();
        let offset = self.last.end.next_multiple_of(if len < PAGE { 2 * LINE } else { PAGE });
        (offset + len <= self.arena.geometry.chunk_size()).then_some(offset)
    }

    /// Sends a payload that is no longer than a chunk. It must fit the last chunk, or one must be free. The
    /// peer must have a credit, and `channel` room.
    #[inline]
    pub(crate) fn send(
        &mut self,
        message: &Outgoing<'_>,
        credits: &mut Credits,
        channel: &mut Channel,
    ) {
        let (Header { call, step, .. }, payload) = (*message.header, message.payload);
        let is_repeat = self.is_repeat(message);
        let unread = self.chunks.in_use() * payload.len();
        if !is_repeat {
            let (chunk, line) = self.allocate(message);
            let end = usize::from(line) * LINE + payload.len();
            self.last = LastCopy { call, step, chunk, line, end };
        }
        let LastCopy { chunk, line, .. } = self.last;
        let buffer = Buffer::Chunk(self.chunks.attach(chunk, credits));
        let descriptor = Descriptor { buffer, line }.pack();
        let mut slot = channel.begin(message.header, &descriptor);
        if !is_repeat {
            let (from, len, step) = (payload.as_ptr(), payload.len(), watermark_step(message));
            let to = self.arena.chunk(chunk as u16, line, len).expect("the chunk is in the arena");
            let reached = |bytes| slot.set_watermark(bytes);
            // SAFETY: the chunk is ours and long enough, and is read only up to the watermark.
            unsafe { self.copier.copy_in_steps(to, from, len, unread, step, reached) };
        }
        slot.finish();
    }

    /// Finds a chunk for the payload, and gives that and the line at which it is to start.
    #[inline]
    fn allocate(&mut self, message: &Outgoing<'_>) -> (u32, u16) {
        let payload = message.payload;
        let (len, limit) = (payload.len(), self.arena.geometry.chunk_size());
        let (chunk, skipped) = match self.offset_after_last(message) {
            Some(offset) => (self.last.chunk, offset),
            None => self.take(len),
        };
        (chunk, (skipped / LINE) as u16 + stagger(payload, limit - skipped))
    }

    /// Takes a free chunk for `len` bytes, and gives that and the offset of the page to start in.
    #[inline]
    fn take(&mut self, len: usize) -> (u32, usize) {
        let is_fresh = self.chunks.has_fresh();
        let chunk = self.chunks.take();
        if is_fresh {
            self.prefault(chunk as u16);
        }
        // Below a page, cycling through pages would cost more in TLB misses than it saves.
        let span = if len < PAGE { 0 } else { self.span };
        (chunk, PAGE * usize::from(self.chunks.first_page(len.div_ceil(PAGE) as u32, span)))
    }

    /// Touches the pages of a chunk that has just been taken for the first time. Otherwise each of a
    /// job's first few hundred messages would take a page fault, at both ends.
    #[cold]
    fn prefault(&self, chunk: u16) {
        let lines = (0..self.span as u16).map(|page| page * (PAGE / LINE) as u16);
        for start in lines.filter_map(|line| self.arena.chunk(chunk, line, 1)) {
            // SAFETY: it lies in our own arena, in a chunk that no peer has been sent.
            unsafe { start.write_volatile(0) };
        }
    }
}

/// How many bytes are written between two watermarks. Each watermark costs the writer a cache miss, and
/// would help only the first of several readers.
#[inline]
fn watermark_step(message: &Outgoing<'_>) -> usize {
    let len = message.payload.len();
    if message.audience == Audience::One { (len / 4).next_power_of_two().max(2048) } else { len }
}
