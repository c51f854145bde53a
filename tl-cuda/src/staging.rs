//! Copies between the GPU and pageable memory, through two rings of pinned slots.
//!
//! An upload returns once its bytes are in a slot, so the transfer overlaps with receiving the next
//! piece. A download also starts that of the next piece, which overlaps with sending this one.

use std::ptr::{copy_nonoverlapping, null_mut, with_exposed_provenance_mut as pointer};

use plenum_components::{Result, device::Region};
use plenum_cuda_sys::cuda::{CUevent, CUstream};

use crate::{
    cu,
    gpu::{new_event, open_stream},
};

const SLOT: usize = 128 << 10;
const UPLOADS: usize = 8;
const DOWNLOADS: usize = 16;
/// How many slots one download fills beyond the one that it waits for.
const LEAD: usize = DOWNLOADS / 2;

pub(crate) struct Staging {
    /// All the services' copies and reductions run here, in order.
    pub(crate) stream: CUstream,
    uploads: Ring,
    downloads: Ring,
}

struct Ring {
    slots: Vec<Slot>,
    next: usize,
}

struct Slot {
    bytes: *mut u8,
    /// The end of its last transfer.
    event: CUevent,
    /// The GPU memory that it is a copy of, once that transfer has ended.
    holds: Region,
}

impl Ring {
    fn new(slots: usize) -> Result<Self> {
        let mut pinned = null_mut();
        cu!(cuMemHostAlloc(&mut pinned, slots * SLOT, 0))?;
        let slot = |index| {
            let bytes = pinned.cast::<u8>().wrapping_add(index * SLOT);
            Ok(Slot { bytes, event: new_event()?, holds: Region::EMPTY })
        };
        Ok(Self { slots: (0..slots).map(slot).collect::<Result<_>>()?, next: 0 })
    }

    /// The slot that was taken longest ago.
    fn take(&mut self) -> usize {
        self.next = (self.next + 1) % self.slots.len();
        self.next
    }
}

fn parts(region: Region) -> impl Iterator<Item = Region> + Clone {
    (0..region.len()).step_by(SLOT).map(move |offset| region.slice(offset, SLOT))
}

impl Staging {
    pub(crate) fn new() -> Result<Self> {
        let (uploads, downloads) = (Ring::new(UPLOADS)?, Ring::new(DOWNLOADS)?);
        Ok(Self { stream: open_stream()?, uploads, downloads })
    }

    /// The stream, for work that writes to `written`.
    pub(crate) fn stream_to(&mut self, written: Region) -> CUstream {
        let stale = self.downloads.slots.iter_mut().filter(|slot| slot.holds.overlaps(written));
        stale.for_each(|slot| slot.holds = Region::EMPTY);
        self.stream
    }

    /// Waits for all transfers. The buffers may then change, so what was read ahead is dropped.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.downloads.slots.iter_mut().for_each(|slot| slot.holds = Region::EMPTY);
        Ok(cu!(cuStreamSynchronize(self.stream))?)
    }

    pub(crate) fn upload(&mut self, to: Region, from: Region) -> Result<()> {
        let stream = self.stream_to(to);
        for (to, from) in parts(to).zip(parts(from)) {
            let index = self.uploads.take();
            let Slot { bytes, event, .. } = self.uploads.slots[index];
            cu!(cuEventSynchronize(event))?;
            // SAFETY: the region is readable, and the slot is free and no shorter.
            unsafe { copy_nonoverlapping(pointer(from.address() as usize), bytes, from.len()) };
            cu!(cuMemcpyAsync(to.address(), bytes as u64, from.len(), stream))?;
            cu!(cuEventRecord(event, stream))?;
        }
        Ok(())
    }

    pub(crate) fn download(&mut self, to: Region, from: Region, next: Region) -> Result<()> {
        let mut coming = parts(from).chain(parts(next));
        for (to, from) in parts(to).zip(parts(from)) {
            for part in coming.clone().take(1 + LEAD) {
                self.start_download(part)?;
            }
            coming.next();
            let index = self.start_download(from)?;
            let slot = &mut self.downloads.slots[index];
            slot.holds = Region::EMPTY;
            cu!(cuEventSynchronize(slot.event))?;
            // SAFETY: the region is writable, and the slot holds as many bytes.
            unsafe { copy_nonoverlapping(slot.bytes, pointer(to.address() as usize), to.len()) };
        }
        Ok(())
    }

    /// Gives the slot that `part` is on its way to.
    fn start_download(&mut self, part: Region) -> Result<usize> {
        if let Some(index) = self.downloads.slots.iter().position(|slot| slot.holds == part) {
            return Ok(index);
        }
        let index = self.downloads.take();
        let slot = &mut self.downloads.slots[index];
        slot.holds = Region::EMPTY;
        cu!(cuMemcpyAsync(slot.bytes as u64, part.address(), part.len(), self.stream))?;
        cu!(cuEventRecord(slot.event, self.stream))?;
        slot.holds = part;
        Ok(index)
    }
}
