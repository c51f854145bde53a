//! What a context keeps for each peer on its host, and how it receives that peer's messages.

use std::{fs::File, io, ops::Range, slice, sync::Arc, time::Instant};

use plenum_components::link::{Header, Held, Outgoing, Patience, Payload};
use plenum_kernels::{self as kernels, Store, prefetch};

use crate::arena::{Arena, PeerArea};
use crate::chunks::{ChunkRef, Chunks, Credits, RESERVE};
use crate::descriptor::{Buffer, Descriptor, stagger};
use crate::direct::OwnedChannel;
use crate::fifo::{Channel, Fifo, INLINE};
use crate::geometry::MAX_PAYLOAD;
use crate::ping_pong::{PingPong, PingPongs};
use crate::remote::Access;
use crate::segment;

pub(crate) struct LocalPeer {
    /// It points into the arenas, so it is declared and dropped before `buffers`.
    pub(crate) channel: OwnedChannel,
    pub(crate) activity: Activity,
    /// The messages that had been read at the last [`Self::has_been_silent`].
    read_before: u32,
    pub(crate) identity: u64,
    pub(crate) credits: Credits,
    /// Whether the link lists it among the peers that may have chunks.
    pub(crate) is_reader: bool,
    buffers: Buffers,
    /// The file of its arena, if that is named. Its lock shows whether the peer lives.
    pub(crate) named: Option<File>,
    pub(crate) access: Access,
    /// When it refused an offer, if that was lately.
    pub(crate) refused_at: Option<Instant>,
}

/// Whether every poll looks at a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Active,
    /// It does so for a little longer, and the peer has been asked to ring the doorbell.
    Leaving,
    Inactive,
}

/// The memory that the descriptors of this peer's messages can name.
struct Buffers {
    own: Arc<Arena>,
    theirs: Arena,
    /// In our arena and in theirs.
    outgoing: PeerArea,
    incoming: PeerArea,
    ping_pongs: PingPongs,
    /// The credit bit of a chunk whose payload the caller has until the next read, or zero.
    borrowed: u8,
}

impl LocalPeer {
    /// Connects two arenas, each given with its file. A link does so only once for each peer.
    pub(crate) fn new(
        own: (Arc<Arena>, &File),
        theirs: (Arena, &File),
        access: Access,
    ) -> io::Result<Self> {
        let outgoing = own.0.area_for(own.1, theirs.0.identity)?;
        let incoming = theirs.0.area_for(theirs.1, own.0.identity)?;
        let (own, theirs) = (own.0, theirs.0);
        // SAFETY: FIFOs and doorbells are aligned in an arena, and `buffers` keeps them mapped. Each FIFO
        // is claimed for one peer, and this is the only channel made for it.
        let channel = unsafe {
            let fifo = |area: &PeerArea, doorbell| Fifo::at(area.fifo.at(0), area.slots, doorbell);
            Channel::new(fifo(&outgoing, own.doorbell()), fifo(&incoming, theirs.doorbell()))
        };
        let (identity, (credits, ping_pongs)) = (theirs.identity, Default::default());
        Ok(Self {
            channel: OwnedChannel::new(channel),
            activity: Activity::Inactive,
            read_before: 0,
            identity,
            credits,
            is_reader: false,
            buffers: Buffers { own, theirs, outgoing, incoming, ping_pongs, borrowed: 0 },
            named: None,
            access,
            refused_at: None,
        })
    }

    pub(crate) fn arena(&self) -> &Arena {
        &self.buffers.theirs
    }

    /// Whether it has sent nothing since this was last asked.
    pub(crate) fn has_been_silent(&mut self) -> bool {
        let read = self.begin_read().messages_read();
        std::mem::replace(&mut self.read_before, read) == read && !self.channel.has_message()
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
        self.activity == Activity::Active && self.buffers.borrowed == 0
    }

