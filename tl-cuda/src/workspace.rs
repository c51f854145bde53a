//! The GPU memory that peers write into: for each peer, a flag for each block and two receive buffers.
//!
//! The caller's buffers are never exported, so it does not matter how they were allocated or when
//! they are freed.

#![forbid(unsafe_code)]

use std::sync::Mutex;

use plenum_components::Result;

use crate::{
    driver,
    gpu::lock,
    kernel::{MAX_BLOCKS, MAX_MEMBERS},
};

/// Bytes of one peer's flags, and of all.
pub(crate) const FLAGS: u64 = 8 * MAX_BLOCKS;
pub(crate) const ALL_FLAGS: u64 = FLAGS * MAX_MEMBERS as u64;
/// Bytes of all receive buffers.
const BUFFERS: u64 = (32 << 20) - ALL_FLAGS;

/// Freeing memory that a peer still has open is undefined, and a context ends without telling its
/// peers. So a workspace is never freed, but is pooled here for the next connection.
static SPARE: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());

/// A member's workspace, by its address in this process.
#[derive(Clone, Copy)]
pub(crate) struct Workspace(pub(crate) u64);

impl Workspace {
    /// One from the pool, or a new one. Its flags have any value.
    pub(crate) fn take() -> Result<Self> {
        let spare = lock(&SPARE).pop();
        spare.map_or_else(|| driver::allocate((ALL_FLAGS + BUFFERS) as usize).map(Self), Ok)
    }

    /// Returns it to the pool. No peer may write to it any more.
    pub(crate) fn give_back(self) {
        lock(&SPARE).push(self);
    }

    /// Bytes in a receive buffer.
    pub(crate) fn capacity(members: usize) -> usize {
        BUFFERS as usize / (2 * members) / 256 * 256
    }

    pub(crate) fn flags(self, writer: usize) -> u64 {
        self.0 + FLAGS * writer as u64
    }

    /// A pair alternates between two buffers. By the time one is written again, the two members have
    /// synchronized once more, so the reader is done with it.
    pub(crate) fn buffer(self, writer: usize, members: usize, sequence: u64) -> u64 {
        self.0 + ALL_FLAGS + (2 * writer as u64 + sequence % 2) * Self::capacity(members) as u64
    }
}
