//! The layout of one context's shared memory: the shuttles, a directory, a lane for each peer, and the
//! chunks. Peers may write only the shuttles.

use std::{
    fs::File,
    io,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
};

use bytemuck::{Pod, Zeroable};
use plenum_kernels::LINE;

use crate::{MAX_PEERS, ring::Lane, segment::Mapping};

pub(crate) const PAGE: usize = 4096;

/// How large an arena's parts are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) lanes: u16,
    pub(crate) chunks: u16,
    pub(crate) shuttles: u16,
    /// Pages in a chunk, and in a shuttle.
    pub(crate) pages: u16,
}

impl Geometry {
    /// For a sparse file, where only what is touched costs memory.
    pub(crate) const SPARSE: Self =
        Self { lanes: MAX_PEERS as u16, chunks: 2 * MAX_PEERS as u16, shuttles: 16, pages: 64 };

    /// For a file that is reserved in full, in a `/dev/shm` that may have only 64 MB.
    pub(crate) fn compact(peers: usize) -> Self {
        let peers = peers.clamp(1, MAX_PEERS) as u16;
        let (per_peer, pages) = if peers < 16 { (6, 8) } else { (2, 2) };
        Self { lanes: peers, chunks: peers * per_peer, shuttles: 0, pages }
    }

    #[inline]
    pub(crate) fn chunk_size(self) -> usize {
        usize::from(self.pages) * PAGE
    }

    fn directory_offset(self) -> usize {
        usize::from(self.shuttles) * self.chunk_size()
    }

    /// The directory holds the owner's identity, then that of the peer of each lane.
    fn lanes_offset(self) -> usize {
        let directory = size_of::<u64>() * (1 + usize::from(self.lanes));
        self.directory_offset() + directory.next_multiple_of(PAGE)
    }

    fn chunks_offset(self) -> usize {
        (self.lanes_offset() + usize::from(self.lanes) * size_of::<Lane>()).next_multiple_of(PAGE)
    }

    pub(crate) fn len(self) -> usize {
        self.chunks_offset() + usize::from(self.chunks) * self.chunk_size()
    }
}

/// A mapped arena: this context's, or a peer's.
pub(crate) struct Arena {
    mapping: Mapping,
    pub(crate) geometry: Geometry,
    chunks_offset: usize,
}

impl Arena {
    pub(crate) fn own(file: &File, geometry: Geometry, identity: u64) -> io::Result<Self> {
        let arena = Self::map(file, geometry, true)?;
        arena.directory()[0].store(identity, Release);
        Ok(arena)
    }

    pub(crate) fn of_peer(file: &File, geometry: Geometry, identity: u64) -> io::Result<Self> {
        let arena = Self::map(file, geometry, false)?;
        if arena.owner() != identity {
            return Err(io::Error::other("it belongs to another job"));
        }
        arena.mapping.allow_writing(geometry.directory_offset())?;
        Ok(arena)
    }

    fn map(file: &File, geometry: Geometry, writable: bool) -> io::Result<Self> {
        let mapping = Mapping::new(file, geometry.len(), writable)?;
        Ok(Self { mapping, geometry, chunks_offset: geometry.chunks_offset() })
    }

    fn directory(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has this many aligned words there, only ever used as atomics.
        unsafe {
            std::slice::from_raw_parts(
                self.mapping.at(self.geometry.directory_offset()).cast(),
                1 + usize::from(self.geometry.lanes),
            )
        }
    }

    /// The identity of its context.
    pub(crate) fn owner(&self) -> u64 {
        self.directory()[0].load(Acquire)
    }

    /// Gives lane `index` of this context's own arena to the peer `identity`.
    pub(crate) fn assign(&self, index: usize, identity: u64) {
        self.directory()[1 + index].store(identity, Release);
    }

    /// The lane that the owner has given to `identity`.
    ///
    /// # Safety
    /// The result must not outlive the arena.
    pub(crate) unsafe fn lane_for(&self, identity: u64) -> Option<&'static Lane> {
        let assigned = self.directory()[1..].iter().map(|peer| peer.load(Acquire));
        let index = assigned.take_while(|&peer| peer != 0).position(|peer| peer == identity)?;
        // SAFETY: it lies within the mapping, is aligned, and is valid whatever its bytes.
        Some(unsafe {
            &*self.mapping.at(self.geometry.lanes_offset() + index * size_of::<Lane>()).cast()
        })
    }

    /// The `len` bytes from `line` of a chunk, if there are such.
    #[inline]
    pub(crate) fn chunk(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(self.chunks_offset, index, line, len).filter(|_| index < self.geometry.chunks)
    }

    /// The `len` bytes from `line` of a shuttle, if there are such.
    #[inline]
    pub(crate) fn shuttle(&self, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        self.within(0, index, line, len).filter(|_| index < self.geometry.shuttles)
    }

    #[inline]
    fn within(&self, first: usize, index: u16, line: u16, len: usize) -> Option<*mut u8> {
        let (size, offset) = (self.geometry.chunk_size(), usize::from(line) * LINE);
        (offset + len <= size).then(|| self.mapping.at(first + usize::from(index) * size + offset))
    }

    /// Has the kernel provide the first `pages` of a chunk.
    ///
    /// # Safety
    /// The arena is this context's own, and nobody reads the chunk.
    #[cold]
    pub(crate) unsafe fn populate(&self, index: u16, pages: u32) {
        for start in
            (0..pages as u16).filter_map(|page| self.chunk(index, page * (PAGE / LINE) as u16, 1))
        {
            // SAFETY: it lies within the mapping, and the caller's promise.
            unsafe { start.write_volatile(0) };
        }
    }
}
