//! The `Link` itself: finds the peer, and chooses whether a payload goes in a slot, a ping-pong buffer
//! or a chunk, or stays where it is.

use std::{any::Any, fs::File, os::fd::AsRawFd, sync::Arc, time::Instant};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Result, error,
    link::{
        Audience, Event, Header, Held, KernelCopy, Link, Outgoing, Patience, Peer, Sent, Sizes,
        Ticket,
    },
};
use plenum_kernels::{AdaptiveCopy, Store};

use crate::active::ActivePeers;
use crate::address::{Address, LABEL};
use crate::arena::Arena;
use crate::descriptor::{Buffer, Descriptor};
use crate::direct::{DirectChannel, TINY};
use crate::fifo::INLINE;
use crate::geometry::Geometry;
use crate::peer::LocalPeer;
use crate::remote::{self, Access, Windows};
use crate::rendezvous::Rendezvous;
use crate::segment::{self, Name};
use crate::send_pool::{SendPool, USUAL_FRAGMENT};

/// Shared memory between the contexts of one host.
pub struct Shm {
    peers: Vec<LocalPeer>,
    /// For each [`Peer`], its index in `peers`.
    indices: Vec<u16>,
    /// How many peers the host is thought to have.
    expected_peers: usize,
    active: ActivePeers,
    /// The indices of the peers that may have chunks.
    readers: Vec<usize>,
    /// The payload of the last poll, if it could not stay in its chunk.
    copy: Vec<u8>,
    pool: SendPool,
    rendezvous: Rendezvous,
    /// The handle of a payload that came again and has been copied. The next poll releases it.
    to_release: Option<u64>,
    /// Where the kernel's copy wins, if all peers allow it.
    kernel_copy: KernelCopy,
    arena: Arc<Arena>,
    address: Address,
    file: File,
}

/// What the `u64` handle of a held or offered payload contains. An offer's number is then its key among
/// those that this link has been offered.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hold {
    index: u16,
    descriptor: [u8; 6],
}

