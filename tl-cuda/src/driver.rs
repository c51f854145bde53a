//! The CUDA driver's contexts, streams, events and pinned memory, behind safe types.

use std::{
    ptr::{copy_nonoverlapping, null_mut, with_exposed_provenance_mut as pointer},
    sync::atomic::AtomicU32,
};

use plenum_components::{
    Result,
    device::{Region, Stream},
};
use plenum_cuda_sys::{Failure, call, cuda::*, finished};

use crate::kernel::{PTX, Round, THREADS};

/// Calls the driver, from this module only.
macro_rules! cu {
    ($($call:tt)*) => {
        // SAFETY: each pointer is to a local variable, to a `Region`, or to memory that is never freed.
        // Each handle is in a type that only a live one gets into.
        unsafe { call!(cuda::$($call)*) }
    };
}

/// What `call` writes over `value`.
fn output<T>(mut value: T, call: impl FnOnce(&mut T) -> Result<(), Failure>) -> Result<T> {
    Ok(call(&mut value).map(|()| value)?)
}

pub(crate) fn version() -> Result<i32> {
    output(0, |version| cu!(cuDriverGetVersion(version)))
}

/// `false` also if nobody has initialised the driver.
pub(crate) fn has_device() -> bool {
    output(0, |count| cu!(cuDeviceGetCount(count))).is_ok_and(|count| count != 0)
}

/// A `CUcontext`. The application keeps it for as long as it uses Plenum.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Context(usize);

/// Pops the context that [`Context::enter`] pushed, when it is dropped.
pub(crate) struct Entered(());

impl Context {
    fn new(context: CUcontext) -> Self {
        Self(context as usize)
    }

    pub(crate) fn current() -> Result<Option<Self>> {
        let context = output(null_mut(), |context| cu!(cuCtxGetCurrent(context)))?;
        Ok((!context.is_null()).then(|| Self::new(context)))
    }

    pub(crate) fn primary(ordinal: i32) -> Result<Self> {
        output(null_mut(), |context| cu!(cuDevicePrimaryCtxRetain(context, ordinal))).map(Self::new)
    }

    pub(crate) fn of(stream: Stream) -> Result<Self> {
        output(null_mut(), |context| cu!(cuStreamGetCtx(raw(stream), context))).map(Self::new)
    }

    pub(crate) fn enter(self) -> Result<Entered> {
        Ok(cu!(cuCtxPushCurrent_v2(self.0 as CUcontext)).map(|()| Entered(()))?)
    }

    pub(crate) fn pop() -> Result<()> {
        Ok(cu!(cuCtxPopCurrent_v2(&mut null_mut()))?)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = Context::pop();
    }
}

/// The ordinal and the UUID of the current context's device.
pub(crate) fn current_device() -> Result<(i32, [u8; 16])> {
    let (mut ordinal, mut uuid) = (0, CUuuid { bytes: [0; 16] });
    cu!(cuCtxGetDevice(&mut ordinal))?;
    cu!(cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
    Ok((ordinal, bytemuck::cast(uuid.bytes)))
}

/// For device or managed memory: whether it is managed, its device's ordinal, and its context if it has one.
pub(crate) fn gpu_memory_at(address: u64) -> Result<Option<(bool, i32, Option<Context>)>> {
    let (mut kind, mut managed, mut ordinal) = (0u32, 0u32, 0i32);
    let mut context: CUcontext = null_mut();
    let mut wanted = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,
    ];
    let mut answers = [
        (&raw mut kind).cast(),
        (&raw mut managed).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut context).cast(),
    ];
    // There is no GPU memory before the driver is initialised, nor after it has shut down at exit.
    let inactive = [CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_NO_DEVICE];
    let inactive = inactive.map(|code| code as u32);
    match cu!(cuPointerGetAttributes(4, wanted.as_mut_ptr(), answers.as_mut_ptr(), address)) {
        Err(Failure { code, .. }) if inactive.contains(&code) => return Ok(None),
        result => result?,
    }
    let is_on_gpu = managed != 0 || kind == CU_MEMORYTYPE_DEVICE as u32;
    let owner = (!context.is_null()).then(|| Context::new(context));
    Ok(is_on_gpu.then_some((managed != 0, ordinal, owner)))
}

