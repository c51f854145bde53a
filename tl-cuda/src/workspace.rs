//! The GPU memory that peers write into: for each peer, a flag for each block and two inboxes.
//!
//! The caller's buffers are never exported, so it does not matter how they were allocated or when
//! they are freed.

use std::sync::Mutex;

use plenum_components::Result;
use plenum_cuda_sys::cuda::{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUipcMemHandle, CUstream};

use crate::{
    cu,
    kernel::{MAX_BLOCKS, MAX_MEMBERS},
    lock,
};

/// Bytes of one peer's flags, and of all.
pub(crate) const FLAGS: u64 = 8 * MAX_BLOCKS;
const ALL_FLAGS: u64 = FLAGS * MAX_MEMBERS as u64;
/// Bytes of all inboxes.
const INBOXES: u64 = (32 << 20) - ALL_FLAGS;

/// Freeing memory that a peer still has open is undefined, and a context ends without a word to its
/// peers. So a workspace is never freed, but waits here for the next connection.
static SPARE: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());

/// A member's workspace, by its address in this process.
#[derive(Clone, Copy)]
pub(crate) struct Workspace(pub(crate) u64);

impl Workspace {
    /// One with all flags zero.
    pub(crate) fn take(stream: CUstream) -> Result<Self> {
        let mut address = lock(&SPARE).pop().map_or(0, |spare| spare.0);
        if address == 0 {
            cu!(cuMemAlloc_v2(&mut address, (ALL_FLAGS + INBOXES) as usize))?;
        }
        cu!(cuMemsetD32Async(address, 0, ALL_FLAGS as usize / 4, stream))?;
        cu!(cuStreamSynchronize(stream))?;
        Ok(Self(address))
    }

    /// No peer may write to it any more.
    pub(crate) fn give_back(self) {
        lock(&SPARE).push(self);
    }

    pub(crate) fn export(self) -> Result<[u8; 64]> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        cu!(cuIpcGetMemHandle(&mut handle, self.0))?;
        Ok(bytemuck::cast(handle.reserved))
    }

    /// Opens what another process has exported.
    pub(crate) fn import(exported: &[u8]) -> Result<Self> {
        let handle = CUipcMemHandle { reserved: bytemuck::pod_read_unaligned(exported) };
        let (mut address, flags) = (0, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
        cu!(cuIpcOpenMemHandle_v2(&mut address, handle, flags))?;
        Ok(Self(address))
    }

    /// Bytes in an inbox.
    pub(crate) fn capacity(members: usize) -> usize {
        INBOXES as usize / (2 * members) / 256 * 256
    }

    pub(crate) fn flags(self, writer: usize) -> u64 {
        self.0 + FLAGS * writer as u64
    }

    /// A pair's turns alternate between two inboxes. By the time one is written again, the two have
    /// met once more, so the reader is done with it.
    pub(crate) fn inbox(self, writer: usize, members: usize, turn: u64) -> u64 {
        self.0 + ALL_FLAGS + (2 * writer as u64 + turn % 2) * Self::capacity(members) as u64
    }
}
