//! The descriptor, which a FIFO's slot holds in place of a payload that is too long for it.

#![forbid(unsafe_code)]

use plenum_kernels::LINE;

use crate::{chunks::ChunkRef, geometry::PAGE, ping_pong::PingPong};

/// Where a payload lies, as its receiver sees it.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub(crate) buffer: Buffer,
    /// The cache line of the buffer at which the payload starts.
    pub(crate) line: u16,
}

#[derive(Clone, Copy)]
pub(crate) enum Buffer {
    Chunk(ChunkRef),
    PingPong(PingPong),
    /// The sender's own memory. This is the number of its offer.
    Offer(u16),
}

impl Descriptor {
    /// The bytes for the slot. Only a chunk has a credit bit.
    #[inline]
    pub(crate) fn pack(self) -> [u8; 6] {
        let (index, credit, flag) = match self.buffer {
            Buffer::Chunk(ChunkRef { chunk, credit, may_hold, is_scarce }) => {
                (chunk, credit, u8::from(may_hold) | u8::from(is_scarce) << 1)
            }
            Buffer::PingPong(PingPong { index, is_remote }) => (index, 0, is_remote.into()),
            Buffer::Offer(number) => (number, 0, 2),
        };
        bytemuck::cast([index, self.line, u16::from_ne_bytes([credit, flag])])
    }

    /// Its chunk, if that is scarce.
    #[inline]
    pub(crate) fn scarce(self) -> Option<ChunkRef> {
        match self.buffer {
            Buffer::Chunk(chunk) if chunk.is_scarce => Some(chunk),
            _ => None,
        }
    }

    /// The descriptor at the start of `bytes`.
    #[inline]
    pub(crate) fn unpack(bytes: &[u8]) -> Self {
        let [index, line, last] = bytemuck::pod_read_unaligned::<[u16; 3]>(&bytes[..6]);
        let buffer = match last.to_ne_bytes() {
            [0, 2] => Buffer::Offer(index),
            [0, flag] => Buffer::PingPong(PingPong { index, is_remote: flag != 0 }),
            [credit, flag] => Buffer::Chunk(ChunkRef {
                chunk: index,
                credit,
                may_hold: flag & 1 != 0,
                is_scarce: flag & 2 != 0,
            }),
        };
        Self { buffer, line }
    }
}

/// The line at which to start a copy of `payload`, in `room` bytes that begin a page.
///
/// This avoids 4K aliasing: a load waits for a pending store to the same offset in any other page, and
/// streaming stores stay pending for long. So a long payload is put half a page off its source, and
/// thereby off the receiver's destination, which is usually aligned alike.
#[inline]
pub(crate) fn stagger(payload: &[u8], room: usize) -> u16 {
    let offset = (payload.as_ptr().addr() + PAGE / 2) % PAGE;
    let is_worthwhile = payload.len() >= 8 * PAGE && offset + payload.len() <= room;
    if is_worthwhile { (offset / LINE) as u16 } else { 0 }
}
