//! The host or GPU memory that a workload runs on.

use std::{borrow::Cow, ops::Range};

use anyhow::{Result, bail, ensure};
use plenum_components::Memory;
use plenum_cuda_sys::caller::{Allocation, Source};

/// The names that `-m` takes.
pub(crate) const MEMORIES: [(&str, Memory); 4] = [
    ("host", Memory::Host),
    ("cuda", Memory::Cuda),
    ("cuda-mng", Memory::CudaManaged),
    ("rocm", Memory::Rocm),
];

pub(super) const PAGE: usize = 4096;

/// Page-aligned bytes.
pub(super) enum Buffer {
    Host { storage: Vec<u8>, start: usize },
    Gpu(Allocation),
}

impl Buffer {
    pub(super) fn new(memory: Memory, len: usize) -> Result<Self> {
        Ok(match memory {
            Memory::Host => {
                let mut storage = Vec::new();
                let has_room = storage.try_reserve_exact(len + PAGE).is_ok();
                ensure!(has_room, "cannot allocate {len} bytes");
                storage.resize(len + PAGE, 0);
                Self::Host { start: storage.as_ptr().align_offset(PAGE), storage }
            }
            Memory::Cuda => Self::Gpu(Allocation::new(Source::Plain, len)?),
            Memory::CudaManaged => Self::Gpu(Allocation::new(Source::Managed, len)?),
            _ => bail!("{memory} memory cannot be measured here: use -m host"),
        })
    }

    /// The address of `range`, and whether that is on a GPU.
    #[inline]
    pub(super) fn address(&mut self, range: Range<usize>) -> (*mut u8, bool) {
        match self {
            Self::Host { storage, start } => {
                assert!(*start + range.end <= storage.len());
                // Slicing would invalidate the addresses that earlier calls returned.
                (storage.as_mut_ptr().wrapping_add(*start + range.start), false)
            }
            Self::Gpu(allocation) => (allocation.address(range), true),
        }
    }

    /// Fills `range` with copies of `tile`.
    pub(super) fn fill(&mut self, range: Range<usize>, tile: &[u8]) -> Result<()> {
        let tiles = |bytes: &mut [u8]| {
            for part in bytes.chunks_mut(tile.len().max(1)) {
                part.copy_from_slice(&tile[..part.len()]);
            }
        };
        match self {
            Self::Host { storage, start } => tiles(&mut storage[*start..][range]),
            Self::Gpu(allocation) => {
                let mut bytes = vec![0; range.len()];
                tiles(&mut bytes);
                allocation.write(range.start, &bytes)?;
            }
        }
        Ok(())
    }

    pub(super) fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::Host { storage, start } => storage[*start..][range].into(),
            Self::Gpu(allocation) => allocation.read(range)?.into(),
        })
    }
}