pub(crate) fn raw(stream: Stream) -> CUstream {
    stream.handle() as CUstream
}

/// A non-blocking stream of the highest priority, so that its kernels go before the application's.
pub(crate) fn open_stream() -> Result<Stream> {
    let mut stream = null_mut();
    cu!(cuStreamCreateWithPriority(&mut stream, CU_STREAM_NON_BLOCKING as u32, i32::MIN))?;
    // SAFETY: it exists until its owner gives it to `Services::close_stream`.
    Ok(unsafe { Stream::new(stream as usize) })
}

pub(crate) fn is_capturing(stream: Stream) -> Result<bool> {
    let mut status = 0u32;
    Ok(cu!(cuStreamIsCapturing(raw(stream), (&raw mut status).cast())).map(|()| status != 0)?)
}

pub(crate) fn synchronize(stream: Stream) -> Result<()> {
    Ok(cu!(cuStreamSynchronize(raw(stream)))?)
}

pub(crate) fn copy(to: Region, from: Region, stream: Stream) -> Result<()> {
    Ok(cu!(cuMemcpyAsync(to.address(), from.address(), to.len().min(from.len()), raw(stream)))?)
}

/// A `CUevent` without timing. It is never destroyed.
#[derive(Clone, Copy)]
pub(crate) struct Event(usize);

impl Event {
    pub(crate) fn new() -> Result<Self> {
        let flags = CU_EVENT_DISABLE_TIMING as u32;
        let event = output(null_mut(), |event| cu!(cuEventCreate(event, flags)))?;
        Ok(Self(event as usize))
    }

    /// # Safety
    /// `handle` came from [`Self::record`].
    pub(crate) unsafe fn from_handle(handle: usize) -> Self {
        Self(handle)
    }

    /// Records it on `stream`, and gives its handle.
    pub(crate) fn record(self, stream: Stream) -> Result<usize> {
        Ok(cu!(cuEventRecord(self.0 as CUevent, raw(stream))).map(|()| self.0)?)
    }

    pub(crate) fn query(self) -> Result<bool> {
        finished(cu!(cuEventQuery(self.0 as CUevent)), CUDA_ERROR_NOT_READY as u32)
    }

    /// Makes later work on `stream` wait for it.
    pub(crate) fn block(self, stream: Stream) -> Result<()> {
        Ok(cu!(cuStreamWaitEvent(raw(stream), self.0 as CUevent, 0))?)
    }
}

/// A buffer of pinned host memory that copies pass through. It is never freed.
pub(crate) struct PinnedBuffer {
    memory: Region,
    /// The end of its last transfer.
    event: Event,
}

impl PinnedBuffer {
    /// `count` buffers of `len` bytes each.
    pub(crate) fn allocate(count: usize, len: usize) -> Result<Vec<Self>> {
        let start = output(null_mut(), |start| cu!(cuMemHostAlloc(start, count * len, 0)))?;
        // SAFETY: the memory is that long, and never freed.
        let all = unsafe { Region::new(start.cast(), count * len) };
        (0..count)
            .map(|at| Ok(Self { memory: all.slice(at * len, len), event: Event::new()? }))
            .collect()
    }

    /// Starts to copy `from`, on the host, to the GPU. `from` is free on return.
    pub(crate) fn upload(&mut self, to: Region, from: Region, stream: Stream) -> Result<()> {
        self.copy_on_host(self.memory, from)?;
        copy(to, self.memory.slice(0, from.len()), stream)?;
        self.event.record(stream).map(drop)
    }

    pub(crate) fn start_download(&mut self, from: Region, stream: Stream) -> Result<()> {
        copy(self.memory, from, stream)?;
        self.event.record(stream).map(drop)
    }

