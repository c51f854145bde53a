//! The send pool: the buffers in which a context sends long payloads, and the copy into a chunk.

use std::{ops::Range, sync::Arc};

use plenum_components::{
    Result, error,
    link::{Audience, Header, Outgoing},
};
use plenum_kernels::{AdaptiveCopy, LINE};

use crate::arena::{Arena, PAGE};
use crate::chunks::{Chunks, Credits};
use crate::descriptor::{Buffer, Descriptor, stagger};
use crate::fifo::Channel;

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
    pub(crate) span: u32,
    pub(crate) copier: AdaptiveCopy,
}

/// Where the last payload went, in case the next send repeats it for another peer.
#[derive(Default)]
struct LastCopy {
    call: u64,
    step: u64,
    chunk: u32,
    line: u16,
}

impl SendPool {
    pub(crate) fn new(arena: Arc<Arena>) -> Self {
        let geometry = arena.geometry;
        Self {
            chunks: Chunks::new(geometry.chunks.into()),
            ping_pongs: 0..geometry.ping_pongs,
            last: LastCopy::default(),
            span: (geometry.chunk_size().min(USUAL_FRAGMENT) / PAGE) as u32,
            copier: AdaptiveCopy::default(),
            arena,
        }
    }

    /// Sends the payload in a chunk: the one that has just gone to another peer, or a new one.
    /// [`Chunks::has_credit`] must have said yes, and `channel` must have room.
    #[inline]
    pub(crate) fn send(
        &mut self,
        message: &Outgoing<'_>,
        credits: &mut Credits,
        channel: &mut Channel,
    ) -> Result<()> {
        let (Header { call, step, .. }, payload) = (*message.header, message.payload);
        let is_repeat = message.audience == Audience::Further
            && (call, step) == (self.last.call, self.last.step)
            && self.chunks.is_in_use(self.last.chunk);
        let unread = self.chunks.in_use() * payload.len();
        if !is_repeat {
            let (chunk, line) = self.allocate(payload)?;
            self.last = LastCopy { call, step, chunk, line };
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
        Ok(())
    }

    /// Takes a free chunk for `payload`, and gives that and the line at which it is to start.
    #[inline]
    fn allocate(&mut self, payload: &[u8]) -> Result<(u32, u16)> {
        let (len, limit) = (payload.len(), self.arena.geometry.chunk_size());
        if len > limit {
            return Err(error!(
                Unsupported,
                "an element of {len} bytes exceeds the chunk size, {limit}"
            ));
        }
        let is_fresh = self.chunks.has_fresh();
        let chunk = self.chunks.take();
        if is_fresh {
            self.prefault(chunk as u16);
        }
        // Below a page, cycling through pages would cost more in TLB misses than it saves.
        let span = if len < PAGE { 0 } else { self.span };
        let skipped = PAGE * usize::from(self.chunks.first_page(len.div_ceil(PAGE) as u32, span));
        let line = (skipped / LINE) as u16 + stagger(payload, limit - skipped);
        Ok((chunk, line))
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
