//! Chooses a GPU and allocates memory on it, as an application does. The tools and the tests use it.
//!
//! Every `unsafe` block here is a call to the driver, on local variables or an allocation made here.

use std::{ops::Range, ptr::null_mut, sync::OnceLock};

use plenum_components::{Result, device::Stream, error};

use crate::{Failure, cuda::*};

/// Initialises the driver, and gives the number of GPUs.
pub fn start() -> Result<usize> {
    load().map_err(|cause| error!(NotFound, "no CUDA 12 driver: {cause}"))?;
    let mut count = 0;
    // SAFETY: see the module.
    unsafe { call!(cuda::cuInit(0)).and_then(|()| call!(cuda::cuDeviceGetCount(&mut count))) }?;
    Ok(count.max(1) as usize)
}

/// The process's GPU, with a stream on it.
pub struct Device {
    context: CUcontext,
    stream: CUstream,
}

// SAFETY: the driver's handles are for any thread.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

static CHOSEN: OnceLock<Device> = OnceLock::new();

impl Device {
    /// Chooses the GPU with `number`, modulo their count.
    pub fn choose(number: usize) -> Result<()> {
        let ordinal = (number % start()?) as i32;
        let mut device = Self { context: null_mut(), stream: null_mut() };
        // SAFETY: see the module.
        unsafe {
            call!(cuda::cuDevicePrimaryCtxRetain(&mut device.context, ordinal))?;
            device.stream = device.run(|| {
                let (mut stream, flags) = (null_mut(), CU_STREAM_NON_BLOCKING as u32);
                call!(cuda::cuStreamCreateWithPriority(&mut stream, flags, 0)).map(|()| stream)
            })?;
        }
        CHOSEN.set(device).map_err(|_| error!(Invalid, "a GPU has been chosen already"))
    }

    /// The GPU that [`Device::choose`] chose.
    pub fn chosen() -> Result<&'static Self> {
        CHOSEN.get().ok_or_else(|| error!(Invalid, "no GPU has been chosen"))
    }

    /// A stream that waits for no other.
    pub fn stream(&self) -> Stream {
        // SAFETY: it is never destroyed.
        unsafe { Stream::new(self.stream as usize) }
    }

    /// Runs `calls` with the GPU current, and waits for its stream.
    fn run<T>(&self, calls: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        // SAFETY: see the module.
        unsafe {
            call!(cuda::cuCtxPushCurrent_v2(self.context))?;
            let result = calls()
                .and_then(|value| call!(cuda::cuStreamSynchronize(self.stream)).map(|()| value));
            Ok(call!(cuda::cuCtxPopCurrent_v2(&mut null_mut())).and(result)?)
        }
    }
}

/// Where GPU memory comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// Device memory.
    Plain,
    /// Managed memory.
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
    /// `len` bytes with any contents.
    pub fn new(source: Source, len: usize) -> Result<Self> {
        let (device, mut address, room) = (Device::chosen()?, 0, len.max(1));
        // SAFETY: see the module.
        device.run(|| unsafe {
            match source {
                Source::Plain => call!(cuda::cuMemAlloc_v2(&mut address, room)),
                Source::Managed => {
                    call!(cuda::cuMemAllocManaged(&mut address, room, CU_MEM_ATTACH_GLOBAL as u32))
                }
                Source::Pool => call!(cuda::cuMemAllocAsync(&mut address, room, device.stream)),
            }
        })?;
        Ok(Self { device, source, address, len })
    }

    /// The address of `range`, which the host must not touch.
    pub fn address(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        std::ptr::without_provenance_mut(self.address as usize + range.start)
    }

    /// Copies `bytes` to `offset`.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.copy(self.address(offset..offset + bytes.len()), bytes.as_ptr(), bytes.len())
    }

    /// A copy of `range`.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.copy(bytes.as_mut_ptr(), self.address(range), bytes.len()).map(|()| bytes)
    }

    fn copy(&self, to: *mut u8, from: *const u8, len: usize) -> Result<()> {
        let (to, from) = (to.expose_provenance() as u64, from.expose_provenance() as u64);
        // SAFETY: both callers pass regions of that length, and the copy has ended on return.
        let copy = || unsafe { call!(cuda::cuMemcpyAsync(to, from, len, self.device.stream)) };
        self.device.run(|| if len == 0 { Ok(()) } else { copy() })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: see the module.
        let _ = self.device.run(|| unsafe {
            match self.source {
                Source::Pool => call!(cuda::cuMemFreeAsync(self.address, self.device.stream)),
                _ => call!(cuda::cuMemFree_v2(self.address)),
            }
        });
    }
}
