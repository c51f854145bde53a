//! Copies between the GPU and pageable memory, through two rings of pinned slots.
//!
//! An upload returns once its bytes are in a slot, so the transfer overlaps with receiving the next
//! fragment. A download also prefetches the next fragment, which overlaps with sending this one.

#![forbid(unsafe_code)]

use plenum_components::{
    Result,
    device::{Region, Stream},
};

use crate::driver::{self, PinnedBuffer};

const SLOT: usize = 128 << 10;
const UPLOADS: usize = 8;
const DOWNLOADS: usize = 16;
/// How many slots one download fills beyond the one that it waits for.
const PREFETCH: usize = DOWNLOADS / 2;

pub(crate) struct Staging {
    /// All the services' copies and reductions run here, in order.
    pub(crate) stream: Stream,
    uploads: Ring,
    downloads: Ring,
}

struct Ring {
    slots: Vec<Slot>,
    next: usize,
}

struct Slot {
    buffer: PinnedBuffer,
    /// The GPU memory that it is a copy of, once its last transfer has ended.
    holds: Region,
}

impl Ring {
    fn new(slots: usize) -> Result<Self> {
        let buffers = PinnedBuffer::allocate(slots, SLOT)?.into_iter();
        let slots = buffers.map(|buffer| Slot { buffer, holds: Region::EMPTY }).collect();
        Ok(Self { slots, next: 0 })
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
        Ok(Self { stream: driver::open_stream()?, uploads, downloads })
    }

    /// The stream, for work that writes to `written`. Prefetched copies of that region are dropped.
    pub(crate) fn stream_to(&mut self, written: Region) -> Stream {
        let stale = self.downloads.slots.iter_mut().filter(|slot| slot.holds.overlaps(written));
        stale.for_each(|slot| slot.holds = Region::EMPTY);
        self.stream
    }

    /// Waits for all transfers. The buffers may then change, so what was prefetched is dropped.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.downloads.slots.iter_mut().for_each(|slot| slot.holds = Region::EMPTY);
        driver::synchronize(self.stream)
    }

    pub(crate) fn upload(&mut self, to: Region, from: Region) -> Result<()> {
        let stream = self.stream_to(to);
        for (to, from) in parts(to).zip(parts(from)) {
            let index = self.uploads.take();
            self.uploads.slots[index].buffer.upload(to, from, stream)?;
        }
        Ok(())
    }

    pub(crate) fn download(&mut self, to: Region, from: Region, next: Region) -> Result<()> {
        let mut coming = parts(from).chain(parts(next));
        for (to, from) in parts(to).zip(parts(from)) {
            for part in coming.clone().take(1 + PREFETCH) {
                self.start_download(part)?;
            }
            coming.next();
            let index = self.start_download(from)?;
            let slot = &mut self.downloads.slots[index];
            slot.holds = Region::EMPTY;
            slot.buffer.finish_download(to)?;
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
        slot.buffer.start_download(part, self.stream)?;
        slot.holds = part;
        Ok(index)
    }
}
