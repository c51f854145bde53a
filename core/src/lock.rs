//! The one lock of a context, which costs nothing when the caller uses one thread.

use std::{
    cell::{RefCell, RefMut, UnsafeCell},
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
    sync::{
        Once,
        atomic::{AtomicU32, Ordering::Relaxed},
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

/// A mutex that lets its holder through again, to find the engine borrowed instead of waiting for
/// itself. It is the C library's, whose guard can be a single word.
struct Turnstile(UnsafeCell<libc::pthread_mutex_t>);

/// The mutex, if there is one. Its code is kept out of the way of callers that use one thread.
struct Turn<'a>(Option<&'a Turnstile>);

impl Turnstile {
    fn new() -> Box<Self> {
        let turnstile = Box::new(Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER)));
        let mut kind = MaybeUninit::uninit();
        // SAFETY: the first call writes `kind`, and the mutex stays in its box. On Linux, none of
        // these can fail, and neither object holds anything to free.
        unsafe {
            libc::pthread_mutexattr_init(kind.as_mut_ptr());
            libc::pthread_mutexattr_settype(kind.as_mut_ptr(), libc::PTHREAD_MUTEX_RECURSIVE);
            libc::pthread_mutex_init(turnstile.0.get(), kind.as_ptr());
        }
        turnstile
    }

    #[cold]
    fn wait(&self) -> Turn<'_> {
        // SAFETY: `new` has set it up.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        Turn(Some(self))
    }

    #[cold]
    fn try_pass(&self) -> Option<Turn<'_>> {
        // SAFETY: as above.
        (unsafe { libc::pthread_mutex_trylock(self.0.get()) } == 0).then(|| Turn(Some(self)))
    }

    #[cold]
    fn leave(&self) {
        // SAFETY: only a turn calls this, and it cannot leave the thread that locked.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(turnstile) = self.0 {
            turnstile.leave();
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
            turnstile: Some(Turnstile::new()),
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
            std::mem::forget(self.engine.get_mut().matcher.clone());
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
