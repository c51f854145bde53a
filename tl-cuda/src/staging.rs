//! Copies between the GPU and pageable memory, through a ring of pinned slots.
//!
//! An upload returns once its bytes are in a slot, so the transfer overlaps with receiving the next
//! piece. A long download fills the next slots while the first is emptied.

use std::ptr::{copy_nonoverlapping, null_mut, with_exposed_provenance_mut as pointer};

use plenum_components::{Result, device::Region};
use plenum_cuda_sys::cuda::CU_EVENT_DISABLE_TIMING;

use crate::{cu, gpu::open_stream};

const SLOTS: usize = 8;
const SLOT: usize = 128 << 10;

pub(crate) struct Staging {
    /// All the services' copies and reductions run here, in order.
    pub(crate) stream: usize,
    pinned: usize,
    /// For each slot, the end of its last transfer.
    events: [usize; SLOTS],
    next: usize,
}

impl Staging {
    pub(crate) fn new() -> Result<Self> {
        let (mut pinned, mut events) = (null_mut(), [0; SLOTS]);
        cu!(cuMemHostAlloc(&mut pinned, SLOTS * SLOT, 0));
        for event in &mut events {
            cu!(cuEventCreate(event, CU_EVENT_DISABLE_TIMING));
        }
        Ok(Self { stream: open_stream()?, pinned: pinned.expose_provenance(), events, next: 0 })
    }

    /// The address and the event of the slot for the transfer with `number`.
    fn slot(&self, number: usize) -> (usize, usize) {
        (self.pinned + number % SLOTS * SLOT, self.events[number % SLOTS])
    }

    pub(crate) fn upload(&mut self, to: Region, from: Region) -> Result<()> {
        for offset in (0..to.len()).step_by(SLOT) {
            let (piece, (slot, event)) = (from.slice(offset, SLOT), self.slot(self.next));
            self.next = self.next.wrapping_add(1);
            cu!(cuEventSynchronize(event));
            // SAFETY: the region is readable, and the slot is free and no shorter.
            unsafe {
                copy_nonoverlapping::<u8>(
                    pointer(piece.address() as usize),
                    pointer(slot),
                    piece.len(),
                )
            };
            cu!(cuMemcpyAsync(to.address() + offset as u64, slot as u64, piece.len(), self.stream));
            cu!(cuEventRecord(event, self.stream));
        }
        Ok(())
    }

    /// Uploads that still read the slots are earlier in the stream.
    pub(crate) fn download(&mut self, to: Region, from: Region) -> Result<()> {
        let pieces = to.len().div_ceil(SLOT);
        let mut started = 0;
        for number in 0..pieces {
            while started < pieces.min(number + SLOTS) {
                let (piece, (slot, event)) = (from.slice(started * SLOT, SLOT), self.slot(started));
                cu!(cuMemcpyAsync(slot as u64, piece.address(), piece.len(), self.stream));
                cu!(cuEventRecord(event, self.stream));
                started += 1;
            }
            let (piece, (slot, event)) = (to.slice(number * SLOT, SLOT), self.slot(number));
            cu!(cuEventSynchronize(event));
            // SAFETY: the region is writable, and the slot holds as many bytes.
            unsafe {
                copy_nonoverlapping::<u8>(
                    pointer(slot),
                    pointer(piece.address() as usize),
                    piece.len(),
                )
            };
        }
        Ok(())
    }
}
