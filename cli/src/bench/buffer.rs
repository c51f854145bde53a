//! The host or GPU memory that a workload runs on.

use std::{borrow::Cow, ops::Range};

use anyhow::{Result, anyhow, bail};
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

/// Page-aligned bytes. Those from `split` on may be in another kind of memory.
pub(super) struct Buffer {
    parts: [Part; 2],
    split: usize,
}

enum Part {
    Host { storage: Vec<u8>, start: usize },
    Gpu(Allocation),
}

impl Part {
    fn new(memory: Memory, len: usize) -> Result<Self> {
        Ok(match memory {
            Memory::Host => {
                let mut storage = Vec::new();
                storage
                    .try_reserve_exact(len + PAGE)
                    .map_err(|_| anyhow!("cannot allocate {len} bytes"))?;
                storage.resize(len + PAGE, 0);
                Self::Host { start: storage.as_ptr().align_offset(PAGE), storage }
            }
            Memory::Cuda => Self::Gpu(Allocation::new(Source::Plain, len)?),
            Memory::CudaManaged => Self::Gpu(Allocation::new(Source::Managed, len)?),
            _ => bail!("{memory} memory cannot be measured here: use -m host"),
        })
    }
}

impl Buffer {
    /// `len` bytes of the first of `memories`, and of the second from `split` on.
    pub(super) fn new([first, second]: [Memory; 2], split: usize, len: usize) -> Result<Self> {
        let split = if first == second { usize::MAX } else { split };
        let (first, second) =
            (Part::new(first, len.min(split))?, Part::new(second, len.saturating_sub(split))?);
        Ok(Self { parts: [first, second], split })
    }

    /// The index of the part that holds `range`, and the range within that part.
    #[inline]
    fn locate(&self, range: Range<usize>) -> (usize, Range<usize>) {
        if range.start < self.split {
            (0, range)
        } else {
            (1, range.start - self.split..range.end - self.split)
        }
    }

    /// The address of `range`, and whether that is on a GPU.
    #[inline]
    pub(super) fn address(&mut self, range: Range<usize>) -> (*mut u8, bool) {
        let (part, range) = self.locate(range);
        match &mut self.parts[part] {
            Part::Host { storage, start } => {
                assert!(*start + range.end <= storage.len());
                // Slicing would invalidate the addresses that earlier calls returned.
                (storage.as_mut_ptr().wrapping_add(*start + range.start), false)
            }
            Part::Gpu(allocation) => (allocation.address(range), true),
        }
    }

    /// Fills `range` with copies of `tile`.
    pub(super) fn fill(&mut self, range: Range<usize>, tile: &[u8]) -> Result<()> {
        let tiles = |bytes: &mut [u8]| {
            for part in bytes.chunks_mut(tile.len().max(1)) {
                part.copy_from_slice(&tile[..part.len()]);
            }
        };
        let (part, range) = self.locate(range);
        match &mut self.parts[part] {
            Part::Host { storage, start } => tiles(&mut storage[*start..][range]),
            Part::Gpu(allocation) => {
                let mut bytes = vec![0; range.len()];
                tiles(&mut bytes);
                allocation.write(range.start, &bytes)?;
            }
        }
        Ok(())
    }

    pub(super) fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let (part, range) = self.locate(range);
        Ok(match &self.parts[part] {
            Part::Host { storage, start } => storage[*start..][range].into(),
            Part::Gpu(allocation) => allocation.read(range)?.into(),
        })
    }
}
