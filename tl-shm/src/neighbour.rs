//! What a context keeps for each peer on its host, and how it reads that peer's messages.

use std::{fs::File, ops::Range, slice};

use plenum_components::link::{Header, Held, Patience, Payload};
use plenum_kernels as kernels;
use plenum_kernels::{Store, prefetch};

use crate::{
    arena::Arena,
    chunks::{Account, Chunks},
    ring::{Channel, INLINE},
    shuttles::{Dock, Shuttle},
    waybill::{Carrier, Waybill, stagger},
};

pub(crate) struct Neighbour {
    /// Made on first use, by when the peer has given this context a lane too.
    pub(crate) channel: Option<Channel<'static>>,
    /// A loan that was only borrowed, to give back at the next look.
    overdue: u8,
    /// Whether every poll looks at it.
    pub(crate) watched: bool,
    pub(crate) identity: u64,
    pub(crate) account: Account,
    dock: Dock,
    arena: Arena,
    /// The file of its arena, if that is named.
    pub(crate) named: Option<File>,
}

impl Neighbour {
    pub(crate) fn new(identity: u64, arena: Arena, named: Option<File>) -> Self {
        let (account, dock) = Default::default();
        Self { channel: None, overdue: 0, watched: false, identity, account, dock, arena, named }
    }

    /// The channel, once both ends have given each other a lane. `own` is this context's arena.
    #[inline(always)]
    pub(crate) fn channel(&mut self, own: &Arena) -> Option<&mut Channel<'static>> {
        if self.channel.is_none() {
            self.open_channel(own);
        }
        self.channel.as_mut()
    }

    #[cold]
    fn open_channel(&mut self, own: &Arena) {
        // SAFETY: the channel is a field beside the one arena, and the link drops it before the other.
        // Each lane is assigned to one peer, and this is the only channel made for it.
        self.channel = unsafe {
            let lanes = own.lane_for(self.identity).zip(self.arena.lane_for(own.owner()));
            lanes.map(|(ours, theirs)| Channel::new(ours, theirs))
        };
    }

    /// The channel, about to be read from. What the last read borrowed goes back.
    #[inline(always)]
    pub(crate) fn attend(&mut self, own: &Arena) -> Option<&mut Channel<'static>> {
        let overdue = std::mem::take(&mut self.overdue);
        let channel = self.channel(own)?;
        if overdue != 0 {
            channel.give_back(overdue.into());
        }
        Some(channel)
    }

    /// The next message, if it has come. `hold` makes the handle of a payload that stays where it is.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        own: &Arena,
        hold: impl FnOnce(Waybill) -> u64,
    ) -> Option<(Header, Payload<'_>)> {
        let sender = self.identity;
        let (header, inline) =
            self.attend(own)?.read(sender, 0, &mut Patience::default(), |_, _| true)?;
        let len = header.len as usize;
        if let Some(payload) = inline.get(..len) {
            return Some((header, Payload::Borrowed(payload)));
        }
        let waybill = Waybill::unpack(inline);
        let start = locate(own, &self.arena, &self.dock, waybill, len)
            .inspect(|&start| look_ahead(start, len));
        let payload = match (start, waybill.carrier) {
            // A damaged cell has no payload, which its receiver reports as a wrong length.
            (None, _) => Payload::Borrowed(&[]),
            (Some(start), Carrier::Chunk(loan)) if !loan.may_hold => {
                Payload::Borrowed(self.borrow(waybill, start, len))
            }
            // SAFETY: nobody writes there until it is released.
            (Some(start), _) => Payload::Held(unsafe { Held::new(start, hold(waybill)) }),
        };
        Some((header, payload))
    }

    /// Whether the channel is open and watched, and has nothing to give back.
    #[inline(always)]
    pub(crate) fn is_attended(&self) -> bool {
        self.channel.is_some() && self.watched && self.overdue == 0
    }

    /// The payload of the next message, if that has `header` and comes while `patience` lasts. It
    /// must fit in a cell.
    #[inline(always)]
    pub(crate) fn expect_inline(
        &mut self,
        header: &Header,
        patience: &mut Patience,
    ) -> Option<&[u8]> {
        let (channel, len) = (self.channel.as_mut()?, header.len as usize);
        Some(&channel.read(header.sender, len, patience, |found, _| found == header)?.1[..len])
    }

    /// As [`Self::expect_inline`], for a payload that does not fit. If it is wanted in `room`, as much
    /// as the sender has written goes there at once, so that the two copies run side by side.
    pub(crate) fn expect_long<'a>(
        &'a mut self,
        own: &Arena,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let (channel, len) = (self.channel.as_mut()?, header.len as usize);
        let place_of = |inline: &[u8; INLINE]| {
            let waybill = Waybill::unpack(inline);
            Some((waybill, locate(own, &self.arena, &self.dock, waybill, len)?))
        };
        let (mut place, mut copied) = (None, 0);
        if room.len() == len {
            channel.follow_draft(header, patience, |inline, written| {
                let fresh = copied..written.min(len);
                let Some((_, start)) = place_of(inline).filter(|_| !fresh.is_empty()) else {
                    return false;
                };
                copied = fresh.end;
                // SAFETY: the draft says that these bytes are written.
                unsafe { copy_out(room, start, fresh) };
                true
            });
        }
        channel.read(header.sender, 0, patience, |found, inline| {
            place = (found == header).then(|| place_of(inline)).flatten();
            place.is_some()
        })?;
        let (waybill, start) = place?;
        let payload = self.borrow(waybill, start, len);
        if copied == 0 {
            look_ahead(start, len);
            return Some(payload);
        }
        // SAFETY: all of it is written.
        unsafe { copy_out(room, start, copied..len) };
        Some(room)
    }

    /// The payload that `locate` found, until the next call to the link.
    #[inline]
    fn borrow(&mut self, waybill: Waybill, start: *const u8, len: usize) -> &[u8] {
        match waybill.carrier {
            Carrier::Chunk(loan) => self.overdue = loan.bit,
            Carrier::Shuttle(shuttle) => self.dock.park(shuttle),
        }
        // SAFETY: it lies in an arena, and only a later call to the link lets anybody write it.
        unsafe { slice::from_raw_parts(start, len) }
    }

    /// Ends the hold on a payload.
    pub(crate) fn release(&mut self, waybill: Waybill) {
        match waybill.carrier {
            Carrier::Shuttle(shuttle) => self.dock.park(shuttle),
            Carrier::Chunk(loan) => {
                self.channel.iter_mut().for_each(|channel| channel.give_back(loan.bit.into()));
            }
        }
    }

    /// Copies `payload` into a shuttle, if there is one for it. `unused` are those not yet in a pair.
    #[inline]
    pub(crate) fn load_shuttle(
        &mut self,
        own: &Arena,
        unused: &mut Range<u16>,
        payload: &[u8],
    ) -> Option<Waybill> {
        let shuttle = self.dock.take(unused)?;
        let arena = if shuttle.is_foreign { &self.arena } else { own };
        let line = stagger(payload, arena.geometry.chunk_size());
        let Some(start) = arena.shuttle(shuttle.index, line, payload.len()) else {
            self.dock.park(shuttle);
            return None;
        };
        // SAFETY: it is long enough, writable, and ours until its waybill is in a cell.
        unsafe { kernels::copy(start, payload.as_ptr(), payload.len(), Store::Cached) };
        Some(Waybill { carrier: Carrier::Shuttle(shuttle.seen_by_peer()), line })
    }

    /// Takes back the chunks that it has finished with.
    #[inline]
    pub(crate) fn reclaim(&mut self, chunks: &mut Chunks) {
        if let Some(channel) = self.channel.as_ref().filter(|_| !self.account.is_clear()) {
            chunks.reclaim(&mut self.account, channel.given_back());
        }
    }
}

