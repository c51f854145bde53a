//! What a context keeps for each peer on its host, and how it receives that peer's messages.

use std::{fs::File, ops::Range, slice, sync::Arc};

use plenum_components::link::{Header, Held, Outgoing, Patience, Payload};
use plenum_kernels::{self as kernels, Store, prefetch};

use crate::arena::Arena;
use crate::chunks::{Chunks, Credits};
use crate::descriptor::{Buffer, Descriptor, stagger};
use crate::fifo::Channel;
use crate::ping_pong::{PingPong, PingPongs};

pub(crate) struct LocalPeer {
    /// It points into the arenas, so it is declared and dropped before `buffers`.
    pub(crate) channel: Channel,
    /// Whether every poll looks at this peer.
    pub(crate) is_active: bool,
    pub(crate) identity: u64,
    pub(crate) credits: Credits,
    buffers: Buffers,
    /// The file of its arena, if that is named.
    pub(crate) named: Option<File>,
}

/// The memory that the descriptors of this peer's messages can name.
struct Buffers {
    own: Arc<Arena>,
    theirs: Arena,
    ping_pongs: PingPongs,
    /// The credit bit of a chunk whose payload the caller has until the next read, or zero.
    borrowed: u8,
}

impl LocalPeer {
    /// `None` if either arena has no FIFO left. A link makes only one for each peer.
    pub(crate) fn new(own: Arc<Arena>, theirs: Arena, named: Option<File>) -> Option<Self> {
        let (identity, (credits, ping_pongs)) = (theirs.identity, Default::default());
        // SAFETY: a FIFO in an arena is aligned, and valid whatever its bytes. `buffers` keeps both
        // mapped. Each is claimed for one peer, and this is the only channel made for it.
        let channel =
            unsafe { Channel::new(&*own.fifo_to(identity)?, &*theirs.fifo_to(own.identity)?) };
        let buffers = Buffers { own, theirs, ping_pongs, borrowed: 0 };
        Some(Self { channel, is_active: false, identity, credits, buffers, named })
    }

    /// The channel, about to be read from. Returns the credit of the chunk that the last read borrowed.
    #[inline(always)]
    pub(crate) fn begin_read(&mut self) -> &mut Channel {
        if self.buffers.borrowed != 0 {
            self.channel.return_credit(std::mem::take(&mut self.buffers.borrowed));
        }
        &mut self.channel
    }

