//! What a program does for itself before it calls Plenum: for the tools and the tests.
//!
//! Every `unsafe` block here is a call to the driver, on local variables or an allocation made here.

use std::{ops::Range, sync::OnceLock};

use plenum_components::{Result, device::Stream, error};

use crate::cuda::*;

/// Initialises the driver, and gives the number of GPUs.
pub fn start() -> Result<usize> {
    load().map_err(|cause| error!(NotFound, "no CUDA 12 driver: {cause}"))?;
    let mut count = 0;
    // SAFETY: see the module.
    unsafe { cuInit(0).and_then(|()| cuDeviceGetCount(&mut count)) }?;
    Ok(count.max(1) as usize)
}

/// The process's GPU, with a stream on it.
pub struct Device {
    context: usize,
    stream: usize,
}

static CHOSEN: OnceLock<Device> = OnceLock::new();

impl Device {
    /// Chooses the GPU with `number`, modulo their count.
    pub fn choose(number: usize) -> Result<()> {
        let (ordinal, mut device) = (number % start()?, Self { context: 0, stream: 0 });
        // SAFETY: see the module.
        unsafe {
            cuDevicePrimaryCtxRetain(&mut device.context, ordinal as i32)?;
            device.stream = device.run(|| {
                let mut stream = 0;
                cuStreamCreateWithPriority(&mut stream, CU_STREAM_NON_BLOCKING, 0).map(|()| stream)
            })?;
        }
        CHOSEN.set(device).map_err(|_| error!(Invalid, "a GPU has been chosen already"))
    }

    pub fn chosen() -> Result<&'static Self> {
        CHOSEN.get().ok_or_else(|| error!(Invalid, "no GPU has been chosen"))
    }

    pub fn stream(&self) -> Stream {
        // SAFETY: it is never destroyed.
        unsafe { Stream::new(self.stream) }
    }

    /// Runs `calls` with the GPU current, and waits for its stream.
    fn run<T>(&self, calls: impl FnOnce() -> Result<T, crate::Failure>) -> Result<T> {
        // SAFETY: see the module.
        unsafe {
            cuCtxPushCurrent_v2(self.context)?;
            let result = calls().and_then(|value| cuStreamSynchronize(self.stream).map(|()| value));
            Ok(cuCtxPopCurrent_v2(&mut 0).and(result)?)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Plain,
    Managed,
    /// Unlike the others, this never waits for other streams.
    Pool,
}

/// Memory on the chosen GPU.
pub struct Allocation {
    device: &'static Device,
    source: Source,
    address: u64,
    len: usize,
}

impl Allocation {
    pub fn new(source: Source, len: usize) -> Result<Self> {
        let (device, mut address, room) = (Device::chosen()?, 0, len.max(1));
        // SAFETY: see the module.
        device.run(|| unsafe {
            match source {
                Source::Plain => cuMemAlloc_v2(&mut address, room),
                Source::Managed => cuMemAllocManaged(&mut address, room, CU_MEM_ATTACH_GLOBAL),
                Source::Pool => cuMemAllocAsync(&mut address, room, device.stream),
            }
        })?;
        Ok(Self { device, source, address, len })
    }

    /// The address of `range`, which the host must not touch.
    pub fn address(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        std::ptr::without_provenance_mut(self.address as usize + range.start)
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.copy(self.address(offset..offset + bytes.len()), bytes.as_ptr(), bytes.len())
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.copy(bytes.as_mut_ptr(), self.address(range), bytes.len()).map(|()| bytes)
    }

    fn copy(&self, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
        let (to, from) = (to.expose_provenance() as u64, from.expose_provenance() as u64);
        // SAFETY: both callers pass regions of that length, and the copy has ended on return.
        self.device.run(|| unsafe {
            if len == 0 { Ok(()) } else { cuMemcpyAsync(to, from, len, self.device.stream) }
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: see the module.
        let _ = self.device.run(|| unsafe {
            match self.source {
                Source::Pool => cuMemFreeAsync(self.address, self.device.stream),
                _ => cuMemFree_v2(self.address),
            }
        });
    }
}