/// The key of an offered payload.
fn offered(handle: u64) -> u16 {
    match Descriptor::unpack(&bytemuck::cast::<u64, Hold>(handle).descriptor).buffer {
        Buffer::Offer(key) => key,
        _ => panic!("the payload is not remote"),
    }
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
    /// The arena is compact if it must be `small`, or if there is too little room.
    pub fn named(identity: u64, peers: usize, small: bool) -> Result<(Self, Name)> {
        let geometry = match !small && Self::has_room_for_named(peers) {
            true => Geometry::allocated(peers),
            false => Geometry::compact(peers),
        };
        let allocated = geometry.len_without_reserves();
        let kib = allocated >> 10;
        segment::create_named(identity, geometry.len(), allocated)
            .and_then(|(file, name)| Ok((Self::new(identity, -1, geometry, file)?, name)))
            .map_err(|cause| error!(NoResource, "cannot reserve {kib} KiB in /dev/shm: {cause}"))
    }

    /// Whether full arenas for a context and its `peers` would leave three quarters of the free space in
    /// `/dev/shm` to others. If not, a named arena is compact, and slower.
    pub fn has_room_for_named(peers: usize) -> bool {
        let needed = Geometry::allocated(peers).len_without_reserves() * (peers + 1);
        needed as u64 <= segment::free_for_named() / 4
    }

    /// Sets, before any peer is connected, how many `peers` are expected, and whether chunks are written with
    /// streaming stores; `None` measures it. On a `crowded` host, where ranks outnumber cores and so share
    /// all caches, the link touches as little memory as it can.
    #[must_use]
    pub fn tuned(mut self, peers: usize, bypass_cache: Option<bool>, crowded: bool) -> Self {
        self.expected_peers = peers.max(1);
        (self.pool.copier, self.pool.is_crowded) = (AdaptiveCopy::new(bypass_cache), crowded);
        self.rendezvous.windows = Windows::for_peers(peers);
        self
    }

    /// Sets, before any peer is connected, whether the kernel may copy between processes. `None` times it.
    #[must_use]
    pub fn with_kernel_copy(self, is_used: Option<bool>) -> Self {
        let always = KernelCopy { from: crate::heap::LEAST_BLOCK as u32, beats_streaming: 1 };
        let kernel_copy = is_used
            .map_or_else(remote::probe, |is_used| if is_used { always } else { KernelCopy::NEVER });
        Self { kernel_copy, ..self }
    }

    fn new(identity: u64, fd: i32, geometry: Geometry, file: File) -> std::io::Result<Self> {
        let arena = Arc::new(Arena::own(&file, geometry, identity)?);
        Ok(Self {
            peers: Vec::new(),
            indices: Vec::new(),
            expected_peers: 1,
            active: ActivePeers::default(),
            readers: Vec::new(),
            copy: Vec::new(),
            pool: SendPool::new(arena.clone()),
            rendezvous: Rendezvous::default(),
            to_release: None,
            kernel_copy: KernelCopy::NEVER,
            address: Address {
                identity,
                identity_at: arena.identity_address(),
                pid: std::process::id(),
                fd,
                geometry,
            },
            arena,
            file,
        })
    }

    /// The channel to `peer`, if that is connected.
    pub fn direct_channel(&self, peer: Peer) -> Option<DirectChannel> {
        Some(self.peers.get(usize::from(*self.indices.get(peer)?))?.channel.direct())
    }

    #[inline]
    fn index(&self, peer: Peer) -> usize {
        self.indices[peer].into()
    }

    /// Whether the peer has a credit, after reclaiming those that it has returned if need be.
    #[inline(always)]
    fn has_credit(&mut self, index: usize) -> bool {
        let (peer, chunks) = (&mut self.peers[index], &mut self.pool.chunks);
        if chunks.is_last_credit(&peer.credits) {
            peer.reclaim(chunks);
        }
        chunks.has_credit(&peer.credits)
    }

    /// Whether a chunk is free, after reclaiming those of all peers if need be.
    #[inline(always)]
    fn has_free_chunk(&mut self) -> bool {
        let chunks = &mut self.pool.chunks;
        if chunks.are_running_out() {
            self.readers.retain(|&index| {
                let peer = &mut self.peers[index];
                peer.reclaim(chunks);
                peer.is_reader = peer.credits.count > 0;
                peer.is_reader
            });
        }
        chunks.has_free()
    }

    /// `send_zcopy`, whose contract it has, for a payload that is long enough to lend.
    #[inline(never)]
    unsafe fn lend_or_send(&mut self, index: usize, message: &Outgoing<'_>) -> Result<Sent> {
        let peer = &mut self.peers[index];
        // SAFETY: the caller's promise.
        let lent = peer
            .channel
            .has_room()
            .then(|| unsafe { self.rendezvous.lend(&self.arena, peer, index, message) });
        let Some(sent) = lent.flatten() else { return self.send_any(index, message) };
        self.pool.forget_last();
        Ok(sent)
    }

    /// Moves the offers on, and sends again what a receiver could not read.
    #[inline(never)]
    fn progress_offers(&mut self) -> Option<Event<'static>> {
        if let Some(handle) = self.to_release.take() {
            self.release(handle);
        }
        if let Some(event) = self.rendezvous.progress(&self.arena, &self.peers) {
            return Some(event);
        }
        for (position, lent) in self.rendezvous.refused(&self.arena) {
            // What the kernel has refused once, it would refuse again.
            self.peers[lent.index].access.by_kernel = false;
            self.peers[lent.index].refused_at = Some(Instant::now());
            match self.send_any(lent.index, &lent.message()) {
                Ok(Sent::Full) => {}
                result => return Some(self.rendezvous.end_loan(position, result.map(drop))),
            }
        }
        None
    }

    /// Sends a copy of the payload.
    #[inline]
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
        self.active.activate(&mut self.peers, index);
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
        let (len, limit) = (message.payload.len(), self.arena.geometry.chunk_size());
        if len > limit {
            return Err(error!(
                Unsupported,
                "an element of {len} bytes exceeds the chunk size, {limit}"
            ));
        }
        if !self.has_credit(index) {
            return Ok(Sent::Full);
        }
        let has_chunk = self.pool.fits_last_chunk(message) || self.has_free_chunk();
        let peer = &mut self.peers[index];
        if has_chunk {
            self.pool.send(message, &mut peer.credits, &mut peer.channel);
        } else if self.pool.chunks.may_use_reserve(&peer.credits) {
            self.pool.forget_last();
            peer.send_in_reserve(message, &self.file).map_err(|cause| {
                error!(NoMemory, "no shared memory is left for a message: {cause}")
            })?;
        } else {
            return Ok(Sent::Full);
        }
        if !std::mem::replace(&mut peer.is_reader, true) {
            self.readers.push(index);
        }
        Ok(Sent::Done)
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
        let (index, (arena, file)) = (self.peers.len(), address.open(self.expected_peers)?);
        self.pool.share(index + 1, self.expected_peers);
        let Address { pid, identity, identity_at, .. } = address;
        let by_kernel =
            self.kernel_copy != KernelCopy::NEVER && remote::can_read(pid, identity_at, identity);
        if !by_kernel {
            self.kernel_copy = KernelCopy::NEVER;
        }
        // An anonymous arena was opened by that process id, which therefore is the peer's.
        let access = Access { pid, maps_heap: !address.is_named(), by_kernel };
        let mut local = LocalPeer::new((self.arena.clone(), &self.file), (arena, &file), access)
            .map_err(|cause| error!(NoResource, "cannot map shared memory: {cause}"))?;
        local.named = address.is_named().then_some(file);
        self.peers.push(local);
        // It does not ring until it is asked to.
        self.active.activate(&mut self.peers, index);
        self.indices.resize(self.indices.len().max(peer + 1), u16::MAX);
        self.indices[peer] = index as u16;
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        self.send_any(self.index(message.to), &message)
    }

    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let index = self.index(message.to);
        if message.payload.len() < crate::heap::LEAST_BLOCK {
            return self.send_any(index, &message);
        }
        // SAFETY: the caller's promise.
        unsafe { self.lend_or_send(index, &message) }
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        let index = self.index(peer);
        self.peers[index].channel.has_room()
            && self.has_credit(index)
            && (self.has_free_chunk()
                || self.pool.chunks.may_use_reserve(&self.peers[index].credits))
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        if self.rendezvous.is_busy()
            && let Some(event) = self.progress_offers()
        {
            return Some(event);
        }
        let index = match from {
            None => self.active.find_message(&mut self.peers)?,
            Some(peer) => self.active.activate(&mut self.peers, self.indices[peer].into()),
        };
        let hold = |mut descriptor: Descriptor, header, inline: &[u8]| {
            if let Buffer::Offer(number) = &mut descriptor.buffer {
                *number = self.rendezvous.note(index, *number, header, inline);
            }
            bytemuck::cast(Hold { index: index as u16, descriptor: descriptor.pack() })
        };
        let (header, payload) = self.peers[index].receive(hold, &mut self.copy)?;
        if self.rendezvous.awaits(&header) {
            let (event, held) = self.rendezvous.deliver(&header, payload);
            self.to_release = held;
            return Some(event);
        }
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
        match Descriptor::unpack(&descriptor) {
            Descriptor { buffer: Buffer::Offer(key), .. } => {
                self.rendezvous.release(&self.peers, key)
            }
            descriptor => self.peers[usize::from(index)].release(descriptor),
        }
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe {
            self.rendezvous.fetch(&self.peers, offered(handle), (into, len), Store::Cached, ticket)
        }
    }

    unsafe fn fetch_streaming(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe {
            self.rendezvous.fetch(
                &self.peers,
                offered(handle),
                (into, len),
                Store::Streaming,
                ticket,
            )
        }
    }

    fn view(&mut self, handle: u64) -> Option<Held> {
        self.rendezvous.view(&self.peers, offered(handle), handle)
    }

    fn check_view(&mut self, handle: u64) -> Result<()> {
        self.rendezvous.still_stands(&self.peers, offered(handle))
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn kernel_copy(&self) -> KernelCopy {
        self.kernel_copy
    }

    fn abort(&mut self, peer: Peer) {
        let index = self.index(peer);
        self.rendezvous.abort(&self.arena, &self.peers, |with, _| with == index);
    }

    fn abort_transfer(&mut self, _: Peer, ticket: Ticket) {
        self.rendezvous.abort(&self.arena, &self.peers, |_, its| its == ticket);
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        let peer = self.indices.get(peer).and_then(|&index| self.peers.get(usize::from(index)));
        peer.and_then(|peer| peer.named.as_ref()).is_some_and(segment::is_abandoned)
    }
}