    /// Whether the peer is active, and [`Self::begin_read`] would have nothing to do.
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.is_active && self.buffers.borrowed == 0
    }

    /// The next message, if it has come. `hold` makes the handle of a payload that stays where it is.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        hold: impl FnOnce(Descriptor) -> u64,
    ) -> Option<(Header, Payload<'_>)> {
        self.begin_read();
        let (header, inline) =
            self.channel.read(self.identity, 0, &mut Patience::default(), |_, _| true)?;
        let len = header.len as usize;
        if let Some(payload) = inline.get(..len) {
            return Some((header, Payload::Borrowed(payload)));
        }
        let descriptor = Descriptor::unpack(inline);
        let start = self.buffers.locate(descriptor, len).inspect(|&start| look_ahead(start, len));
        let payload = match (start, descriptor.buffer) {
            // A corrupt descriptor gives no payload, which the caller reports as a wrong length.
            (None, _) => Payload::Borrowed(&[]),
            (Some(start), Buffer::Chunk(chunk)) if !chunk.may_hold => {
                self.buffers.release_later(descriptor);
                // SAFETY: it lies in an arena, and only a later call lets anybody write it.
                Payload::Borrowed(unsafe { slice::from_raw_parts(start, len) })
            }
            // SAFETY: nobody writes there until it is released.
            (Some(start), _) => Payload::Held(unsafe { Held::new(start, hold(descriptor)) }),
        };
        Some((header, payload))
    }

    /// The payload of the next message, if that has `header` and comes while `patience` lasts. It
    /// must fit in a slot.
    #[inline(always)]
    pub(crate) fn expect_inline(
        &mut self,
        header: &Header,
        patience: &mut Patience,
    ) -> Option<&[u8]> {
        let (channel, len) = (&mut self.channel, header.len as usize);
        Some(&channel.read(header.sender, len, patience, |found, _| found == header)?.1[..len])
    }

    /// As [`Self::expect_inline`], for a payload that does not fit. If it is wanted in `room`, the part
    /// below the watermark is copied there at once, so that the copies in and out overlap in time.
    pub(crate) fn expect_long<'a>(
        &'a mut self,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let (channel, len) = (&mut self.channel, header.len as usize);
        let locate = |inline: &[u8]| {
            let descriptor = Descriptor::unpack(inline);
            Some((descriptor, self.buffers.locate(descriptor, len)?))
        };
        let (mut located, mut copied) = (None, 0);
        if room.len() == len {
            channel.follow_watermark(header, patience, |inline, watermark| {
                let fresh = copied..watermark.min(len);
                let Some((_, start)) = locate(inline).filter(|_| !fresh.is_empty()) else {
                    return false;
                };
                copied = fresh.end;
                // SAFETY: the watermark says that these bytes are written.
                unsafe { copy_out(room, start, fresh) };
                true
            });
        }
        channel.read(header.sender, 0, patience, |found, inline| {
            located = (found == header).then(|| locate(inline)).flatten();
            located.is_some()
        })?;
        let (descriptor, start) = located?;
        self.buffers.release_later(descriptor);
        if copied == 0 {
            look_ahead(start, len);
            // SAFETY: it lies in an arena, and only a later call lets anybody write it.
            return Some(unsafe { slice::from_raw_parts(start, len) });
        }
        // SAFETY: the slot is complete, so all of the payload is written.
        unsafe { copy_out(room, start, copied..len) };
        Some(room)
    }

    /// Ends the hold on a payload.
    pub(crate) fn release(&mut self, descriptor: Descriptor) {
        match descriptor.buffer {
            Buffer::PingPong(buffer) => self.buffers.ping_pongs.put(buffer),
            Buffer::Chunk(chunk) => self.channel.return_credit(chunk.credit),
        }
    }

    /// Sends the payload in a ping-pong buffer, if this end has one or can take one from the context's
    /// `unused` ones. The channel must have room.
    #[inline]
    pub(crate) fn send_ping_pong(
        &mut self,
        message: &Outgoing<'_>,
        unused: &mut Range<u16>,
    ) -> Option<()> {
        let (payload, buffer) = (message.payload, self.buffers.ping_pongs.take(unused)?);
        let arena = self.buffers.arena_of(buffer);
        let line = stagger(payload, arena.geometry.chunk_size());
        let Some(start) = arena.ping_pong(buffer.index, line, payload.len()) else {
            self.buffers.ping_pongs.put(buffer);
            return None;
        };
        // SAFETY: it is long enough, writable, and ours until its descriptor is in a slot.
        unsafe { kernels::copy(start, payload.as_ptr(), payload.len(), Store::Cached) };
        let descriptor = Descriptor { buffer: Buffer::PingPong(buffer.seen_by_peer()), line };
        self.channel.write(message.header, &descriptor.pack());
        Some(())
    }

    /// Takes back the credits and chunks that the peer has finished with.
    #[inline]
    pub(crate) fn reclaim(&mut self, chunks: &mut Chunks) {
        if self.credits.count > 0 {
            chunks.reclaim(&mut self.credits, self.channel.returned_credits());
        }
    }
}

impl Buffers {
    #[inline]
    fn arena_of(&self, buffer: PingPong) -> &Arena {
        if buffer.is_remote { &self.theirs } else { &self.own }
    }

    /// Where a payload of `len` bytes starts, unless its descriptor is corrupt.
    #[inline]
    fn locate(&self, Descriptor { buffer, line }: Descriptor, len: usize) -> Option<*const u8> {
        let start = match buffer {
            Buffer::Chunk(chunk) => self.theirs.chunk(chunk.chunk, line, len),
            Buffer::PingPong(buffer) if !self.ping_pongs.knows(buffer) => None,
            Buffer::PingPong(buffer) => self.arena_of(buffer).ping_pong(buffer.index, line, len),
        };
        start.map(<*mut u8>::cast_const)
    }

    /// Lets a payload's buffer be reused, but no sooner than the next call to the link.
    #[inline]
    fn release_later(&mut self, descriptor: Descriptor) {
        match descriptor.buffer {
            Buffer::Chunk(chunk) => self.borrowed = chunk.credit,
            Buffer::PingPong(buffer) => self.ping_pongs.put(buffer),
        }
    }
}

/// Prefetches the first of `len` bytes that are about to be read.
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
