//! The memory that a context sends long payloads in, and the copy into a chunk.

use std::ops::Range;

use plenum_components::{
    Result, error,
    kernels::{Handover, LINE},
    link::{Audience, Header, Outgoing},
};

use crate::{
    arena::{Arena, Geometry, PAGE},
    chunks::{Account, Chunks},
    waybill::{Carrier, Waybill, stagger},
};

/// The piece of a long transfer.
pub(crate) const USUAL_PIECE: usize = 128 << 10;

pub(crate) struct Stock {
    pub(crate) chunks: Chunks,
    /// The shuttles that no pair has yet.
    pub(crate) shuttles: Range<u16>,
    last: Filled,
    /// The pages of a chunk within which short payloads move on.
    span: u32,
    pub(crate) handover: Handover,
}

/// The last payload that was copied to a chunk.
#[derive(Default)]
struct Filled {
    call: u64,
    step: u64,
    chunk: u32,
    line: u16,
}

impl Stock {
    pub(crate) fn new(geometry: Geometry) -> Self {
        Self {
            chunks: Chunks::new(geometry.chunks.into()),
            shuttles: 0..geometry.shuttles,
            last: Filled::default(),
            span: (geometry.chunk_size().min(USUAL_PIECE) / PAGE) as u32,
            handover: Handover::default(),
        }
    }

    /// From now on, payloads go to as few chunks and pages as they can.
    pub(crate) fn keep_compact(&mut self) {
        self.span = 0;
        self.chunks.stop_rotating();
    }

    /// Lends a chunk that holds the payload: the one that another peer was just lent, or a new one.
    /// [`Chunks::can_lend`] must have said yes.
    #[inline]
    pub(crate) fn lend(
        &mut self,
        arena: &Arena,
        message: &Outgoing<'_>,
        account: &mut Account,
    ) -> Result<Waybill> {
        let Header { call, step, .. } = *message.header;
        if message.audience != Audience::Further
            || (call, step) != (self.last.call, self.last.step)
            || !self.chunks.is_lent(self.last.chunk)
        {
            let (chunk, line) = self.fill(arena, message.payload)?;
            self.last = Filled { call, step, chunk, line };
        }
        let Filled { chunk, line, .. } = self.last;
        Ok(Waybill { carrier: Carrier::Chunk(self.chunks.lend(chunk, account)), line })
    }

    /// Copies `payload` to a free chunk, and gives that and the line at which it starts.
    #[inline]
    fn fill(&mut self, arena: &Arena, payload: &[u8]) -> Result<(u32, u16)> {
        let (len, limit) = (payload.len(), arena.geometry.chunk_size());
        if len > limit {
            return Err(error!(
                Unsupported,
                "an element of {len} bytes exceeds the chunk size, {limit}"
            ));
        }
        let unread = self.chunks.lent() * len;
        let is_fresh = self.chunks.is_starting();
        let chunk = self.chunks.take();
        if is_fresh {
            // Otherwise each of a job's first few hundred messages would wait for a page, at both ends.
            // SAFETY: the chunk is ours, and has never been lent.
            unsafe { arena.populate(chunk as u16, self.span) };
        }
        // Less than a page gains too little from moving on to pay for the walks of the page tables.
        let span = if len < PAGE { 0 } else { self.span };
        let skipped = PAGE * usize::from(self.chunks.first_page(len.div_ceil(PAGE) as u32, span));
        let line = (skipped / LINE) as u16 + stagger(payload, limit - skipped);
        let start =
            arena.chunk(chunk as u16, line, len).expect("the pool is as large as the arena");
        // SAFETY: the chunk is ours, long enough, and read by nobody until its cell is written.
        unsafe { self.handover.copy(start, payload.as_ptr(), len, unread) };
        Ok((chunk, line))
    }
}
