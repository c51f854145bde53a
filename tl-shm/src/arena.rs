//! The mapped parts of one context's shared memory, and its directory, in which the owner and its peers
//! agree on how it is used without waiting for each other.

#![forbid(unsafe_code)]

use std::{fs::File, io, sync::atomic::Ordering::Relaxed};

use plenum_kernels::LINE;

use crate::geometry::{FIRST_OFFER, FIXED_WORDS, Geometry, MAX_PAYLOAD};
use crate::{fifo::Fifo, offer::Offer, primitive::AtomicU32, segment::Mapping};

/// The directory's word with the owner's identity.
const OWNER: usize = 0;
/// That with the number of peers that the arena is used for, or zero until one connects.
const PEERS: usize = 1;
/// That with the doorbell, which has a pair of cache lines to itself. After the fixed words, word `i`
/// has the identity of the peer that reads FIFO `i`, or zero.
const DOORBELL: usize = 16;

/// The parts of an arena that all peers map. It is this context's, or a peer's.
pub(crate) struct Arena {
    /// That of its context.
    pub(crate) identity: u64,
    pub(crate) geometry: Geometry,
    /// The part of the geometry that is mapped.
    mapped: Geometry,
    is_own: bool,
    directory: Mapping,
    ping_pongs: Mapping,
    chunks: Mapping,
}

/// The parts of an arena that are for one peer, and that only it and the owner map.
pub(crate) struct PeerArea {
    /// Its place among the arena's.
    pub(crate) index: usize,
    pub(crate) slots: usize,
    pub(crate) fifo: Mapping,
    /// A compact arena has none.
    pub(crate) reserve: Option<Mapping>,
}

/// Gives a word of the directory, after setting it to `value` if it was zero.
fn claim(directory: &Mapping, word: usize, value: u64) -> u64 {
    let word = directory.word(word * size_of::<u64>());
    word.fetch_update(Relaxed, Relaxed, |old| (old == 0).then_some(value)).err().unwrap_or(value)
}

impl Arena {
    /// Maps the new arena of this context.
    pub(crate) fn own(file: &File, geometry: Geometry, identity: u64) -> io::Result<Self> {
        let directory = Mapping::new(file, 0, geometry.directory_len(), true)?;
        claim(&directory, OWNER, identity);
        Self::map(file, directory, geometry, geometry, identity, true)
    }

    /// Maps the used part of the arena of context `identity`. `peers` is as in [`Self::used`].
    pub(crate) fn of_peer(
        file: &File,
        geometry: Geometry,
        identity: u64,
        peers: usize,
    ) -> io::Result<Self> {
        let directory = Mapping::new(file, 0, geometry.directory_len(), true)?;
        if directory.word(OWNER).load(Relaxed) != identity {
            return Err(io::Error::other("it belongs to another job"));
        }
        let used = geometry.used_with(claim(&directory, PEERS, peers as u64) as usize);
        Self::map(file, directory, geometry, used, identity, false)
    }

    fn map(
        file: &File,
        directory: Mapping,
        geometry: Geometry,
        mapped: Geometry,
        identity: u64,
        is_own: bool,
    ) -> io::Result<Self> {
        let buffers = |offset, count: u16, writable| {
            Mapping::new(file, offset, usize::from(count) * geometry.chunk_size(), writable)
        };
        let ping_pongs = buffers(geometry.ping_pongs_offset(), mapped.ping_pongs, true)?;
        let chunks = buffers(geometry.chunks_offset(), mapped.chunks, is_own)?;
        Ok(Self { identity, geometry, mapped, is_own, directory, ping_pongs, chunks })
    }

    /// The part that is used. An arena is made before its owner knows who shares the host, so the first
    /// context to connect settles this, by the number of `peers` that it expects.
    pub(crate) fn used(&self, peers: usize) -> Geometry {
        self.geometry.used_with(claim(&self.directory, PEERS, peers as u64) as usize)
    }

    /// Maps the area in which the owner sends to `identity`. Whichever of the two asks first claims it.
    /// [`Self::used`] must be settled.
    pub(crate) fn area_for(&self, file: &File, identity: u64) -> io::Result<PeerArea> {
        let (geometry, slots) = (self.geometry, self.used(0).slots);
        let is_ours = |index: &_| claim(&self.directory, FIXED_WORDS + index, identity) == identity;
        let index = (0..geometry.fifos.into()).find(is_ours).ok_or_else(|| {
            io::Error::other(format!("it has room for only {} peers on a host", geometry.fifos))
        })?;
        let (offset, slots) = (geometry.fifo_offset(index, slots), slots.into());
        let fifo = Mapping::new(file, offset, Fifo::size(slots), self.is_own)?;
        let reserve = || Mapping::closed(file, geometry.reserve_offset(index), MAX_PAYLOAD);
        let reserve = (!geometry.is_compact()).then(reserve).transpose()?;
        Ok(PeerArea { index, slots, fifo, reserve })
    }

    /// The word in which peers tell the owner that they have sent a message.
    pub(crate) fn doorbell(&self) -> *const AtomicU32 {
        self.directory.at(DOORBELL * size_of::<u64>()).cast()
    }

    /// One of the owner's offers.
    pub(crate) fn offer(&self, number: usize) -> &Offer {
        self.directory.offer(FIRST_OFFER * size_of::<u64>() + number * LINE)
    }

    /// The address of the owner's identity, in this process.
    pub(crate) fn identity_address(&self) -> u64 {
        self.directory.at(OWNER).expose_provenance() as u64
    }

    /// The address of a cache line of a chunk, unless `len` bytes from there are out of bounds.
    #[inline]
    pub(crate) fn chunk(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(&self.chunks, index, line, len).filter(|_| index < self.mapped.chunks)
    }

    /// As [`Self::chunk`], for a ping-pong buffer.
    #[inline]
    pub(crate) fn ping_pong(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(&self.ping_pongs, index, line, len).filter(|_| index < self.mapped.ping_pongs)
    }

    #[inline]
    fn within(&self, buffers: &Mapping, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        let (size, offset) = (self.geometry.chunk_size(), usize::from(line) * LINE);
        (offset + len <= size).then(|| buffers.at(usize::from(index) * size + offset))
    }
}