    /// The next message, if it has come. `hold` makes the handle of a payload that stays where it is, given
    /// its slot. One in a scarce chunk that may not be held is moved to `copy`.
    #[inline]
    pub(crate) fn receive<'a>(
        &'a mut self,
        hold: impl FnOnce(Descriptor, Header, &[u8]) -> u64,
        copy: &'a mut Vec<u8>,
    ) -> Option<(Header, Payload<'a>)> {
        let (len, patience) = (self.begin_read().next_len()?, &mut Patience::default());
        if len <= INLINE {
            let (header, inline) = self.channel.read(self.identity, 0, patience, |_, _| true)?;
            return Some((header, Payload::Borrowed(&inline[..len])));
        }
        let (header, inline) = self.channel.read(self.identity, 0, patience, |_, _| true)?;
        let descriptor = Descriptor::unpack(inline);
        let start = self.buffers.locate(descriptor, len).inspect(|&start| look_ahead(start, len));
        let payload = match (start, descriptor.buffer) {
            (_, Buffer::Offer(_)) => Payload::Remote(hold(descriptor, header, inline)),
            // A corrupt descriptor gives no payload, which the caller reports as a wrong length.
            (None, _) => Payload::Borrowed(&[]),
            (Some(start), Buffer::Chunk(chunk)) if !chunk.may_hold && chunk.is_scarce => {
                copy.clear();
                // SAFETY: it lies in an arena, and nobody writes it until its credit is returned.
                copy.extend_from_slice(unsafe { slice::from_raw_parts(start, len) });
                self.return_scarce(chunk);
                Payload::Borrowed(copy)
            }
            (Some(start), Buffer::Chunk(chunk)) if !chunk.may_hold => {
                self.buffers.release_later(descriptor);
                // SAFETY: it lies in an arena, and only a later call lets anybody write it.
                Payload::Borrowed(unsafe { slice::from_raw_parts(start, len) })
            }
            (Some(start), _) => {
                // SAFETY: nobody writes there until it is released.
                Payload::Held(unsafe { Held::new(start, hold(descriptor, header, inline)) })
            }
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
    ///
    /// The caller may not call the link again for long, so a scarce chunk is never lent to it. Without
    /// `room`, that message is left for a poll.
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
            located.take_if(|(descriptor, _)| descriptor.scarce().is_some() && room.len() != len);
            located.is_some()
        })?;
        let (descriptor, start) = located?;
        if copied == 0 && descriptor.scarce().is_none() {
            self.buffers.release_later(descriptor);
            look_ahead(start, len);
            // SAFETY: it lies in an arena, and only a later call lets anybody write it.
            return Some(unsafe { slice::from_raw_parts(start, len) });
        }
        // SAFETY: the slot is complete, so all of the payload is written.
        unsafe { copy_out(room, start, copied..len) };
        match descriptor.scarce() {
            Some(chunk) => self.return_scarce(chunk),
            None => self.buffers.release_later(descriptor),
        }
        Some(room)
    }

    /// Gives back a scarce chunk that has been read. The reserve chunk takes memory only while in use.
    fn return_scarce(&mut self, chunk: ChunkRef) {
        if let (RESERVE, Some(reserve)) = (chunk.chunk, &self.buffers.incoming.reserve) {
            // SAFETY: it has been copied out, and the peer waits for the credit to write it again.
            unsafe { reserve.free_pages() };
        }
        self.channel.return_credit(chunk.credit);
    }

    /// Ends the hold on a payload.
    pub(crate) fn release(&mut self, descriptor: Descriptor) {
        match descriptor.buffer {
            Buffer::PingPong(buffer) => self.buffers.ping_pongs.put(buffer),
            Buffer::Chunk(chunk) => self.channel.return_credit(chunk.credit),
            Buffer::Offer(_) => {}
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

    /// Sends the payload in the peer's reserve chunk, which lies in `file`. The channel must have room, and
    /// [`Chunks::may_use_reserve`] must have said yes.
    #[cold]
    pub(crate) fn send_in_reserve(
        &mut self,
        message: &Outgoing<'_>,
        file: &File,
    ) -> io::Result<()> {
        let (payload, PeerArea { index, reserve, .. }) = (message.payload, &self.buffers.outgoing);
        let reserve = reserve.as_ref().expect("the chunks of a compact arena are never scarce");
        assert!(payload.len() <= MAX_PAYLOAD);
        segment::allocate(file, self.buffers.own.geometry.reserve_offset(*index), payload.len())?;
        // SAFETY: it is long enough, writable, and ours until its descriptor is in a slot.
        unsafe { kernels::copy(reserve.open()?, payload.as_ptr(), payload.len(), Store::Cached) };
        let buffer = Buffer::Chunk(self.credits.attach_reserve());
        self.channel.write(message.header, &Descriptor { buffer, line: 0 }.pack());
        Ok(())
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
            Buffer::Chunk(ChunkRef { chunk: RESERVE, .. }) => self
                .incoming
                .reserve
                .as_ref()
                .filter(|_| len <= MAX_PAYLOAD)
                .and_then(|chunk| chunk.open().ok()),
            Buffer::Chunk(chunk) => self.theirs.chunk(chunk.chunk, line, len),
            Buffer::Offer(_) => None,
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
            Buffer::Offer(_) => {}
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