/// Where a payload starts, unless its waybill is damaged.
#[inline]
fn locate(
    own: &Arena,
    theirs: &Arena,
    dock: &Dock,
    waybill: Waybill,
    len: usize,
) -> Option<*const u8> {
    let start = match waybill.carrier {
        Carrier::Chunk(loan) => theirs.chunk(loan.chunk, waybill.line, len),
        Carrier::Shuttle(shuttle) if !dock.knows(shuttle) => None,
        Carrier::Shuttle(Shuttle { index, is_foreign }) => {
            (if is_foreign { theirs } else { own }).shuttle(index, waybill.line, len)
        }
    };
    start.map(<*mut u8>::cast_const)
}

/// Asks for the first of `len` bytes that are about to be read.
#[inline]
fn look_ahead(start: *const u8, len: usize) {
    prefetch::for_reading(start, prefetch::AHEAD.min(len));
}

/// Copies `part` of the payload at `start` to the same part of `room`.
///
/// # Safety
/// That part lies in an arena, and its sender has written it.
#[inline]
unsafe fn copy_out(room: &mut [u8], start: *const u8, part: Range<usize>) {
    let (from, to) = (start.wrapping_add(part.start), &mut room[part]);
    look_ahead(from, to.len());
    // SAFETY: the caller's promise.
    unsafe { kernels::copy(to.as_mut_ptr(), from, to.len(), Store::Cached) };
}
