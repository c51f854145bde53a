//! A process's connection to the others of its job.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    task::{Poll, Waker},
};

use plenum_components::error;

use crate::{
    Bootstrap, Library, Result, Settings,
    engine::{Engine, Pace},
    lock::{Guard, Locked},
    setup::{Alone, Meeting, random},
};

/// With nothing in flight, one `progress` in so many looks at the links: a peer may have a question.
const IDLE_PERIOD: u32 = 64;

/// This process's part in a job. Clones share it; it ends with the last clone and the last team.
#[derive(Clone)]
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    rank: usize,
    size: usize,
}

pub(crate) struct Shared {
    pub(crate) engine: Locked,
    pub(crate) library: Library,
    pub(crate) settings: Settings,
    /// Whether the engine has work. It can be read without the lock.
    busy: AtomicBool,
    idle_calls: AtomicU32,
}

impl Context {
    /// Meets the other members of `bootstrap`, who all make this call, and agrees on transports.
    pub fn new(library: &Library, bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        Self::found(Shared::new(library, library.settings().clone()), bootstrap)
    }

    /// A context with no other member. Its teams bring their own [`Bootstrap`].
    pub fn alone(library: &Library) -> Result<Self> {
        Self::new(library, &mut Alone)
    }

    pub(crate) fn found(shared: Shared, bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        let agreement = {
            let mut meeting = pin!(Meeting::hold(&shared, bootstrap, rank));
            loop {
                match meeting.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())) {
                    Poll::Ready(agreement) => break agreement?,
                    Poll::Pending => std::thread::yield_now(),
                }
            }
        };
        shared.engine.lock()?.found(agreement, rank);
        Ok(Self { shared: Arc::new(shared), rank, size })
    }

    /// This process's rank in the bootstrap.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members in the bootstrap.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The settings that this process asked for. Where they steer selection, rank 0's are used.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Advances every collective in flight. It never waits for a peer or for another thread.
    #[inline]
    pub fn progress(&self) {
        self.shared.progress();
    }

    /// Closes the transports now, whoever still holds the context. Its teams then refuse all calls.
    pub fn close(&self) -> Result<()> {
        let mut engine = self.shared.engine.lock()?;
        match engine.in_flight() {
            0 => engine.close(),
            calls => {
                return Err(error!(Invalid, "the context still has {calls} collectives in flight"));
            }
        }
        Ok(())
    }
}

impl Shared {
    pub(crate) fn new(library: &Library, settings: Settings) -> Self {
        library.look_for_gpu(&settings);
        Self {
            engine: Locked::new(Engine::new(random(), &settings)),
            library: library.clone(),
            settings,
            busy: AtomicBool::new(false),
            idle_calls: AtomicU32::new(0),
        }
    }

    /// Unlocks, and notes whether `progress` has work.
    #[inline(always)]
    pub(crate) fn unlock(&self, engine: Guard<'_>) {
        self.busy.store(engine.is_busy(), Relaxed);
    }

    #[inline]
    pub(crate) fn progress(&self) {
        if !self.busy.load(Relaxed) {
            // Threads may lose each other's counts; an atomic addition would cost more than all else.
            let calls = self.idle_calls.load(Relaxed).wrapping_add(1);
            self.idle_calls.store(calls, Relaxed);
            if !calls.is_multiple_of(IDLE_PERIOD) {
                return;
            }
        }
        self.drive();
    }

    fn drive(&self) {
        let Some(mut engine) = self.engine.try_lock() else {
            // The holder may need this very core.
            return std::thread::yield_now();
        };
        let should_yield = engine.progress() == Pace::Yield;
        // A callback may call the library, so each runs with the lock released.
        while let Some((callback, status)) = engine.callbacks.pop_front() {
            self.unlock(engine);
            callback.run(status);
            // Other callbacks may be due whose owners will not call `progress` again.
            let Ok(again) = self.engine.lock() else { return };
            engine = again;
        }
        self.unlock(engine);
        if should_yield {
            std::thread::yield_now();
        }
    }
}
