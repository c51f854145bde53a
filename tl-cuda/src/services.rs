//! The services that Plenum needs of a GPU: classifying pointers, copies, reductions, streams and events.

use plenum_components::{
    Memory, Result,
    device::{CallInfo, List, Region, Services, Stream},
    error,
};
use plenum_cuda_sys::call;

use crate::{
    driver::{self, Context, Event, raw},
    gpu::{Gpu, lock},
    kernel::{self, MAX_MEMBERS, Round},
};

pub(crate) struct Cuda;

/// The handle that means the calling thread's default stream.
const CU_STREAM_PER_THREAD: usize = 2;

impl Services for Cuda {
    fn locate(&mut self, address: u64) -> Result<Memory> {
        let Some((is_managed, ordinal, owner)) = driver::gpu_memory_at(address)? else {
            return Ok(Memory::Host);
        };
        let gpu = Gpu::choose(|| {
            // Managed memory works on any GPU, and may have been allocated before the caller chose one.
            let current = Context::current()?.filter(|_| is_managed);
            // Memory from a pool or from cuMemMap belongs to no context.
            current.or(owner).map_or_else(|| Context::primary(ordinal), Ok)
        })?;
        match is_managed {
            true => Ok(Memory::CudaManaged),
            false if ordinal == gpu.ordinal => Ok(Memory::Cuda),
            false => Err(error!(
                Invalid,
                "a buffer is on GPU {ordinal}, but this process uses GPU {}", gpu.ordinal
            )),
        }
    }

    fn adopt(&mut self, stream: Stream) -> Result<bool> {
        // A default stream is that of the current context or, if the thread has none, of the chosen one.
        let has_none = Context::current()?.is_none();
        let _fallback =
            Gpu::chosen().filter(|_| has_none).map(|gpu| gpu.context.enter()).transpose()?;
        let context = Context::of(stream)?;
        let gpu = Gpu::choose(|| Ok(context))?;
        if context != gpu.context {
            return Err(error!(
                Invalid,
                "the stream is not of the CUDA context that this process uses, on GPU {}",
                gpu.ordinal
            ));
        }
        let _entered = context.enter()?;
        if driver::is_capturing(stream)? {
            return Err(error!(Invalid, "a collective cannot be captured in a CUDA graph"));
        }
        Ok(stream.handle() == CU_STREAM_PER_THREAD)
    }

    fn identity(&mut self) -> Result<[u8; 16]> {
        Ok(Gpu::get()?.uuid)
    }

    fn enter(&mut self) -> Result<()> {
        Gpu::enter().map(std::mem::forget)
    }

    fn leave(&mut self) -> Result<()> {
        Context::pop()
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
        driver::copy(to, from, stream)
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
        let mut staging = lock(&gpu.staging);
        // SAFETY: every address is that of a `Region`, and Plenum gives inputs as long as `to`.
        unsafe { kernel.launch(&mut round, kernel::REDUCE, staging.stream_to(to)) }.map(|()| true)
    }

    fn flush(&mut self) -> Result<()> {
        let (gpu, _entered) = Gpu::enter()?;
        lock(&gpu.staging).flush()
    }

    fn open_stream(&mut self) -> Result<Stream> {
        let _entered = Gpu::enter()?;
        driver::open_stream()
    }

    fn close_stream(&mut self, stream: Stream) -> Result<()> {
        let _entered = Gpu::enter()?;
        // SAFETY: Plenum gives a stream from `open_stream`, and does not use it again.
        Ok(unsafe { call!(cuda::cuStreamDestroy_v2(raw(stream))) }?)
    }

    fn record_event(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let event = lock(&gpu.spare_events).pop().map_or_else(Event::new, Ok)?;
        event.record(stream)
    }

    fn query_event(&mut self, event: usize) -> Result<bool> {
        let _entered = Gpu::enter()?;
        // SAFETY: Plenum gives only what `record_event` returned.
        unsafe { Event::from_handle(event) }.query()
    }

    fn wait_event(&mut self, stream: Stream, event: usize) -> Result<()> {
        let _entered = Gpu::enter()?;
        // SAFETY: as above.
        unsafe { Event::from_handle(event) }.block(stream)
    }

    fn release_event(&mut self, event: usize) -> Result<()> {
        // SAFETY: as above.
        lock(&Gpu::get()?.spare_events).push(unsafe { Event::from_handle(event) });
        Ok(())
    }

    fn close_gate(&mut self, stream: Stream) -> Result<usize> {
        let (gpu, _entered) = Gpu::enter()?;
        let put_on = lock(&gpu.gates).take()?;
        put_on(stream)
    }

    fn open_gate(&mut self, gate: usize) -> Result<()> {
        lock(&Gpu::get()?.gates).open(gate);
        Ok(())
    }
}
