//! The `Link` itself: finds the peer, and chooses whether a payload goes in a slot, a ping-pong buffer
//! or a chunk.

#![forbid(unsafe_code)]

use std::{fs::File, os::fd::AsRawFd, sync::Arc};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Result, error,
    link::{Audience, Event, Header, Link, Outgoing, Patience, Peer, Sent, Sizes},
};
use plenum_kernels::AdaptiveCopy;

use crate::address::{Address, LABEL};
use crate::arena::{Arena, Geometry};
use crate::descriptor::Descriptor;
use crate::fifo::INLINE;
use crate::peer::LocalPeer;
use crate::segment::{self, Name};
use crate::send_pool::{SendPool, USUAL_FRAGMENT};

/// Up to this size, `send` and `expect` have a fast path with no calls, and so no registers to save.
const TINY: usize = 64;

/// Shared memory between the contexts of one host.
pub struct Shm {
    peers: Vec<LocalPeer>,
    /// For each [`Peer`], its index in `peers`.
    indices: Vec<u16>,
    /// The peers that calls have waited for. A poll looks at all of these, and at one of the others.
    active: Vec<usize>,
    next_inactive: usize,
    pool: SendPool,
    arena: Arc<Arena>,
    address: Address,
    _file: File,
}

/// What the `u64` handle of a held payload contains.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hold {
    index: u16,
    descriptor: [u8; 6],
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
        let geometry = Geometry::compact(peers);
        let kib = geometry.len() >> 10;
        segment::create_named(identity, geometry.len())
            .and_then(|(file, name)| Ok((Self::new(identity, -1, geometry, file)?, name)))
            .map_err(|cause| error!(NoResource, "cannot reserve {kib} KiB in /dev/shm: {cause}"))
    }

    /// Sets whether chunks are written with streaming stores; `None` measures it. On a `crowded` host,
    /// where ranks outnumber cores and so share all caches, the link touches as little memory as it can.
    #[must_use]
    pub fn tuned(mut self, bypass_cache: Option<bool>, crowded: bool) -> Self {
        self.pool.copier = AdaptiveCopy::new(bypass_cache);
        if crowded {
            (self.pool.chunks.rotation, self.pool.span) = (1, 0);
        }
        self
    }

    fn new(identity: u64, fd: i32, geometry: Geometry, file: File) -> std::io::Result<Self> {
        let arena = Arc::new(Arena::map(&file, geometry, identity, true)?);
        Ok(Self {
            peers: Vec::new(),
            indices: Vec::new(),
            active: Vec::new(),
            next_inactive: 0,
            pool: SendPool::new(arena.clone()),
            arena,
            address: Address { identity, pid: std::process::id(), fd, geometry },
            _file: file,
        })
    }

    #[inline]
    fn index(&self, peer: Peer) -> usize {
        self.indices[peer].into()
    }

    /// Whether a chunk can be sent to the peer, after reclaiming credits if need be.
    #[inline(always)]
    fn has_credit(&mut self, index: usize) -> bool {
        let chunks = &mut self.pool.chunks;
        if chunks.would_grow() {
            self.peers.iter_mut().for_each(|peer| peer.reclaim(chunks));
        } else if chunks.is_last_credit(&self.peers[index].credits) {
            self.peers[index].reclaim(chunks);
        }
        chunks.has_credit(&self.peers[index].credits)
    }

    /// The general case of `send`.
    #[inline(never)]
    fn send_any(&mut self, index: usize, message: &Outgoing<'_>) -> Result<Sent> {
        let channel = &mut self.peers[index].channel;
        if !channel.has_room() {
            return Ok(Sent::Full);
        }
        if message.payload.len() > INLINE {
            return self.send_long(index, message);
        }
        channel.write(message.header, message.payload);
        Ok(Sent::Done)
    }

    /// The general case of `expect`.
    #[inline(never)]
    fn expect_any<'a>(
        &'a mut self,
        index: usize,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        self.activate(index);
        let peer = &mut self.peers[index];
        peer.begin_read();
        match header.len as usize {
            ..=INLINE => peer.expect_inline(header, patience),
            _ => peer.expect_long(header, room, patience),
        }
    }

    /// Sends a payload that does not fit in a slot, to a peer whose FIFO has room.
    #[inline(never)]
    fn send_long(&mut self, index: usize, message: &Outgoing<'_>) -> Result<Sent> {
        if message.audience == Audience::One
            && self.peers[index].send_ping_pong(message, &mut self.pool.ping_pongs).is_some()
        {
            return Ok(Sent::Done);
        }
        if !self.has_credit(index) {
            return Ok(Sent::Full);
        }
        let LocalPeer { channel, credits, .. } = &mut self.peers[index];
        self.pool.send(message, credits, channel).map(|()| Sent::Done)
    }

    /// Has every poll look at the peer from now on.
    #[inline(always)]
    fn activate(&mut self, index: usize) -> usize {
        if !std::mem::replace(&mut self.peers[index].is_active, true) {
            self.active.push(index);
        }
        index
    }

    /// A peer that has sent a message: an active one, or the next of the others, round robin.
    fn find_message(&mut self) -> Option<usize> {
        let has_message = |index: &usize| self.peers[*index].begin_read().has_message();
        if let Some(index) = self.active.iter().copied().find(has_message) {
            return Some(index);
        }
        if self.active.len() < self.peers.len() {
            if self.peers[self.next_inactive].begin_read().has_message() {
                return Some(self.next_inactive);
            }
            self.next_inactive = (self.next_inactive + 1) % self.peers.len();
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
        let usual = largest.min(USUAL_FRAGMENT) as u32;
        Sizes { least: 32 << 10, usual, ..Sizes::all(largest as u32) }
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address: Address = bytemuck::try_pod_read_unaligned(address)
            .map_err(|_| error!(Invalid, "the peer has no shared memory"))?;
        if self.peers.iter().any(|known| known.identity == address.identity) {
            return Ok(());
        }
        let (index, (arena, named)) = (self.peers.len(), address.open()?);
        let fifos = self.arena.geometry.fifos;
        let full = || error!(NoResource, "shared memory has room for only {fifos} peers on a host");
        self.peers.push(LocalPeer::new(self.arena.clone(), arena, named).ok_or_else(full)?);
        self.indices.resize(self.indices.len().max(peer + 1), u16::MAX);
        self.indices[peer] = index as u16;
        self.pool.chunks.share_among(self.peers.len());
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let index = self.index(message.to);
        let channel = &mut self.peers[index].channel;
        if message.payload.len() <= TINY && channel.has_room() {
            channel.write(message.header, message.payload);
            return Ok(Sent::Done);
        }
        self.send_any(index, &message)
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        let index = self.index(peer);
        self.peers[index].channel.has_room() && self.has_credit(index)
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        let index = match from {
            None => self.find_message()?,
            Some(peer) => self.activate(self.index(peer)),
        };
        let hold = |descriptor: Descriptor| {
            bytemuck::cast(Hold { index: index as u16, descriptor: descriptor.pack() })
        };
        let (header, payload) = self.peers[index].receive(hold)?;
        Some(Event::Arrived(header, payload))
    }

    fn expect<'a>(
        &'a mut self,
        from: Peer,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let index = self.index(from);
        if header.len as usize <= TINY && !patience.yields() && self.peers[index].is_ready() {
            return self.peers[index].expect_inline(header, patience);
        }
        self.expect_any(index, header, room, patience)
    }

    fn release(&mut self, handle: u64) {
        let Hold { index, descriptor } = bytemuck::cast(handle);
        self.peers[usize::from(index)].release(Descriptor::unpack(&descriptor));
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        let peer = self.indices.get(peer).and_then(|&index| self.peers.get(usize::from(index)));
        peer.and_then(|peer| peer.named.as_ref()).is_some_and(segment::is_abandoned)
    }
}
