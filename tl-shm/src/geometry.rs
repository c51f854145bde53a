//! How large an arena's parts are, and where they lie in its file.
//!
//! In order, the file holds a directory, the ping-pong buffers, the chunks, a FIFO for each peer, and a
//! reserve chunk for each peer. Every peer maps the buffers and chunks, so the more ranks a host has, the
//! fewer of them are used.

#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use crate::{
    chunks::{MAX_CREDITS, ROTATION},
    fifo::Fifo,
    offer::OFFERS,
};

/// The most peers that one context can have on its host.
pub const MAX_PEERS: usize = 1024;
/// The longest payload, unless the arena is compact.
pub const MAX_PAYLOAD: usize = 256 << 10;
pub(crate) const PAGE: usize = 4096;

/// The directory's word at which the offers start, a cache line each, and its words before those of the FIFOs.
pub(crate) const FIRST_OFFER: usize = 32;
pub(crate) const FIXED_WORDS: usize = FIRST_OFFER + 8 * OFFERS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) fifos: u16,
    pub(crate) chunks: u16,
    pub(crate) ping_pongs: u16,
    /// Pages in a chunk, and in a ping-pong buffer.
    pub(crate) pages: u8,
    /// Slots in a FIFO.
    pub(crate) slots: u8,
}

impl Geometry {
    /// For a sparse file, where only what is touched costs memory. It has room for any host.
    pub(crate) const SPARSE: Self = Self {
        fifos: MAX_PEERS as u16,
        chunks: 7 * MAX_CREDITS as u16,
        ping_pongs: 14,
        pages: (MAX_PAYLOAD / PAGE) as u8,
        slots: 16,
    };

    /// For a file that is allocated in advance, but for its reserve chunks.
    pub(crate) fn allocated(peers: usize) -> Self {
        Self { fifos: peers.clamp(1, MAX_PEERS) as u16, ..Self::SPARSE.used_with(peers) }
    }

    /// For a `/dev/shm` that may have only 64 MB. There is a chunk for every credit, and no reserve.
    pub(crate) fn compact(peers: usize) -> Self {
        let full = Self::allocated(peers);
        let (per_peer, pages) = if peers < 16 { (MAX_CREDITS as u16, 8) } else { (2, 2) };
        Self { chunks: full.fifos * per_peer, ping_pongs: 0, pages, ..full }
    }

    pub(crate) fn is_compact(self) -> bool {
        self.chunk_size() < MAX_PAYLOAD
    }

    /// The part that is used on a host where a context has so many `peers`.
    pub(crate) fn used_with(self, peers: usize) -> Self {
        let (chunks, ping_pongs, slots) = match peers {
            _ if self.is_compact() => return self,
            ..8 => (ROTATION.max(MAX_CREDITS * peers), 2 * peers, 16),
            8..32 => (24, 8, 16),
            32..64 => (16, 4, 16),
            64..128 => (8, 0, 8),
            // Still more than one peer can keep.
            _ => (MAX_CREDITS + 1, 0, 4),
        };
        Self {
            chunks: self.chunks.min(chunks as u16),
            ping_pongs: self.ping_pongs.min(ping_pongs as u16),
            slots: self.slots.min(slots),
            ..self
        }
    }

    #[inline]
    pub(crate) fn chunk_size(self) -> usize {
        usize::from(self.pages) * PAGE
    }

    pub(crate) fn directory_len(self) -> usize {
        (FIXED_WORDS + usize::from(self.fifos)) * size_of::<u64>()
    }

    pub(crate) fn ping_pongs_offset(self) -> usize {
        self.directory_len().next_multiple_of(PAGE)
    }

    pub(crate) fn chunks_offset(self) -> usize {
        self.ping_pongs_offset() + usize::from(self.ping_pongs) * self.chunk_size()
    }

    /// Where a FIFO starts, if all have so many `slots`.
    pub(crate) fn fifo_offset(self, index: usize, slots: u8) -> usize {
        let first = self.chunks_offset() + usize::from(self.chunks) * self.chunk_size();
        first + index * Fifo::size(slots.into())
    }

    pub(crate) fn len_without_reserves(self) -> usize {
        self.fifo_offset(self.fifos.into(), self.slots)
    }

    /// Where a reserve chunk starts. It has whole pages of any processor, so that they can be freed.
    pub(crate) fn reserve_offset(self, index: usize) -> usize {
        self.len_without_reserves().next_multiple_of(MAX_PAYLOAD) + index * MAX_PAYLOAD
    }

    pub(crate) fn len(self) -> usize {
        match self.is_compact() {
            true => self.len_without_reserves(),
            false => self.reserve_offset(self.fifos.into()),
        }
    }
}
