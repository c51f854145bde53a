//! The layout of one context's shared memory. In order, it holds the ping-pong buffers, a directory,
//! a FIFO for each peer, and the chunks. Peers may write only the first two.

#![forbid(unsafe_code)]

use std::{fs::File, io, sync::atomic::Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use plenum_kernels::LINE;

use crate::{fifo::Fifo, segment::Mapping};

/// The most peers that one context can have on its host.
pub const MAX_PEERS: usize = 1024;
pub(crate) const PAGE: usize = 4096;

/// How large an arena's parts are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) fifos: u16,
    pub(crate) chunks: u16,
    pub(crate) ping_pongs: u16,
    /// Pages in a chunk, and in a ping-pong buffer.
    pub(crate) pages: u16,
}

impl Geometry {
    /// For a sparse file, where only what is touched costs memory.
    pub(crate) const SPARSE: Self =
        Self { fifos: MAX_PEERS as u16, chunks: 2 * MAX_PEERS as u16, ping_pongs: 16, pages: 64 };

    /// For a file that is reserved in full, in a `/dev/shm` that may have only 64 MB.
    pub(crate) fn compact(peers: usize) -> Self {
        let peers = peers.clamp(1, MAX_PEERS) as u16;
        let (per_peer, pages) = if peers < 16 { (6, 8) } else { (2, 2) };
        Self { fifos: peers, chunks: peers * per_peer, ping_pongs: 0, pages }
    }

    #[inline]
    pub(crate) fn chunk_size(self) -> usize {
        usize::from(self.pages) * PAGE
    }

    /// Where a word of the directory is. Word 0 is the owner's identity, and word `1 + i` that of the
    /// peer that reads FIFO `i`, or zero.
    fn directory(self, word: usize) -> usize {
        usize::from(self.ping_pongs) * self.chunk_size() + word * size_of::<u64>()
    }

    fn fifo(self, index: usize) -> usize {
        self.directory(1 + usize::from(self.fifos)).next_multiple_of(PAGE)
            + index * size_of::<Fifo>()
    }

    fn chunks_offset(self) -> usize {
        self.fifo(self.fifos.into()).next_multiple_of(PAGE)
    }

    pub(crate) fn len(self) -> usize {
        self.chunks_offset() + usize::from(self.chunks) * self.chunk_size()
    }
}

/// A mapped arena: this context's, or a peer's.
pub(crate) struct Arena {
    mapping: Mapping,
    /// That of its context.
    pub(crate) identity: u64,
    pub(crate) geometry: Geometry,
    chunks_offset: usize,
}

impl Arena {
    /// Maps the arena of context `identity`. A peer checks that it is that context's.
    pub(crate) fn map(
        file: &File,
        geometry: Geometry,
        identity: u64,
        is_own: bool,
    ) -> io::Result<Self> {
        let mapping = Mapping::new(file, geometry.len(), is_own)?;
        let owner = mapping.word(geometry.directory(0));
        if is_own {
            owner.store(identity, Relaxed);
        } else if owner.load(Relaxed) != identity {
            return Err(io::Error::other("it belongs to another job"));
        }
        mapping.allow_writing(geometry.fifo(0))?;
        Ok(Self { mapping, identity, geometry, chunks_offset: geometry.chunks_offset() })
    }

    /// The FIFO in which the owner sends to `identity`, unless all are taken. Whichever of the two
    /// asks first claims it, so neither waits for the other to connect.
    pub(crate) fn fifo_to(&self, identity: u64) -> Option<*const Fifo> {
        let index = (0..self.geometry.fifos.into()).find(|index| {
            let word = self.mapping.word(self.geometry.directory(1 + index));
            let claim = word.fetch_update(Relaxed, Relaxed, |peer| (peer == 0).then_some(identity));
            claim.is_ok() || claim == Err(identity)
        })?;
        Some(self.mapping.at(self.geometry.fifo(index)).cast())
    }

    /// The address of a cache line of a chunk, unless `len` bytes from there are out of bounds.
    #[inline]
    pub(crate) fn chunk(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(self.chunks_offset, index, line, len).filter(|_| index < self.geometry.chunks)
    }

    /// As [`Self::chunk`], for a ping-pong buffer.
    #[inline]
    pub(crate) fn ping_pong(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(0, index, line, len).filter(|_| index < self.geometry.ping_pongs)
    }

    #[inline]
    fn within(&self, first: usize, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        let (size, offset) = (self.geometry.chunk_size(), usize::from(line) * LINE);
        (offset + len <= size).then(|| self.mapping.at(first + usize::from(index) * size + offset))
    }
}
