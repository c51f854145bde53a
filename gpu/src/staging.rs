//! The copies and reductions through which the host's algorithms reach GPU memory, a fragment at a time.
//!
//! Writes to the GPU are only started, and are waited for at the end of the call. Reading a fragment of an
//! input starts to read the next.

use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, PoisonError},
};

use plenum_collectives::{Buf, MAX_INPUTS, MemoryKind, p2p::Staging};
use plenum_components::{
    Kind, Result,
    device::{CallInfo, Region, Services},
};
use plenum_kernels::{Reduction, Store};
use smallvec::SmallVec;

use crate::driver::gpu;

/// The most bytes of one input that a reduction brings to the host at once.
const SEGMENT: usize = 512 << 10;

/// The [`Staging`] of a call, which differs only in whether links may be lent its GPU memory.
#[derive(PartialEq)]
pub(crate) enum Lending {
    Allowed,
    Forbidden,
}

impl Staging for Lending {
    fn copy(&self, dst: Buf<'_>, src: Buf<'_>) -> Result<()> {
        copy(dst, src)
    }

    fn reduce(&self, dst: Buf<'_>, reduction: &Reduction, inputs: &[Buf<'_>]) -> Result<()> {
        if reduce_on_gpu(dst, reduction, inputs)? {
            Ok(())
        } else {
            reduce_on_host(dst, reduction, inputs)
        }
    }

    fn flush(&self) -> Result<()> {
        gpu().flush()
    }

    fn may_lend(&self) -> bool {
        *self == Self::Allowed
    }
}

/// The long inputs of the staged calls in flight. Nobody else writes them, so they may be read early.
fn long_inputs() -> MutexGuard<'static, Vec<Region>> {
    static INPUTS: Mutex<Vec<Region>> = Mutex::new(Vec::new());
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The fragment that comes after `fragment` in an input, if there is one.
fn after(fragment: Region) -> Region {
    let inputs = long_inputs();
    let input = inputs.iter().find(|input| input.overlaps(fragment.slice(0, 1)));
    input.map_or(Region::EMPTY, |input| {
        input
            .slice((fragment.address() - input.address()) as usize + fragment.len(), fragment.len())
    })
}

/// A call that runs on the host with GPU memory. However it ends, its writes are waited for.
pub(crate) struct StagedCall<'a>(&'a [Region]);

impl<'a> StagedCall<'a> {
    pub(crate) fn begin(inputs: &'a [Region]) -> Self {
        long_inputs().extend(inputs);
        Self(inputs)
    }

    pub(crate) fn end(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self).finish()
    }

    fn finish(&self) -> Result<()> {
        for own in self.0 {
            let mut inputs = long_inputs();
            let index = inputs.iter().position(|input| input == own);
            inputs.swap_remove(index.expect("begin added it"));
        }
        gpu().flush()
    }
}

impl Drop for StagedCall<'_> {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn is_on_gpu(buf: Buf<'_>) -> bool {
    buf.is_in(MemoryKind::Staged)
}

/// Lets `work` use `len` bytes of host memory.
fn with_bounce_buffer<T>(len: usize, work: impl FnOnce(Buf<'_>) -> T) -> T {
    thread_local!(static SPARE: Cell<Vec<u128>> = const { Cell::new(Vec::new()) });
    let mut memory = SPARE.try_with(Cell::take).unwrap_or_default();
    memory.resize(memory.len().max(len.div_ceil(16)), 0);
    // SAFETY: the memory is that long, and nothing else uses it meanwhile.
    let result = work(unsafe { Buf::new(memory.as_mut_ptr().cast(), len) });
    let _ = SPARE.try_with(|spare| spare.set(memory));
    result
}

fn copy(dst: Buf<'_>, src: Buf<'_>) -> Result<()> {
    assert_eq!(dst.len(), src.len());
    match (is_on_gpu(dst), is_on_gpu(src)) {
        _ if dst.is_empty() || dst.start() == src.start() => Ok(()),
        (false, _) => gpu().download(dst.into(), src.into(), after(src.into())),
        (_, false) => gpu().upload(dst.into(), src.into()),
        _ if dst.overlaps(src) => with_bounce_buffer(dst.len(), |bounce| {
            copy(bounce, src).and_then(|()| copy(dst, bounce))
        }),
        _ => gpu().copy(dst.into(), src.into()),
    }
}

/// Says whether it could: everything must be on the GPU, and the plug-in must have the operation.
fn reduce_on_gpu(dst: Buf<'_>, reduction: &Reduction, inputs: &[Buf<'_>]) -> Result<bool> {
    let is_all_there = is_on_gpu(dst) && inputs.iter().copied().all(is_on_gpu);
    let Some((datatype, op)) = reduction.predefined().filter(|_| is_all_there) else {
        return Ok(false);
    };
    let (kind, members) = (Kind::Reduce, reduction.divisor());
    let what = CallInfo { kind, reduces: true, datatype, op, one_host: true, members };
    let regions: SmallVec<[Region; MAX_INPUTS]> =
        inputs.iter().map(|&input| input.into()).collect();
    gpu().reduce(&what, dst.into(), regions[..].into())
}

fn reduce_on_host(dst: Buf<'_>, reduction: &Reduction, inputs: &[Buf<'_>]) -> Result<()> {
    let segment = dst.len().clamp(1, SEGMENT).next_multiple_of(reduction.element_size());
    let stride = segment.next_multiple_of(64);
    let on_gpu = inputs.iter().filter(|&&input| is_on_gpu(input)).count();
    with_bounce_buffer(stride * (on_gpu + 1), |bounce| {
        for offset in (0..dst.len()).step_by(segment) {
            let dst = dst.slice(offset, segment);
            let (mut staged, mut used) = (SmallVec::<[Buf; MAX_INPUTS]>::new(), 0);
            for input in inputs.iter().map(|input| input.slice(offset, segment)) {
                used += usize::from(is_on_gpu(input));
                let on_host =
                    if is_on_gpu(input) { bounce.slice(used * stride, dst.len()) } else { input };
                copy(on_host, input)?;
                staged.push(on_host);
            }
            let result = if is_on_gpu(dst) { bounce.slice(0, dst.len()) } else { dst };
            let starts = staged.iter().map(|input| input.start().cast_const());
            let starts: SmallVec<[_; MAX_INPUTS]> = starts.collect();
            // SAFETY: all are on the host and as long as `result`, which overlaps an input only if it is one.
            unsafe { reduction.reduce(result.start(), &starts, result.len(), Store::Cached) }?;
            copy(dst, result)?;
        }
        Ok(())
    })
}
