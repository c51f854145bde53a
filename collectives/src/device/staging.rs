//! How the host's algorithms reach GPU memory: a piece at a time, whenever they copy, reduce or send.
//!
//! Peers see the same messages as from host memory, so members may differ in where their buffers are.
//! Writes are only started, and reading a piece of an input starts to read the next.

use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use smallvec::SmallVec;

use super::{
    CallInfo, Region, Services,
    table::{Gpu, Imported},
};
use crate::{Buf, buffer::MAX_FOLD};
use plenum_components::{Kind, Result};
use plenum_kernels::Reduction;

/// The most bytes of one input that a reduction brings to the host at once.
const SEGMENT: usize = 512 << 10;

static GPU: OnceLock<Gpu> = OnceLock::new();

/// Takes the services of `plugin` for the whole process, if it has any and sees a GPU.
pub fn look_for_gpu(plugin: &Imported, insist: bool) {
    if let Some(services) = plugin.services().filter(|_| !is_present()) {
        match plugin.probe(insist) {
            Ok(_) => _ = GPU.set(services),
            Err(cause) => log::info!("{}: {cause}", plugin.name),
        }
    }
}

/// Whether this process has the means to reach GPU memory.
#[inline]
pub fn is_present() -> bool {
    GPU.get().is_some()
}

pub(super) fn gpu() -> Gpu {
    *GPU.get().expect("nothing here runs unless a GPU is present")
}

/// The long inputs of the staged calls in flight. Nobody else writes them, so they may be read early.
fn inputs() -> MutexGuard<'static, Vec<Region>> {
    static INPUTS: Mutex<Vec<Region>> = Mutex::new(Vec::new());
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The piece that comes after `piece` in an input, if there is one.
fn after(piece: Region) -> Region {
    let inputs = inputs();
    let input = inputs.iter().find(|input| input.overlaps(piece.slice(0, 1)));
    input.map_or(Region::EMPTY, |input| {
        input.slice((piece.address() - input.address()) as usize + piece.len(), piece.len())
    })
}

/// A call that runs on the host with GPU memory. However it ends, its writes are waited for.
pub(super) struct Staged<'a>(&'a [Region]);

impl<'a> Staged<'a> {
    pub(super) fn begin(long_inputs: &'a [Region]) -> Self {
        inputs().extend(long_inputs);
        Self(long_inputs)
    }

    pub(super) fn end(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self).wind_up()
    }

    fn wind_up(&self) -> Result<()> {
        for own in self.0 {
            let mut inputs = inputs();
            let place = inputs.iter().position(|input| input == own);
            inputs.swap_remove(place.expect("begin added it"));
        }
        flush()
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        let _ = self.wind_up();
    }
}

/// Waits for the writes that have been started, and drops what has been read ahead. That goes with
/// every access to GPU memory that is not made here.
#[cold]
pub(crate) fn flush() -> Result<()> {
    gpu().flush()
}

/// Lends `len` bytes of host memory to `work`.
fn with_room<T>(len: usize, work: impl FnOnce(Buf) -> T) -> T {
    thread_local!(static ROOM: Cell<Vec<u128>> = const { Cell::new(Vec::new()) });
    let mut room = ROOM.try_with(Cell::take).unwrap_or_default();
    room.resize(room.len().max(len.div_ceil(16)), 0);
    // SAFETY: the room is that long, and nothing else uses it meanwhile.
    let result = work(unsafe { Buf::new(room.as_mut_ptr().cast(), len) });
    let _ = ROOM.try_with(|kept| kept.set(room));
    result
}

/// [`Buf::fill`], with at least one side on the GPU.
#[cold]
pub(crate) fn copy(to: Buf, from: Buf) -> Result<()> {
    assert_eq!(to.len(), from.len());
    match (to.is_on_gpu(), from.is_on_gpu()) {
        _ if to.is_empty() || to.start() == from.start() => Ok(()),
        (false, _) => gpu().download(to.into(), from.into(), after(from.into())),
        (_, false) => gpu().upload(to.into(), from.into()),
        _ if to.overlaps(from) => {
            with_room(to.len(), |room| copy(room, from).and_then(|()| copy(to, room)))
        }
        _ => gpu().copy(to.into(), from.into()),
    }
}

/// [`Buf::fold`], with something on the GPU. It runs there only if everything is.
#[cold]
pub(crate) fn fold(to: Buf, reduction: &Reduction, inputs: &[Buf]) -> Result<()> {
    if let Some((datatype, op)) = reduction.predefined()
        && inputs.iter().chain([&to]).all(|buf| buf.is_on_gpu())
    {
        let (kind, members) = (Kind::Reduce, reduction.divisor());
        let what = CallInfo { kind, reduces: true, datatype, op, one_host: true, members };
        let regions: SmallVec<[Region; MAX_FOLD]> =
            inputs.iter().map(|&input| input.into()).collect();
        if gpu().reduce(&what, to.into(), regions[..].into())? {
            return Ok(());
        }
    }
    let segment = to.len().clamp(1, SEGMENT).next_multiple_of(reduction.element_size());
    let stride = segment.next_multiple_of(64);
    let on_gpu = inputs.iter().filter(|input| input.is_on_gpu()).count();
    with_room(stride * (on_gpu + 1), |room| {
        (0..to.len()).step_by(segment).try_for_each(|offset| {
            let to = to.slice(offset, segment);
            let mut places = (1..).map(|index| room.slice(index * stride, to.len()));
            let mut staged = SmallVec::<[Buf; MAX_FOLD]>::new();
            for input in inputs.iter().map(|input| input.slice(offset, segment)) {
                let place = if input.is_on_gpu() { places.next().expect("endless") } else { input };
                place.fill(input)?;
                staged.push(place);
            }
            let result = if to.is_on_gpu() { room.slice(0, to.len()) } else { to };
            result.fold(reduction, &staged)?;
            to.fill(result)
        })
    })
}
