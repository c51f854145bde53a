//! Collectives on untyped memory, with the life cycle of the C API: init, post, test, finalize.
//!
//! The C library and the typed API are both built on this.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use plenum_collectives::matching::Task;
pub use plenum_collectives::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Buf, Collective, Fan,
    Gather, Reduce, ReduceScatter, Scatter,
};
pub use plenum_components::device::Stream;
pub use plenum_kernels::{Combine, Reduction};

use crate::{
    Bootstrap, Context, ErrorKind, Library, Result, Settings, Team, context::Shared, engine::Engine,
};

/// Where a request stands. The numbers are those of `ucc_status_t`, because C reads them directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub i32);

impl Status {
    /// Finished without error.
    pub const OK: Self = Self(0);
    /// Posted and not finished.
    pub const IN_PROGRESS: Self = Self(1);
    /// Not posted yet.
    pub const INITIALIZED: Self = Self(2);
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        Self(match kind {
            ErrorKind::Unsupported => -1,
            ErrorKind::Invalid | ErrorKind::Mismatch => -3,
            ErrorKind::NoResource => -5,
            ErrorKind::NotFound => -7,
            ErrorKind::TimedOut => -8,
            _ => -6,
        })
    }
}

/// What to call when a request finishes. It runs once for each post, with no lock held.
#[derive(Clone, Copy)]
pub struct Callback {
    /// The function.
    pub function: unsafe extern "C" fn(*mut c_void, Status),
    /// Its first argument.
    pub data: *mut c_void,
}

impl Callback {
    #[inline]
    pub(crate) fn run(self, status: Status) {
        // SAFETY: by the contract of `Team::init`.
        unsafe { (self.function)(self.data, status) }
    }
}

/// The members `start`, `start + stride` and so on, `size` in all, who broadcast among themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the type's doc defines them")]
pub struct ActiveSet {
    pub start: usize,
    pub stride: isize,
    pub size: usize,
}

/// How a collective is matched and run.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// It may be posted again after it has finished.
    pub persistent: bool,
    /// The caller will wait for it at once, so that post may spin for a moment.
    pub blocking: bool,
    /// It matches other members' calls by this tag, and not by the order of init.
    pub tag: Option<u16>,
    /// Only these members take part. The root is still a rank of the team.
    pub active_set: Option<ActiveSet>,
    /// It fails if it takes longer than this from a post.
    pub timeout: Option<Duration>,
    /// What to call when it finishes.
    pub callback: Option<Callback>,
}

/// What a request points to: `ucc_coll_req_t`, and the way to the rest. It lasts as long as its context.
#[repr(C)]
pub struct Handle {
    status: AtomicI32,
    task: Task,
    shared: *const Shared,
}

impl Handle {
    pub(crate) fn new(shared: &Shared, task: Task) -> Self {
        Self { status: AtomicI32::new(Status::INITIALIZED.0), task, shared }
    }

    /// Whoever sees `status` also sees what the collective wrote.
    #[inline]
    pub(crate) fn publish(&self, status: Status) {
        self.status.store(status.0, Ordering::Release);
    }
}

/// One collective. It stays valid until it is finalized, even if its team is dropped first.
#[repr(transparent)]
pub struct Request(NonNull<Handle>);

// SAFETY: the status is atomic, and all else is reached under the context's lock.
unsafe impl Send for Request {}
// SAFETY: as above.
unsafe impl Sync for Request {}

impl Context {
    /// As [`Context::new`], with settings of its own, and without locks unless `concurrent`.
    ///
    /// # Safety
    /// Unless `concurrent`, no two threads may use the context, its teams or its requests at once.
    #[doc(hidden)]
    pub unsafe fn with(
        library: &Library,
        settings: Settings,
        bootstrap: Option<&mut dyn Bootstrap>,
        concurrent: bool,
    ) -> Result<Self> {
        let mut shared = Shared::new(library, settings);
        if !concurrent {
            // SAFETY: the caller's promise.
            unsafe { shared.engine.skip_locking() };
        }
        match bootstrap {
            Some(bootstrap) => Self::found(shared, bootstrap),
            None => Self::found(shared, &mut crate::setup::Alone),
        }
    }
}

impl Team {
    /// Checks `collective`, picks its algorithm and gives it its number. Nothing is sent.
    ///
    /// # Safety
    /// The callback, if any, must be safe to call from any thread that uses the context.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn init(&self, collective: Collective, options: &Options) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe { self.init_with(|| Ok(collective), options) }
    }

    /// As [`Team::init`], for a collective that `describe` makes. It is then built where it will stay,
    /// under the context's lock.
    ///
    /// # Safety
    /// As for [`Team::init`].
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn init_with(
        &self,
        describe: impl FnOnce() -> Result<Collective>,
        options: &Options,
    ) -> Result<Request> {
        self.shared.engine.lock()?.init(&self.shared, self.id, describe, options).map(Request)
    }
}

