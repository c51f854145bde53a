//! What a cell holds in place of a long payload.

use plenum_kernels::LINE;

use crate::{arena::PAGE, chunks::Loan, shuttles::Shuttle};

/// Where a payload lies, in its receiver's terms.
#[derive(Clone, Copy)]
pub(crate) struct Waybill {
    pub(crate) carrier: Carrier,
    /// The cache line of the carrier at which the payload starts.
    pub(crate) line: u16,
}

#[derive(Clone, Copy)]
pub(crate) enum Carrier {
    Chunk(Loan),
    Shuttle(Shuttle),
}

impl Waybill {
    /// A loan has a bit that returns it, and a shuttle has none.
    #[inline]
    pub(crate) fn pack(self) -> [u8; 6] {
        let (index, bit, flag) = match self.carrier {
            Carrier::Chunk(Loan { chunk, bit, may_hold }) => (chunk, bit, may_hold),
            Carrier::Shuttle(Shuttle { index, is_foreign }) => (index, 0, is_foreign),
        };
        bytemuck::cast([index, self.line, u16::from_ne_bytes([bit, flag.into()])])
    }

    /// The waybill at the start of `bytes`.
    #[inline]
    pub(crate) fn unpack(bytes: &[u8]) -> Self {
        let [index, line, terms] = bytemuck::pod_read_unaligned::<[u16; 3]>(&bytes[..6]);
        let carrier = match terms.to_ne_bytes() {
            [0, flag] => Carrier::Shuttle(Shuttle { index, is_foreign: flag != 0 }),
            [bit, flag] => Carrier::Chunk(Loan { chunk: index, bit, may_hold: flag != 0 }),
        };
        Self { carrier, line }
    }
}

/// The line at which to start a copy of `payload`, in `room` bytes that begin a page.
///
/// A load waits for a recent store to the same place in any other page, and streaming stores stay
/// recent for long. So a long copy lies half a page from its source, and thereby from the receiver's
/// destination, which is usually allocated alike.
#[inline]
pub(crate) fn stagger(payload: &[u8], room: usize) -> u16 {
    let offset = (payload.as_ptr().addr() + PAGE / 2) % PAGE;
    let is_worthwhile = payload.len() >= 8 * PAGE && offset + payload.len() <= room;
    if is_worthwhile { (offset / LINE) as u16 } else { 0 }
}
