//! The one lock of a context, which costs nothing when the caller uses one thread.

use std::{
    cell::{RefCell, RefMut},
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    sync::{
        Mutex, MutexGuard, Once, PoisonError, TryLockError,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

use plenum_components::error;

use crate::{Error, Result, engine::Engine};

/// How many forks lie between this process and the one that first made a context.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// An engine that any thread may use, one at a time.
pub(crate) struct Locked {
    turnstile: Option<Box<Turnstile>>,
    engine: RefCell<Engine>,
    generation: u32,
}

// SAFETY: the engine's `Rc`s and futures refer only to its own parts and are never taken out from
// under the lock, so they change threads together. The mutex, or the promise made to
// `skip_locking`, keeps threads apart.
unsafe impl Send for Locked {}
// SAFETY: as above.
unsafe impl Sync for Locked {}

pub(crate) struct Guard<'a> {
    engine: RefMut<'a, Engine>,
    _turn: Turn<'a>,
}

/// A mutex that knows who has it, so that no thread waits for itself.
#[derive(Default)]
struct Turnstile {
    mutex: Mutex<()>,
    /// The thread whose turn it is, or zero. Only a thread itself writes or clears its own id.
    holder: AtomicUsize,
}

/// The mutex, if there is one. Its code is kept out of the way of callers that use one thread.
struct Turn<'a>(Option<(&'a Turnstile, ManuallyDrop<MutexGuard<'a, ()>>)>);

fn this_thread() -> usize {
    // SAFETY: it only reads this thread's id.
    unsafe { libc::pthread_self() as usize }
}

impl Turnstile {
    /// A thread that has the turn already is let through, to find the engine borrowed.
    #[cold]
    fn wait(&self) -> Turn<'_> {
        if self.holder.load(Relaxed) == this_thread() {
            return Turn(None);
        }
        self.enter(self.mutex.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[cold]
    fn try_pass(&self) -> Option<Turn<'_>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(self.enter(guard)),
            Err(TryLockError::Poisoned(poisoned)) => Some(self.enter(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn enter<'a>(&'a self, guard: MutexGuard<'a, ()>) -> Turn<'a> {
        self.holder.store(this_thread(), Relaxed);
        Turn(Some((self, ManuallyDrop::new(guard))))
    }

    #[cold]
    #[inline(never)]
    fn leave(&self, _guard: MutexGuard<'_, ()>) {
        self.holder.store(0, Relaxed);
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((turnstile, guard)) = self.0.take() {
            turnstile.leave(ManuallyDrop::into_inner(guard));
        }
    }
}

impl Locked {
    pub(crate) fn new(engine: Engine) -> Self {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler only changes an atomic.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self {
            turnstile: Some(Box::default()),
            engine: RefCell::new(engine),
            generation: GENERATION.load(Relaxed),
        }
    }

    /// # Safety
    /// From now on, no two threads may use it at once.
    pub(crate) unsafe fn skip_locking(&mut self) {
        self.turnstile = None;
    }

    /// Whether this process is a forked copy of the one that the engine belongs to.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Result<Guard<'_>> {
        if self.is_inherited() {
            return Err(misuse("this context belongs to the parent of a forked process"));
        }
        let turn = self.turnstile.as_deref().map_or(Turn(None), Turnstile::wait);
        match self.engine.try_borrow_mut() {
            Ok(engine) => Ok(Guard { engine, _turn: turn }),
            Err(_) => Err(misuse("a reduction callback may not call the library")),
        }
    }

    /// The engine, unless somebody is using it.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_>> {
        let turn = match &self.turnstile {
            _ if self.is_inherited() => return None,
            None => Turn(None),
            Some(turnstile) => turnstile.try_pass()?,
        };
        Some(Guard { engine: self.engine.try_borrow_mut().ok()?, _turn: turn })
    }
}

#[cold]
fn misuse(reason: &str) -> Error {
    error!(Invalid, "{reason}")
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing a link in a forked child would speak to peers in the parent's name.
        if self.is_inherited() {
            std::mem::forget(self.engine.get_mut().mailbox.clone());
        } else {
            self.engine.get_mut().sum_up();
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}
