//! The memory and stream services.

use std::{
    ptr::null_mut,
    sync::atomic::{AtomicU32, Ordering},
};

use plenum_components::{
    Memory, Result,
    device::{List, Question, Region, Services, Stream},
    error,
};
use plenum_cuda_sys::{cuda::*, finished};

use crate::{
    cu,
    gpu::{Entered, Gpu, open_stream},
    kernel::{self, MAX_MEMBERS, Round},
    lock,
};

pub(crate) struct Cuda;

/// Counters in pinned memory. A stream waits for one to go up by one, which only the host does.
pub(crate) struct Gates {
    counters: &'static [AtomicU32],
    /// Where the GPU finds them.
    address: u64,
    free: Vec<u16>,
}

impl Gates {
    const COUNT: usize = 1 << 16;

    pub(crate) fn new() -> Result<Self> {
        let (mut start, mut address) = (null_mut(), 0);
        cu!(cuMemHostAlloc(&mut start, 4 * Self::COUNT, CU_MEMHOSTALLOC_DEVICEMAP));
        cu!(cuMemHostGetDevicePointer_v2(&mut address, start, 0));
        // SAFETY: the memory is that long, aligned to a page, and never freed.
        let counters = unsafe {
            start.write_bytes(0, 4 * Self::COUNT);
            std::slice::from_raw_parts(start.cast(), Self::COUNT)
        };
        Ok(Self { counters, address, free: (0..=u16::MAX).collect() })
    }
}

impl Services for Cuda {
    fn locate(&mut self, address: u64) -> Result<Memory> {
        let (mut kind, mut managed, mut ordinal, mut context) = (0u32, 0u32, 0i32, 0usize);
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let answers = [
            (&raw mut kind).cast(),
            (&raw mut managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut context).cast(),
        ];
        // SAFETY: see the crate.
        match unsafe { cuPointerGetAttributes(4, attributes.as_ptr(), answers.as_ptr(), address) } {
            // Then there is no GPU memory: not yet, or, in an exit handler, not any more.
            Err(failure)
                if matches!(
                    failure.code,
                    CUDA_ERROR_NOT_INITIALIZED | CUDA_ERROR_DEINITIALIZED | CUDA_ERROR_NO_DEVICE
                ) =>
            {
                return Ok(Memory::Host);
            }
            result => result?,
        }
        if managed == 0 && kind != CU_MEMORYTYPE_DEVICE {
            return Ok(Memory::Host);
        }
        let gpu = Gpu::choose(|| {
            // Managed memory works on any GPU, and may have been allocated before the caller chose one.
            let mut current = 0;
            cu!(cuCtxGetCurrent(&mut current));
            if managed != 0 && current != 0 {
                context = current;
            } else if context == 0 {
                // Memory from a pool or from cuMemMap belongs to no context.
                cu!(cuDevicePrimaryCtxRetain(&mut context, ordinal));
            }
            Ok(context)
        })?;
        match managed {
            0 if ordinal == gpu.ordinal => Ok(Memory::Cuda),
            0 => Err(error!(
                Invalid,
                "a buffer is on GPU {ordinal}, but this process uses GPU {}", gpu.ordinal
            )),
            _ => Ok(Memory::CudaManaged),
        }
    }

    fn adopt(&mut self, stream: Stream) -> Result<()> {
        let (mut context, mut capturing) = (0, 0);
        // A default stream is that of the current context or, if the thread has none, of the chosen one.
        cu!(cuCtxGetCurrent(&mut context));
        let _fallback = Gpu::chosen()
            .filter(|_| context == 0)
            .map(|gpu| Entered::new(gpu.context))
            .transpose()?;
        cu!(cuStreamGetCtx(stream.handle(), &mut context));
        let gpu = Gpu::choose(|| Ok(context))?;
        if context != gpu.context {
            return Err(error!(
                Invalid,
                "the stream is not of the CUDA context that this process uses, on GPU {}",
                gpu.ordinal
            ));
        }
        let _entered = Entered::new(context)?;
        cu!(cuStreamIsCapturing(stream.handle(), &mut capturing));
        if capturing == 0 {
            Ok(())
        } else {
            Err(error!(Invalid, "a collective cannot be captured in a CUDA graph"))
        }
    }

