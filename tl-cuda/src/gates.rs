//! Gates, at which a stream waits for the host: counters in pinned memory that must go up by one.

use std::{
    ptr::null_mut,
    sync::atomic::{AtomicU32, Ordering},
};

use plenum_components::{Result, error};
use plenum_cuda_sys::cuda::{CU_MEMHOSTALLOC_DEVICEMAP, CU_STREAM_WAIT_VALUE_GEQ, CUstream};

use crate::cu;

const COUNT: usize = 1 << 16;

pub(crate) struct Gates {
    counters: &'static [AtomicU32],
    /// Where the GPU finds them.
    address: u64,
    free: Vec<u16>,
}

impl Gates {
    pub(crate) fn new() -> Result<Self> {
        let (mut start, mut address) = (null_mut(), 0);
        cu!(cuMemHostAlloc(&mut start, 4 * COUNT, CU_MEMHOSTALLOC_DEVICEMAP))?;
        cu!(cuMemHostGetDevicePointer_v2(&mut address, start, 0))?;
        // SAFETY: the memory is that long, aligned to a page, and never freed.
        let counters = unsafe {
            start.cast::<u32>().write_bytes(0, COUNT);
            std::slice::from_raw_parts(start.cast(), COUNT)
        };
        Ok(Self { counters, address, free: (0..=u16::MAX).collect() })
    }

    /// Takes a closed gate. The result puts it on a stream, which may block if that is full.
    pub(crate) fn take(&mut self) -> Result<impl FnOnce(CUstream) -> Result<usize> + use<>> {
        let full = || error!(NoResource, "{COUNT} triggered collectives are in flight");
        let gate = usize::from(self.free.pop().ok_or_else(full)?);
        let address = self.address + 4 * gate as u64;
        let open = self.counters[gate].load(Ordering::Relaxed).wrapping_add(1);
        Ok(move |stream| {
            cu!(cuStreamWaitValue32_v2(stream, address, open, CU_STREAM_WAIT_VALUE_GEQ as u32))?;
            Ok(gate)
        })
    }

    pub(crate) fn open(&mut self, gate: usize) {
        self.counters[gate].fetch_add(1, Ordering::Release);
        self.free.push(gate as u16);
    }
}
