//! Two rings of cells between two contexts, one each way.
//!
//! Every word has one writer. A cell's stamp is stored last and shares a cache line with the header
//! and the first 32 bytes of payload, so a short message costs its reader one miss. The writer looks
//! at the reader's receipt only when the ring seems full or it wants chunks back.

use std::sync::atomic::Ordering::{Acquire, Release};

use plenum_components::{
    kernels::{self, LINE, Store, prefetch},
    link::{Header, Patience},
};

use crate::primitive::{AtomicU32, UnsafeCell};

pub(crate) const CELLS: u32 = if cfg!(test) { 2 } else { 16 };

/// Cells are given back so many at a time, which spares most reads a store to another page.
const RECEIPT_PERIOD: u32 = CELLS.div_ceil(4);

/// The longest payload that travels in a cell.
pub(crate) const INLINE: usize = if cfg!(test) { 8 } else { 608 };

/// What one context writes for one peer. All zeroes is the state before the first message.
#[repr(C)]
pub(crate) struct Lane {
    pub(crate) receipt: Receipt,
    pub(crate) cells: [Cell; CELLS as usize],
}

/// How far this context has got with the peer's messages.
#[repr(C, align(128))]
pub(crate) struct Receipt {
    /// The number of cells that the peer may write again.
    pub(crate) consumed: AtomicU32,
    /// A bit for each of the peer's loans, flipped when that loan is returned.
    pub(crate) returned: AtomicU32,
}

/// Aligned to a pair of cache lines, which processors fetch together.
#[repr(C, align(128))]
pub(crate) struct Cell {
    /// The payload's length, and above it the lap of the ring in which the cell was written.
    pub(crate) stamp: AtomicU32,
    pub(crate) body: UnsafeCell<Body>,
}

#[repr(C, packed(4))]
pub(crate) struct Body {
    pub(crate) type_and_root: u32,
    pub(crate) step: u64,
    pub(crate) call: u64,
    pub(crate) kind_and_bytes: u64,
    pub(crate) inline: [u8; INLINE],
}

// SAFETY: the stamp and the receipt hand each body back and forth between its two users.
unsafe impl Sync for Lane {}

/// The bytes of a cell before its payload.
const HEAD: usize = size_of::<u32>() + std::mem::offset_of!(Body, inline);
const LEN_BITS: u32 = 24;

#[inline]
fn lap(count: u32) -> u32 {
    (count / CELLS).wrapping_add(1) << LEN_BITS
}

/// One context's end of the two rings.
pub(crate) struct Channel<'a> {
    ours: &'a Lane,
    theirs: &'a Lane,
    written: u32,
    /// The peer's `consumed`, when last seen.
    acknowledged: u32,
    read: u32,
    /// Our own `returned`.
    returned: u32,
}

impl<'a> Channel<'a> {
    /// # Safety
    /// Nothing else may write `ours`, and only the peer's channel `theirs`.
    pub(crate) unsafe fn new(ours: &'a Lane, theirs: &'a Lane) -> Self {
        Self { ours, theirs, written: 0, acknowledged: 0, read: 0, returned: 0 }
    }

    #[inline(always)]
    pub(crate) fn has_room(&mut self) -> bool {
        if self.written.wrapping_sub(self.acknowledged) >= CELLS {
            self.acknowledged = self.theirs.receipt.consumed.load(Acquire);
        }
        self.written.wrapping_sub(self.acknowledged) < CELLS
    }

    /// Writes the next cell, for which there must be room.
    #[inline(always)]
    pub(crate) fn write(&mut self, header: &Header, inline: &[u8]) {
        assert!(self.written.wrapping_sub(self.acknowledged) < CELLS && inline.len() <= INLINE);
        let cell = &self.ours.cells[(self.written % CELLS) as usize];
        cell.body.with_mut(|body| {
            // SAFETY: the peer has consumed this cell's last lap, and waits for the stamp.
            let body = unsafe { &mut *body };
            // SAFETY: it fits, as was just checked.
            unsafe {
                kernels::copy(
                    body.inline.as_mut_ptr(),
                    inline.as_ptr(),
                    inline.len(),
                    Store::Cached,
                )
            };
            (body.call, body.step) = (header.call, header.step);
            (body.kind_and_bytes, body.type_and_root) =
                (header.kind_and_bytes, header.type_and_root);
        });
        cell.stamp.store(lap(self.written) | header.len, Release);
        self.written = self.written.wrapping_add(1);
        // The next message is likely as long. If its lines are ours by then, it costs one transfer, not two.
        let next = &self.ours.cells[(self.written % CELLS) as usize];
        prefetch::for_writing(std::ptr::from_ref(next).cast(), HEAD + inline.len());
    }

    /// Whether the peer has written the next cell.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.next().stamp.load(Acquire) >> LEN_BITS << LEN_BITS == lap(self.read)
    }

    #[inline(always)]
    fn next(&self) -> &'a Cell {
        &self.theirs.cells[(self.read % CELLS) as usize]
    }

    /// Reads the next cell, if it is written while `patience` lasts and is `wanted`. It is given back
    /// with a later read, so its bytes can be used in place. The lines of the `expected` bytes of
    /// payload are asked for with the stamp's, and not after it.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        sender: u64,
        expected: usize,
        patience: &mut Patience,
        wanted: impl FnOnce(&Header, &[u8; INLINE]) -> bool,
    ) -> Option<(Header, &'a [u8; INLINE])> {
        let (cell, read) = (self.next(), self.read);
        let second_line = std::ptr::from_ref(cell).cast::<u8>().wrapping_add(LINE);
        let len = loop {
            prefetch::for_reading(second_line, (HEAD + expected).saturating_sub(LINE));
            let len = cell.stamp.load(Acquire) ^ lap(read);
            if len >> LEN_BITS == 0 {
                break len;
            } else if !patience.lasts() {
                return None;
            }
        };
        // SAFETY: the stamp says it is written, and it stays so until `consumed` passes it.
        let body = cell.body.with(|body| unsafe { &*body });
        let Body { type_and_root, step, call, kind_and_bytes, .. } = *body;
        let header = Header { sender, call, step, kind_and_bytes, type_and_root, len };
        if !wanted(&header, &body.inline) {
            return None;
        }
        if read.is_multiple_of(RECEIPT_PERIOD) {
            self.ours.receipt.consumed.store(read, Release);
        }
        self.read = read.wrapping_add(1);
        Some((header, &body.inline))
    }

    /// Tells the peer that the chunks of `loans`, a set of bits, are no longer read.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, loans: u32) {
        self.returned ^= loans;
        self.ours.receipt.returned.store(self.returned, Release);
    }

    /// The peer's bits of returned loans.
    #[inline(always)]
    pub(crate) fn given_back(&self) -> u32 {
        self.theirs.receipt.returned.load(Acquire)
    }
}
