//! The link itself: picks the neighbour, and for a long payload the shuttle or chunk.

use std::{fs::File, os::fd::AsRawFd};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Result, error,
    link::{Audience, Event, Header, Link, Outgoing, Patience, Peer, Sent, Sizes},
};
use plenum_kernels::AdaptiveCopy;

use crate::{
    address::{Address, LABEL},
    arena::{Arena, Geometry},
    neighbour::Neighbour,
    ring::{Channel, INLINE},
    segment::{self, Name},
    stock::{Stock, USUAL_PIECE},
    waybill::Waybill,
};

/// Up to this size, `send` and `expect` usually call nothing, and so have no registers to save.
const TINY: usize = 64;

/// Shared memory between the contexts of one host.
pub struct Shm {
    /// They point into `arena`, so they are declared and dropped first.
    neighbours: Vec<Neighbour>,
    /// For each peer, its place in `neighbours`.
    places: Vec<u16>,
    /// The neighbours that calls have waited for. Others are looked at one at a time.
    watched: Vec<usize>,
    next_unwatched: usize,
    stock: Stock,
    arena: Arena,
    address: Address,
    _file: File,
}

/// The handle of a held payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hold {
    place: u16,
    waybill: [u8; 6],
}

impl Shm {
    /// A link whose arena peers open through `/proc`.
    pub fn anonymous(identity: u64) -> Result<Self> {
        let geometry = Geometry::SPARSE;
        let file = segment::create_anonymous(LABEL, geometry.len());
        file.and_then(|file| Self::new(identity, file.as_raw_fd(), geometry, file))
            .map_err(|cause| error!(NoResource, "cannot make a memfd: {cause}"))
    }

    /// A link for `peers` peers whose arena is in `/dev/shm`. Drop the name once they have connected.
    pub fn named(identity: u64, peers: usize) -> Result<(Self, Name)> {
        let (geometry, path) = (Geometry::compact(peers), segment::named_path(identity));
        segment::create_named(&path, geometry.len())
            .and_then(|(file, name)| Ok((Self::new(identity, -1, geometry, file)?, name)))
            .map_err(|cause| {
                error!(
                    NoResource,
                    "cannot reserve {} KiB in /dev/shm: {cause}",
                    geometry.len() >> 10
                )
            })
    }

    /// Settles whether chunks are written past the caches. On a `crowded` machine, where ranks share
    /// even the nearest caches, the link touches as little memory as it can.
    #[must_use]
    pub fn tuned(mut self, bypass_cache: Option<bool>, crowded: bool) -> Self {
        self.stock.handover = AdaptiveCopy::new(bypass_cache);
        if crowded {
            self.stock.keep_compact();
        }
        self
    }

    fn new(identity: u64, fd: i32, geometry: Geometry, file: File) -> std::io::Result<Self> {
        Ok(Self {
            neighbours: Vec::new(),
            places: Vec::new(),
            watched: Vec::new(),
            next_unwatched: 0,
            stock: Stock::new(geometry),
            arena: Arena::own(&file, geometry, identity)?,
            address: Address { identity, pid: std::process::id(), fd, geometry },
            _file: file,
        })
    }

    #[inline]
    fn place(&self, peer: Peer) -> usize {
        self.places[peer].into()
    }

