//! The memory that a context sends long payloads in, and the copy into a chunk.

use std::ops::Range;

use plenum_components::{
    Result, error,
    link::{Audience, Header, Outgoing},
};
use plenum_kernels::{AdaptiveCopy, LINE};

use crate::{
    arena::{Arena, Geometry, PAGE},
    chunks::{Account, Chunks},
    ring::Channel,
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
    pub(crate) handover: AdaptiveCopy,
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
            handover: AdaptiveCopy::default(),
        }
    }

    /// From now on, payloads go to as few chunks and pages as they can.
    pub(crate) fn keep_compact(&mut self) {
        self.span = 0;
        self.chunks.stop_rotating();
    }

    /// Sends the payload in a chunk: the one that another peer was just lent, or a new one.
    /// [`Chunks::can_lend`] must have said yes, and `channel` must have room.
    #[inline]
    pub(crate) fn send(
        &mut self,
        arena: &Arena,
        message: &Outgoing<'_>,
        account: &mut Account,
        channel: &mut Channel<'_>,
    ) -> Result<()> {
        let (Header { call, step, .. }, payload) = (*message.header, message.payload);
        let is_repeat = message.audience == Audience::Further
            && (call, step) == (self.last.call, self.last.step)
            && self.chunks.is_lent(self.last.chunk);
        let unread = self.chunks.lent() * payload.len();
        if !is_repeat {
            let (chunk, line) = self.place(arena, payload)?;
            self.last = Filled { call, step, chunk, line };
        }
        let Filled { chunk, line, .. } = self.last;
        let waybill = Waybill { carrier: Carrier::Chunk(self.chunks.lend(chunk, account)), line };
        let waybill = waybill.pack();
        let mut draft = channel.draft(message.header, &waybill);
        if !is_repeat {
            let start = arena.chunk(chunk as u16, line, payload.len());
            let start = start.expect("the pool is as large as the arena");
            let (step, show) = (step_of(message), |bytes| draft.show(bytes));
            // SAFETY: the chunk is ours and long enough, and is read only as far as the draft shows.
            unsafe {
                self.handover.copy_in_steps(
                    start,
                    payload.as_ptr(),
                    payload.len(),
                    unread,
                    step,
                    show,
                )
            };
        }
        draft.finish();
        Ok(())
    }

    /// Takes a free chunk for `payload`, and gives that and the line at which it is to start.
    #[inline]
    fn place(&mut self, arena: &Arena, payload: &[u8]) -> Result<(u32, u16)> {
        let (len, limit) = (payload.len(), arena.geometry.chunk_size());
        if len > limit {
            return Err(error!(
                Unsupported,
                "an element of {len} bytes exceeds the chunk size, {limit}"
            ));
        }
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
        Ok((chunk, line))
    }
}

/// How much of a payload is written between one draft stamp and the next. Each stamp costs the writer
/// a miss, and helps only the first of several readers.
#[inline]
fn step_of(message: &Outgoing<'_>) -> usize {
    let len = message.payload.len();
    if message.audience == Audience::One { (len / 4).next_power_of_two().max(2048) } else { len }
}
