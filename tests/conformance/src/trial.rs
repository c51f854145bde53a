//! One member's run of one case.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use plenum::{
    SharedBuffer, Team,
    raw::{Buf, Options, Request},
};

use plenum_conformance::{Case, Layout};

use crate::gpu::SERVED;

/// A hang ends with the library's own account of it.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// A place for a trial's buffers. One on a device copies in and out.
pub(crate) trait Memory {
    /// The address to give the library.
    fn address(&mut self) -> *mut u8;
    fn contents(&self) -> Vec<u8>;
}

/// Makes a [`Memory`] that holds the given bytes.
pub(crate) type Allocate = fn(&[u8]) -> Box<dyn Memory>;

struct Host {
    bytes: Vec<u8>,
    /// The first cache line boundary in `bytes`.
    start: usize,
}

pub(crate) fn on_host(contents: &[u8]) -> Box<dyn Memory> {
    let mut bytes: Vec<u8> = Vec::with_capacity(contents.len() + 64);
    let start = bytes.as_ptr().align_offset(64);
    bytes.resize(start, 0);
    bytes.extend_from_slice(contents);
    Box::new(Host { bytes, start })
}

impl Memory for Host {
    fn address(&mut self) -> *mut u8 {
        self.bytes[self.start..].as_mut_ptr()
    }

    fn contents(&self) -> Vec<u8> {
        self.bytes[self.start..].into()
    }
}

/// In the shared heap or, half of the time, in ordinary memory, so that the ranks of a call differ.
pub(crate) fn in_heap_or_not(contents: &[u8]) -> Box<dyn Memory> {
    // A small buffer is a vector, which need not start on a cache line.
    if contents.len() < 32 << 10 || RandomState::new().hash_one(0) & 1 == 0 {
        return on_host(contents);
    }
    let mut buffer = SharedBuffer::zeroed(contents.len());
    buffer.copy_from_slice(contents);
    Box::new(buffer)
}

impl Memory for SharedBuffer<u8> {
    fn address(&mut self) -> *mut u8 {
        self.as_mut_ptr()
    }

    fn contents(&self) -> Vec<u8> {
        self.to_vec()
    }
}

/// It must be finished, or the process must end.
pub(crate) struct Trial {
    case: Case,
    rank: usize,
    layout: Layout,
    memory: Box<dyn Memory>,
    request: Request,
}

impl Trial {
    pub(crate) fn init(team: &Team, case: Case, allocate: Allocate, options: Options) -> Self {
        let (rank, layout) = (team.rank(), case.layout(team.rank()));
        let before = case.before(rank, &layout);
        let mut memory = allocate(&before);
        let options = Options { timeout: Some(TIMEOUT), ..options };
        // SAFETY: the memory is left alone until `finish` has waited, and there is no callback.
        let request = unsafe {
            team.init(
                case.describe(
                    &layout,
                    Buf::new(memory.address(), before.len())
                        .in_memory(plenum::raw::MemoryKind::Unknown),
                ),
                &options,
            )
        };
        let request = request.unwrap_or_else(|error| panic!("{case:?} was refused: {error}"));
        Self { case, rank, layout, memory, request }
    }

    pub(crate) fn post(&self) {
        self.request.post().unwrap();
    }

    /// Waits, and checks that the output is right and that nothing else has changed.
    pub(crate) fn finish(self) {
        let Self { case, rank, layout, memory, request } = self;
        request.wait().unwrap_or_else(|error| panic!("{case:?} failed: {error}"));
        SERVED.lock().unwrap().insert(request.served_by().unwrap().0);
        request.finalize().unwrap();
        let (found, right) = (memory.contents(), case.after(rank, &layout));
        if found != right {
            let at = found.iter().zip(&right).position(|(found, right)| found != right).unwrap();
            let place = layout.locate(at);
            panic!("{case:?}: on rank {rank}, {place} is {:#x}, not {:#x}", found[at], right[at]);
        }
    }
}
