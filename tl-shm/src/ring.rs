//! Two rings of cells between two contexts, one each way.
//!
//! Every word has one writer. A cell's stamp is stored last and shares a cache line with the header
//! and the first 32 bytes of payload, so a short message costs its reader one miss. The writer looks
//! at the reader's receipt only when the ring seems full or it wants chunks back.
//!
//! While a long payload is being copied, its cell may have a draft stamp, which says how much is there.

use std::sync::atomic::Ordering::{Acquire, Release};

use plenum_components::link::{Header, Patience};
use plenum_kernels as kernels;
use plenum_kernels::{LINE, Store, prefetch};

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

impl Body {
    #[inline(always)]
    fn header(&self, sender: u64, len: u32) -> Header {
        let Self { type_and_root, step, call, kind_and_bytes, .. } = *self;
        Header { sender, call, step, kind_and_bytes, type_and_root, len }
    }
}

// SAFETY: the stamp and the receipt hand each body back and forth between its two users.
unsafe impl Sync for Lane {}

/// The bytes of a cell before its payload.
const HEAD: usize = size_of::<u32>() + std::mem::offset_of!(Body, inline);
const LEN_BITS: u32 = 23;
/// Marks a stamp whose length is only that of the part of the payload that is written.
const DRAFT: u32 = 1 << LEN_BITS;

#[inline]
fn lap(count: u32) -> u32 {
    (count / CELLS).wrapping_add(1) << (LEN_BITS + 1)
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
        self.draft(header, inline).finish();
    }

    /// Begins the next cell, for which there must be room.
    #[inline(always)]
    pub(crate) fn draft<'b>(&'b mut self, header: &'b Header, inline: &'b [u8]) -> Draft<'a, 'b> {
        assert!(self.written.wrapping_sub(self.acknowledged) < CELLS && inline.len() <= INLINE);
        Draft { channel: self, header, inline, has_body: false }
    }

    #[inline(always)]
    fn to_write(&self) -> &'a Cell {
        &self.ours.cells[(self.written % CELLS) as usize]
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

    /// Waits, while `patience` lasts, until the next cell is written. Whenever it is a draft of a
    /// message with `header`, `follow` gets its bytes and how much of the payload is there.
    #[inline(always)]
    pub(crate) fn follow_draft(
        &self,
        header: &Header,
        patience: &mut Patience,
        mut follow: impl FnMut(&[u8; INLINE], usize) -> bool,
    ) {
        let cell = self.next();
        loop {
            let stamp = cell.stamp.load(Acquire) ^ lap(self.read);
            let has_moved = match stamp >> LEN_BITS {
                0 => return,
                1 => {
                    // SAFETY: it is written before any stamp, and stays so until it has been read.
                    let body = cell.body.with(|body| unsafe { &*body });
                    body.header(header.sender, header.len) == *header
                        && follow(&body.inline, (stamp ^ DRAFT) as usize)
                }
                _ => false,
            };
            if !has_moved && !patience.lasts() {
                return;
            }
        }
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
        let header = body.header(sender, len);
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

/// A cell that is being written.
#[must_use]
pub(crate) struct Draft<'a, 'b> {
    channel: &'b mut Channel<'a>,
    header: &'b Header,
    inline: &'b [u8],
    has_body: bool,
}

impl Draft<'_, '_> {
    /// Lets the reader have the first `bytes` of the long payload that the cell points to.
    #[inline(always)]
    pub(crate) fn show(&mut self, bytes: usize) {
        self.stamp(DRAFT | bytes as u32);
    }

    #[inline(always)]
    pub(crate) fn finish(mut self) {
        self.stamp(self.header.len);
        self.channel.written = self.channel.written.wrapping_add(1);
        // The next message is likely as long. If its lines are ours by then, it costs one transfer, not two.
        let next = std::ptr::from_ref(self.channel.to_write());
        prefetch::for_writing(next.cast(), HEAD + self.inline.len());
    }

    /// The body is put off until the first stamp, so that a polling reader is robbed of the line once.
    #[inline(always)]
    fn stamp(&mut self, len: u32) {
        let (cell, header, inline) = (self.channel.to_write(), self.header, self.inline);
        if !std::mem::replace(&mut self.has_body, true) {
            cell.body.with_mut(|body| {
                // SAFETY: the peer has consumed this cell's last lap, and waits for a stamp.
                let body = unsafe { &mut *body };
                let (to, from) = (body.inline.as_mut_ptr(), inline.as_ptr());
                // SAFETY: it fits, as `Channel::draft` has checked.
                unsafe { kernels::copy(to, from, inline.len(), Store::Cached) };
                (body.call, body.step) = (header.call, header.step);
                (body.kind_and_bytes, body.type_and_root) =
                    (header.kind_and_bytes, header.type_and_root);
            });
        }
        cell.stamp.store(lap(self.channel.written) | len, Release);
    }
}
