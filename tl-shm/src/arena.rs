//! The layout of one context's shared memory: a directory, a lane for each peer, and the chunks.

use std::{
    fs::File,
    io,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
};

use bytemuck::{Pod, Zeroable};
use plenum_components::kernels::prefetch;

use crate::{MAX_PEERS, chunks::Loan, ring::Lane, segment::Mapping};

pub(crate) const PAGE: usize = 4096;

/// How large an arena's parts are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) lanes: u16,
    pub(crate) chunks: u16,
    pub(crate) chunk_size: u32,
}

impl Geometry {
    /// For a sparse file, where only what is touched costs memory.
    pub(crate) const SPARSE: Self =
        Self { lanes: MAX_PEERS as u16, chunks: 2 * MAX_PEERS as u16, chunk_size: 256 << 10 };

    /// For a file that is reserved in full, in a `/dev/shm` that may have only 64 MB.
    pub(crate) fn compact(peers: usize) -> Self {
        let peers = peers.clamp(1, MAX_PEERS) as u16;
        let (per_peer, chunk_size) = if peers < 16 { (6, 32 << 10) } else { (2, 8 << 10) };
        Self { lanes: peers, chunks: peers * per_peer, chunk_size }
    }

    /// The owner's identity, then that of the peer of each lane.
    fn directory_len(self) -> usize {
        (size_of::<u64>() * (1 + usize::from(self.lanes))).next_multiple_of(PAGE)
    }

    fn chunks_offset(self) -> usize {
        (self.directory_len() + usize::from(self.lanes) * size_of::<Lane>()).next_multiple_of(PAGE)
    }

    pub(crate) fn len(self) -> usize {
        self.chunks_offset() + usize::from(self.chunks) * self.chunk_size as usize
    }
}

/// A mapped arena: this context's, which it may write, or a peer's.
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
        if arena.directory()[0].load(Acquire) != identity {
            return Err(io::Error::other("it belongs to another job"));
        }
        Ok(arena)
    }

    fn map(file: &File, geometry: Geometry, writable: bool) -> io::Result<Self> {
        let mapping = Mapping::new(file, geometry.len(), writable)?;
        Ok(Self { mapping, geometry, chunks_offset: geometry.chunks_offset() })
    }

    fn directory(&self) -> &[AtomicU64] {
        // SAFETY: the mapping begins with this many aligned words, only ever used as atomics.
        unsafe {
            std::slice::from_raw_parts(
                self.mapping.at(0).cast(),
                1 + usize::from(self.geometry.lanes),
            )
        }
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
            &*self.mapping.at(self.geometry.directory_len() + index * size_of::<Lane>()).cast()
        })
    }

    /// The `len` bytes from `page` of a chunk, if there are such.
    #[inline]
    pub(crate) fn chunk(&self, index: u16, page: u16, len: u32) -> Option<*mut u8> {
        let Geometry { chunks, chunk_size, .. } = self.geometry;
        let within = usize::from(page) * PAGE;
        let offset = self.chunks_offset + usize::from(index) * chunk_size as usize + within;
        (index < chunks && within + len as usize <= chunk_size as usize)
            .then(|| self.mapping.at(offset))
    }

    /// Has the kernel provide the first `pages` of a chunk.
    ///
    /// # Safety
    /// The arena is this context's own, and nobody reads the chunk.
    #[cold]
    pub(crate) unsafe fn populate(&self, index: u16, pages: u32) {
        for start in (0..pages as u16).filter_map(|page| self.chunk(index, page, 1)) {
            // SAFETY: it lies within the mapping, and the caller's promise.
            unsafe { start.write_volatile(0) };
        }
    }

    /// As [`Arena::chunk`], for a chunk that its owner has lent and that is about to be read.
    #[inline]
    pub(crate) fn payload(&self, loan: Loan, len: u32) -> Option<&[u8]> {
        let start = self.chunk(loan.chunk, loan.page, len)?;
        prefetch::for_reading(start, prefetch::AHEAD.min(len as usize));
        // SAFETY: it lies within the mapping, and the owner leaves it alone while it is lent.
        Some(unsafe { std::slice::from_raw_parts(start, len as usize) })
    }
}
