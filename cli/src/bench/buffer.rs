//! The memory that a workload runs on. Nothing else in the tool knows what kind it is.

use std::{borrow::Cow, ops::Range};

use anyhow::{Result, anyhow, ensure};
use plenum::raw::Buf;
use plenum_components::Memory;

/// The names that `-m` takes.
pub(crate) const MEMORIES: [(&str, Memory); 4] = [
    ("host", Memory::Host),
    ("cuda", Memory::Cuda),
    ("cuda-mng", Memory::CudaManaged),
    ("rocm", Memory::Rocm),
];

pub(super) const PAGE: usize = 4096;

/// Bytes that start on a page.
pub(super) struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(super) fn new(memory: Memory, len: usize) -> Result<Self> {
        ensure!(memory == Memory::Host, "{memory} memory cannot be measured here: use -m host");
        let mut storage = Vec::new();
        storage
            .try_reserve_exact(len + PAGE)
            .map_err(|_| anyhow!("cannot allocate {len} bytes"))?;
        storage.resize(len + PAGE, 0);
        Ok(Self { start: storage.as_ptr().align_offset(PAGE), storage })
    }

    /// The bytes at `range`, for a collective.
    ///
    /// # Safety
    /// The buffer must outlive every collective that is given them, and rest while one runs.
    #[inline]
    pub(super) unsafe fn region(&mut self, range: Range<usize>) -> Buf {
        assert!(self.start + range.end <= self.storage.len());
        // SAFETY: it lies in the storage, and the caller promises the rest.
        unsafe { Buf::new(self.storage.as_mut_ptr().add(self.start + range.start), range.len()) }
    }

    /// Fills `range` with `tile`, over and over.
    pub(super) fn fill(&mut self, range: Range<usize>, tile: &[u8]) {
        for part in self.storage[self.start..][range].chunks_mut(tile.len().max(1)) {
            part.copy_from_slice(&tile[..part.len()]);
        }
    }

    pub(super) fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        self.storage[self.start..][range].into()
    }
}