impl Request {
    /// The pointer that C holds.
    #[inline]
    pub fn into_raw(self) -> NonNull<Handle> {
        self.0
    }

    /// # Safety
    /// `handle` came from [`Request::into_raw`], and its context still exists. That holds until the
    /// request is finalized.
    #[inline]
    pub unsafe fn from_raw(handle: NonNull<Handle>) -> Self {
        Self(handle)
    }

    /// The context and the request's number in it.
    #[inline]
    fn parts(&self) -> (&Shared, Task) {
        // SAFETY: a team with requests keeps its context, and the context keeps its handles.
        unsafe { (&*self.0.as_ref().shared, self.0.as_ref().task) }
    }

    /// Starts the collective. An error means that it was not started; how it ends is its status.
    #[inline(always)]
    pub fn post(&self) -> Result<()> {
        self.start(
            #[inline(always)]
            |engine, task| engine.post(task),
        )
    }

    /// Starts the collective behind the work on a GPU's `stream`, and holds back the stream's later
    /// work until it is done. All members must post it so. The first such post of a team waits for
    /// the others.
    pub fn post_on(&self, stream: Stream) -> Result<()> {
        let (shared, task) = self.parts();
        let mut engine = shared.engine.lock()?;
        engine.post_on(task, stream)?;
        while engine.is_unplaced(task) {
            engine.progress();
            shared.unlock(engine);
            std::thread::yield_now();
            engine = shared.engine.lock()?;
        }
        // Any callback is left to the next `progress`, when the caller has heard of the post.
        shared.unlock(engine);
        Ok(())
    }

    /// Puts the request in progress, but starts nothing until [`Request::release`].
    pub fn hold(&self) -> Result<()> {
        let (shared, task) = self.parts();
        shared.engine.lock()?.hold(task)
    }

    /// Starts a held request. If that is refused, the request ends with the error, and its callback runs.
    pub fn release(&self) -> Result<()> {
        let mut outcome = Ok(());
        self.start(|engine, task| {
            outcome = engine.release(task);
            Ok(())
        })?;
        outcome
    }

    #[inline(always)]
    fn start(&self, how: impl FnOnce(&mut Engine, Task) -> Result<()>) -> Result<()> {
        let (shared, task) = self.parts();
        let mut engine = shared.engine.lock()?;
        how(&mut engine, task)?;
        let finished = engine.callbacks.pop_back();
        shared.unlock(engine);

        // This comes last: the callback may finalize the request.
        if let Some((callback, status)) = finished {
            callback.run(status);
        }
        Ok(())
    }

    /// Where it stands. This makes no progress.
    #[inline]
    pub fn status(&self) -> Status {
        // SAFETY: as in `parts`.
        Status(unsafe { self.0.as_ref() }.status.load(Ordering::Acquire))
    }

    /// The names of the transport and algorithm that ran it.
    pub fn served_by(&self) -> Result<(String, &'static str)> {
        let (shared, task) = self.parts();
        let engine = shared.engine.lock()?;
        let (transport, algorithm) = engine.jobs[task as usize].served_by();
        Ok((transport.into(), algorithm))
    }

    /// Advances every collective in flight on the request's context.
    #[inline]
    pub fn progress(&self) {
        self.parts().0.progress();
    }

    /// Makes progress until the collective has finished, and says how. Its buffers are then free.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        let (shared, task) = self.parts();
        while self.status() == Status::IN_PROGRESS && !shared.engine.is_inherited() {
            shared.progress();
        }
        if self.status() == Status::OK { Ok(()) } else { Err(shared.engine.lock()?.failure(task)) }
    }

    /// As [`Team::abort`], for the request's team.
    pub(crate) fn abort(&self, reason: &str) {
        let (shared, task) = self.parts();
        if let Ok(mut engine) = shared.engine.lock() {
            let team = engine.jobs[task as usize].team;
            engine.give_up(team, reason);
        }
    }

    /// Frees the request. One in flight stays as it is, and gives an error.
    #[inline(always)]
    pub fn finalize(self) -> Result<()> {
        let (shared, task) = self.parts();
        let last_reference = shared.engine.lock()?.finalize(task)?;
        drop(last_reference);
        Ok(())
    }
}