    fn identity(&mut self) -> Result<[u8; 16]> {
        Ok(Gpu::get()?.identity)
    }

    fn enter(&mut self) -> Result<()> {
        Gpu::enter().map(std::mem::forget)
    }

    fn leave(&mut self) -> Result<()> {
        cu!(cuCtxPopCurrent_v2(&mut 0));
        Ok(())
    }

    fn download(&mut self, to: Region, from: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).download(to, from)
    }

    fn upload(&mut self, to: Region, from: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).upload(to, from)
    }

    fn copy(&mut self, to: Region, from: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        cu!(cuMemcpyAsync(to.address(), from.address(), to.len(), lock(&gpu.staging).stream));
        Ok(())
    }

    fn reduce(&mut self, what: &Question, to: Region, inputs: List<'_, Region>) -> Result<bool> {
        let (gpu, _entered) = Gpu::enter()?;
        let fits = inputs.len() <= MAX_MEMBERS && kernel::reduces(what.datatype);
        let (Ok(kernel), true) = (&gpu.kernel, fits) else { return Ok(false) };
        let mut round = Round::new(what, inputs.len(), 0);
        for (pair, input) in round.pairs.iter_mut().zip(inputs.iter()) {
            (pair.inbox, pair.recv, pair.recv_len) =
                (input.address(), to.address(), to.len() as u64);
        }
        kernel.launch(&mut round, kernel::REDUCE, lock(&gpu.staging).stream).map(|()| true)
    }

    fn flush(&mut self) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        cu!(cuStreamSynchronize(lock(&gpu.staging).stream));
        Ok(())
    }

    fn open_stream(&mut self) -> Result<Stream> {
        let _entered = Gpu::enter()?;
        // SAFETY: it exists until it is given to `close_stream`.
        open_stream().map(|handle| unsafe { Stream::new(handle) })
    }

    fn close_stream(&mut self, stream: Stream) -> Result<()> {
        let _entered = Gpu::enter()?;
        cu!(cuStreamDestroy_v2(stream.handle()));
        Ok(())
    }

    fn mark(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let mut event = lock(&gpu.spare_events).pop().unwrap_or(0);
        if event == 0 {
            cu!(cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING));
        }
        cu!(cuEventRecord(event, stream.handle()));
        Ok(event)
    }

    fn reached(&mut self, mark: usize) -> Result<bool> {
        let _entered = Gpu::enter()?;
        // SAFETY: see the crate.
        finished(unsafe { cuEventQuery(mark) }, CUDA_ERROR_NOT_READY)
    }

    fn follow(&mut self, stream: Stream, mark: usize) -> Result<()> {
        let _entered = Gpu::enter()?;
        cu!(cuStreamWaitEvent(stream.handle(), mark, 0));
        Ok(())
    }

    fn unmark(&mut self, mark: usize) -> Result<()> {
        lock(&Gpu::get()?.spare_events).push(mark);
        Ok(())
    }

    fn close_gate(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let full = || error!(NoResource, "{} triggered collectives are in flight", Gates::COUNT);
        let (gate, address, value) = {
            let mut gates = lock(&gpu.gates);
            let gate = usize::from(gates.free.pop().ok_or_else(full)?);
            (gate, gates.address + 4 * gate as u64, gates.counters[gate].load(Ordering::Relaxed))
        };
        cu!(cuStreamWaitValue32_v2(
            stream.handle(),
            address,
            value.wrapping_add(1),
            CU_STREAM_WAIT_VALUE_GEQ
        ));
        Ok(gate)
    }

    fn open_gate(&mut self, gate: usize) -> Result<()> {
        let mut gates = lock(&Gpu::get()?.gates);
        gates.counters[gate].fetch_add(1, Ordering::Release);
        gates.free.push(gate as u16);
        Ok(())
    }
}
