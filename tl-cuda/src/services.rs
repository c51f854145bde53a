//! The memory and stream services.

use std::ptr::null_mut;

use plenum_components::{
    Memory, Result,
    device::{CallInfo, List, Region, Services, Stream},
    error,
};
use plenum_cuda_sys::{cuda::*, finished};

use crate::{
    cu,
    gpu::{Entered, Gpu, new_event, open_stream, raw},
    kernel::{self, MAX_MEMBERS, Round},
    lock,
};

pub(crate) struct Cuda;

/// The handle that means another stream on each thread.
const CU_STREAM_PER_THREAD: usize = 2;

impl Services for Cuda {
    fn locate(&mut self, address: u64) -> Result<Memory> {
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
        // With these there is no GPU memory: not yet, or, in an exit handler, not any more.
        let asleep = [CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_NO_DEVICE];
        match cu!(cuPointerGetAttributes(4, wanted.as_mut_ptr(), answers.as_mut_ptr(), address)) {
            Err(failure) if asleep.iter().any(|&code| code as u32 == failure.code) => {
                return Ok(Memory::Host);
            }
            result => result?,
        }
        if managed == 0 && kind != CU_MEMORYTYPE_DEVICE as u32 {
            return Ok(Memory::Host);
        }
        let gpu = Gpu::choose(|| {
            // Managed memory works on any GPU, and may have been allocated before the caller chose one.
            let mut current = null_mut();
            cu!(cuCtxGetCurrent(&mut current))?;
            if managed != 0 && !current.is_null() {
                context = current;
            } else if context.is_null() {
                // Memory from a pool or from cuMemMap belongs to no context.
                cu!(cuDevicePrimaryCtxRetain(&mut context, ordinal))?;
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

    fn adopt(&mut self, stream: Stream) -> Result<bool> {
        let (mut context, mut capturing) = (null_mut(), 0u32);
        // A default stream is that of the current context or, if the thread has none, of the chosen one.
        cu!(cuCtxGetCurrent(&mut context))?;
        let _fallback = Gpu::chosen()
            .filter(|_| context.is_null())
            .map(|gpu| Entered::new(gpu.context))
            .transpose()?;
        cu!(cuStreamGetCtx(raw(stream), &mut context))?;
        let gpu = Gpu::choose(|| Ok(context))?;
        if context != gpu.context {
            return Err(error!(
                Invalid,
                "the stream is not of the CUDA context that this process uses, on GPU {}",
                gpu.ordinal
            ));
        }
        let _entered = Entered::new(context)?;
        cu!(cuStreamIsCapturing(raw(stream), (&raw mut capturing).cast()))?;
        if capturing == 0 {
            Ok(stream.handle() == CU_STREAM_PER_THREAD)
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
        cu!(cuCtxPopCurrent_v2(&mut null_mut()))?;
        Ok(())
    }

    fn download(&mut self, to: Region, from: Region, next: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).download(to, from, next)
    }

    fn upload(&mut self, to: Region, from: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).upload(to, from)
    }

    fn copy(&mut self, to: Region, from: Region) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        let stream = lock(&gpu.staging).stream_to(to);
        cu!(cuMemcpyAsync(to.address(), from.address(), to.len(), stream))?;
        Ok(())
    }

    fn reduce(&mut self, what: &CallInfo, to: Region, inputs: List<'_, Region>) -> Result<bool> {
        let (gpu, _entered) = Gpu::enter()?;
        let fits = inputs.len() <= MAX_MEMBERS && kernel::reduces(what.datatype);
        let (Ok(kernel), true) = (&gpu.kernel, fits) else { return Ok(false) };
        let mut round = Round::new(what, inputs.len(), 0);
        for (pair, input) in round.pairs.iter_mut().zip(inputs.iter()) {
            (pair.inbox, pair.recv, pair.recv_len) =
                (input.address(), to.address(), to.len() as u64);
        }
        kernel.launch(&mut round, kernel::REDUCE, lock(&gpu.staging).stream_to(to)).map(|()| true)
    }

    fn flush(&mut self) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).flush()
    }

    fn open_stream(&mut self) -> Result<Stream> {
        let _entered = Gpu::enter()?;
        // SAFETY: it exists until it is given to `close_stream`.
        open_stream().map(|handle| unsafe { Stream::new(handle as usize) })
    }

    fn close_stream(&mut self, stream: Stream) -> Result<()> {
        let _entered = Gpu::enter()?;
        cu!(cuStreamDestroy_v2(raw(stream)))?;
        Ok(())
    }

    fn record_event(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let event = lock(&gpu.spare_events).pop().map_or_else(new_event, Ok)?;
        cu!(cuEventRecord(event, raw(stream)))?;
        Ok(event as usize)
    }

    fn query_event(&mut self, mark: usize) -> Result<bool> {
        let _entered = Gpu::enter()?;
        finished(cu!(cuEventQuery(mark as CUevent)), CUDA_ERROR_NOT_READY as u32)
    }

    fn wait_event(&mut self, stream: Stream, mark: usize) -> Result<()> {
        let _entered = Gpu::enter()?;
        cu!(cuStreamWaitEvent(raw(stream), mark as CUevent, 0))?;
        Ok(())
    }

    fn release_event(&mut self, mark: usize) -> Result<()> {
        lock(&Gpu::get()?.spare_events).push(mark as CUevent);
        Ok(())
    }

    fn close_gate(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let put_on = lock(&gpu.gates).take()?;
        put_on(raw(stream))
    }

    fn open_gate(&mut self, gate: usize) -> Result<()> {
        lock(&Gpu::get()?.gates).open(gate);
        Ok(())
    }
}