    #[inline(always)]
    fn channel(&mut self, place: usize) -> Option<&mut Channel<'static>> {
        self.neighbours[place].channel(&self.arena)
    }

    /// Whether a chunk can be lent to the neighbour, after asking for loans back if need be.
    #[inline(always)]
    fn can_lend(&mut self, place: usize) -> bool {
        let chunks = &mut self.stock.chunks;
        if chunks.would_grow() {
            self.neighbours.iter_mut().for_each(|neighbour| neighbour.reclaim(chunks));
        } else if chunks.is_tight(&self.neighbours[place].account) {
            self.neighbours[place].reclaim(chunks);
        }
        chunks.can_lend(&self.neighbours[place].account)
    }

    #[inline(never)]
    fn send_any(&mut self, place: usize, message: &Outgoing<'_>) -> Result<Sent> {
        let Some(channel) = self.channel(place) else { return Ok(Sent::Full) };
        if !channel.has_room() {
            return Ok(Sent::Full);
        }
        if message.payload.len() > INLINE {
            return self.send_long(place, message);
        }
        channel.write(message.header, message.payload);
        Ok(Sent::Done)
    }

    #[inline(never)]
    fn expect_any<'a>(
        &'a mut self,
        place: usize,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        self.watch(place);
        let neighbour = &mut self.neighbours[place];
        neighbour.attend(&self.arena);
        match header.len as usize {
            ..=INLINE => neighbour.expect_inline(header, patience),
            _ => neighbour.expect_long(&self.arena, header, room, patience),
        }
    }

    /// Sends a payload that does not fit in a cell, to a neighbour whose ring has room.
    #[inline(never)]
    fn send_long(&mut self, place: usize, message: &Outgoing<'_>) -> Result<Sent> {
        let shuttle = (message.audience == Audience::One).then(|| {
            self.neighbours[place].load_shuttle(
                &self.arena,
                &mut self.stock.shuttles,
                message.payload,
            )
        });
        if let Some(waybill) = shuttle.flatten() {
            self.channel(place).expect("it had room").write(message.header, &waybill.pack());
        } else if self.can_lend(place) {
            let Neighbour { channel, account, .. } = &mut self.neighbours[place];
            let channel = channel.as_mut().expect("it had room");
            self.stock.send(&self.arena, message, account, channel)?;
        } else {
            return Ok(Sent::Full);
        }
        Ok(Sent::Done)
    }

    /// Has every poll look at the neighbour from now on.
    #[inline(always)]
    fn watch(&mut self, place: usize) -> usize {
        if !std::mem::replace(&mut self.neighbours[place].watched, true) {
            self.watched.push(place);
        }
        place
    }

    #[inline]
    fn has_news(&mut self, place: usize) -> bool {
        self.neighbours[place].attend(&self.arena).is_some_and(|channel| channel.has_news())
    }

    /// A neighbour with news: a watched one, or whichever of the others has its turn.
    fn find_news(&mut self) -> Option<usize> {
        for index in 0..self.watched.len() {
            if self.has_news(self.watched[index]) {
                return Some(self.watched[index]);
            }
        }
        if self.watched.len() < self.neighbours.len() {
            if self.has_news(self.next_unwatched) {
                return Some(self.next_unwatched);
            }
            self.next_unwatched = (self.next_unwatched + 1) % self.neighbours.len();
        }
        None
    }
}

impl Link for Shm {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).into()
    }

    fn sizes(&self) -> Sizes {
        let largest = self.arena.geometry.chunk_size();
        let usual = largest.min(USUAL_PIECE) as u32;
        Sizes { least: 32 << 10, usual, ..Sizes::all(largest as u32) }
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address: Address = bytemuck::try_pod_read_unaligned(address)
            .map_err(|_| error!(Invalid, "the peer has no shared memory"))?;
        if self.neighbours.iter().any(|neighbour| neighbour.identity == address.identity) {
            return Ok(());
        }
        let (place, lanes) = (self.neighbours.len(), self.arena.geometry.lanes);
        if place == usize::from(lanes) {
            return Err(error!(
                NoResource,
                "shared memory has room for only {lanes} peers on a host"
            ));
        }
        let (arena, named) = address.open()?;
        self.neighbours.push(Neighbour::new(address.identity, arena, named));
        self.places.resize(self.places.len().max(peer + 1), u16::MAX);
        self.places[peer] = place as u16;
        self.stock.chunks.share_among(self.neighbours.len());
        self.arena.assign(place, address.identity);
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let place = self.place(message.to);
        if message.payload.len() <= TINY
            && let Some(channel) = &mut self.neighbours[place].channel
            && channel.has_room()
        {
            channel.write(message.header, message.payload);
            return Ok(Sent::Done);
        }
        self.send_any(place, &message)
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        let place = self.place(peer);
        self.channel(place).is_some_and(Channel::has_room) && self.can_lend(place)
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        let place = match from {
            None => self.find_news()?,
            Some(peer) => self.watch(self.place(peer)),
        };
        let hold = |waybill: Waybill| {
            bytemuck::cast(Hold { place: place as u16, waybill: waybill.pack() })
        };
        let (header, payload) = self.neighbours[place].receive(&self.arena, hold)?;
        Some(Event::Arrived(header, payload))
    }

    fn expect<'a>(
        &'a mut self,
        from: Peer,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let place = self.place(from);
        if header.len as usize <= TINY && !patience.yields() && self.neighbours[place].is_attended()
        {
            return self.neighbours[place].expect_inline(header, patience);
        }
        self.expect_any(place, header, room, patience)
    }

    fn release(&mut self, handle: u64) {
        let Hold { place, waybill } = bytemuck::cast(handle);
        self.neighbours[usize::from(place)].release(Waybill::unpack(&waybill));
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        let neighbour =
            self.places.get(peer).and_then(|&place| self.neighbours.get(usize::from(place)));
        neighbour.and_then(|neighbour| neighbour.named.as_ref()).is_some_and(segment::is_abandoned)
    }
}
