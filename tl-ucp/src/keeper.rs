//! Keeps a worker going while its owner is busy elsewhere.
//!
//! UCX moves nothing unless it is called, and peers need it: to be connected, to have their flushes
//! answered, and for the rest of a message that a socket would not take. So a thread calls it
//! whenever the owner has not for a few milliseconds.

use std::{
    mem::{ManuallyDrop, MaybeUninit},
    process,
    sync::{
        Arc, Mutex, MutexGuard, Once, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use plenum_components::{Result, error};

use crate::engine::Engine;

/// The thread's sleep when it has just had work. It doubles up to `LONGEST_NAP`.
const SHORTEST_NAP: Duration = Duration::from_micros(125);
const LONGEST_NAP: Duration = Duration::from_millis(8);

/// The links that `before_exit` looks after.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(vec![]);

/// An engine and its thread.
pub(crate) struct Keeper(ManuallyDrop<(Arc<Shared>, JoinHandle<()>)>);

struct Shared {
    engine: Mutex<Engine>,
    /// The owner has called since the thread last looked.
    called: AtomicBool,
    /// Once this is set and the lock has been taken, the thread leaves the engine alone.
    stopped: AtomicBool,
    /// The process that the engine and the thread belong to, which a forked child is not.
    process: u32,
}

impl Keeper {
    pub(crate) fn start(engine: Engine) -> Result<Self> {
        let (called, stopped) = Default::default();
        let shared = Arc::new(Shared {
            engine: Mutex::new(engine),
            called,
            stopped,
            process: process::id(),
        });
        let theirs = shared.clone();
        let builder = thread::Builder::new().name("plenum-ucp".into());
        let thread = without_signals(|| builder.spawn(move || theirs.keep()))
            .map_err(|cause| error!(NoResource, "no thread could be started for UCX: {cause}"))?;

        static HOOK: Once = Once::new();
        // SAFETY: a plug-in is never unloaded, so the function stays.
        HOOK.call_once(|| _ = unsafe { libc::atexit(before_exit) });
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|link| link.strong_count() > 0);
        open.push(Arc::downgrade(&shared));
        Ok(Self(ManuallyDrop::new((shared, thread))))
    }

    #[inline]
    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine> {
        let shared = &self.0.0;
        shared.called.store(true, Relaxed);
        shared.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn keep(&self) {
        let mut nap = LONGEST_NAP;
        while !self.stopped.load(Relaxed) {
            thread::park_timeout(nap);
            nap = LONGEST_NAP.min(2 * nap);
            if self.called.swap(false, Relaxed) {
                nap = LONGEST_NAP;
            } else if let Ok(mut engine) = self.engine.try_lock() {
                while !self.stopped.load(Relaxed) && !self.called.load(Relaxed) && engine.progress()
                {
                    nap = SHORTEST_NAP;
                }
            }
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // A child shares its parent's sockets and has no thread, so it must leave all as it is.
        if self.0.0.process == process::id() {
            // SAFETY: this is its last use.
            let (shared, thread) = unsafe { ManuallyDrop::take(&mut self.0) };
            shared.stopped.store(true, Relaxed);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// For links that are never closed: stops their threads before UCX's destructors run, and flushes.
extern "C" fn before_exit() {
    let Ok(open) = OPEN.try_lock() else { return };
    for shared in open.iter().filter_map(Weak::upgrade).filter(|it| it.process == process::id()) {
        shared.stopped.store(true, Relaxed);
        // The lock may be this very thread's, if it is exiting from a signal handler.
        for _ in 0..100 {
            if let Ok(mut engine) = shared.engine.try_lock() {
                engine.flush();
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Runs `action` with all signals blocked, so that a thread it starts gets none of the caller's.
fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = action();
    // SAFETY: the call above has written the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