    /// Waits for the download, and copies it to `to`, on the host.
    pub(crate) fn finish_download(&mut self, to: Region) -> Result<()> {
        self.copy_on_host(to, self.memory)
    }

    fn copy_on_host(&mut self, to: Region, from: Region) -> Result<()> {
        cu!(cuEventSynchronize(self.event.0 as CUevent))?;
        let [target, source] = [to, from].map(|region| pointer::<u8>(region.address() as usize));
        // SAFETY: both regions are valid for that length, and the GPU has finished with this buffer.
        unsafe { copy_nonoverlapping(source, target, to.len().min(from.len())) };
        Ok(())
    }
}

/// Counters in pinned host memory, which a stream can wait on. They start at zero, and are never freed.
#[derive(Clone, Copy)]
pub(crate) struct Counters {
    pub(crate) values: &'static [AtomicU32],
    /// Their address on the GPU.
    address: u64,
}

impl Counters {
    pub(crate) fn new(count: usize) -> Result<Self> {
        let (mut start, mut address) = (null_mut(), 0);
        cu!(cuMemHostAlloc(&mut start, 4 * count, CU_MEMHOSTALLOC_DEVICEMAP))?;
        cu!(cuMemHostGetDevicePointer_v2(&mut address, start, 0))?;
        // SAFETY: the memory is that long, aligned to a page, and never freed.
        unsafe {
            start.cast::<u32>().write_bytes(0, count);
            Ok(Self { values: std::slice::from_raw_parts(start.cast(), count), address })
        }
    }

    /// Makes later work on `stream` wait until the counter `index` reaches `value`.
    pub(crate) fn block(self, stream: Stream, index: usize, value: u32) -> Result<()> {
        let address = self.address + size_of_val(&self.values[..index]) as u64;
        let at_least = CU_STREAM_WAIT_VALUE_GEQ as u32;
        Ok(cu!(cuStreamWaitValue32_v2(raw(stream), address, value, at_least))?)
    }
}

/// The address of `len` new bytes of device memory.
pub(crate) fn allocate(len: usize) -> Result<u64> {
    output(0, |address| cu!(cuMemAlloc_v2(address, len)))
}

/// The IPC handle of the allocation at `address`. The driver checks the address.
pub(crate) fn ipc_export(address: u64) -> Result<[u8; 64]> {
    let mut handle = CUipcMemHandle { reserved: [0; 64] };
    Ok(cu!(cuIpcGetMemHandle(&mut handle, address)).map(|()| bytemuck::cast(handle.reserved))?)
}

/// Maps what another process has exported, and gives its address. The driver checks the handle.
pub(crate) fn ipc_import(exported: &[u8]) -> Result<u64> {
    let handle = CUipcMemHandle { reserved: bytemuck::pod_read_unaligned(exported) };
    let flags = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    output(0, |address| cu!(cuIpcOpenMemHandle_v2(address, handle, flags)))
}

/// The `CUfunction` of the one kernel. It is never unloaded.
pub(crate) struct Kernel(usize);

impl Kernel {
    pub(crate) fn load() -> Result<Self> {
        let (mut module, mut function) = (null_mut(), null_mut());
        cu!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
        cu!(cuModuleGetFunction(&mut function, module, c"plenum_exchange".as_ptr()))?;
        Ok(Self(function as usize))
    }

    /// Puts `phases` of `round` on `stream`.
    ///
    /// # Safety
    /// The addresses in `round` stay valid until the kernel has run.
    pub(crate) unsafe fn launch(
        &self,
        round: &mut Round,
        phases: u32,
        stream: Stream,
    ) -> Result<()> {
        round.phases = phases;
        let (kernel, blocks, stream) = (self.0 as CUfunction, round.blocks(), raw(stream));
        let (arguments, none) = (&mut (&raw mut *round).cast(), null_mut());
        Ok(cu!(cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, none))?)
    }
}
