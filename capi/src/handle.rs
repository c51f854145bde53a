//! Opaque C handles that detect when they are NULL, destroyed or of the wrong class.
//!
//! A handle points to a slot that is never freed, so a stale one can always be checked. A slot is
//! reused only after [`QUARANTINE`] more have been vacated.

use std::{
    collections::VecDeque,
    marker::PhantomData,
    ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, AtomicU8, Ordering},
    },
};

use plenum::{Error, Result};
use plenum_components::error;

const QUARANTINE: usize = 1024;
const VACANT: u8 = 0;

static VACATED: Mutex<VecDeque<&'static Slot>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy, Debug)]
pub(crate) enum Class {
    LibraryConfig = 1,
    Library,
    ContextConfig,
    Context,
    Team,
    Datatype,
    Engine,
}

/// A type that C holds handles to. Each has a class of its own, which makes `Handle::get` type-safe.
pub(crate) trait Object {
    const CLASS: Class;
}

#[derive(Default)]
struct Slot {
    class: AtomicU8,
    object: AtomicPtr<()>,
}

/// An opaque pointer of the C API. The API forbids destroying an object while another call uses it.
#[repr(transparent)]
pub(crate) struct Handle<T>(Option<&'static Slot>, PhantomData<T>);

impl<T: Object> Handle<T> {
    pub(crate) fn new(object: T) -> Self {
        let mut vacated = lock(&VACATED);
        let reused = if vacated.len() > QUARANTINE { vacated.pop_front() } else { None };
        let slot = reused.unwrap_or_else(|| Box::leak(Box::default()));
        slot.object.store(Box::into_raw(Box::new(object)).cast(), Ordering::Relaxed);
        slot.class.store(T::CLASS as u8, Ordering::Release);
        Self(Some(slot), PhantomData)
    }

    #[inline]
    fn slot(&self) -> Option<&'static Slot> {
        self.0.filter(|slot| slot.class.load(Ordering::Acquire) == T::CLASS as u8)
    }

    #[inline]
    pub(crate) fn get(&self) -> Result<&T> {
        self.if_valid().ok_or_else(|| misuse(T::CLASS, self.0))
    }

    #[inline]
    pub(crate) fn if_valid(&self) -> Option<&T> {
        let object = self.slot()?.object.load(Ordering::Relaxed);
        // SAFETY: a slot of this class holds a `T`, which lives until `destroy`.
        Some(unsafe { ptr::NonNull::new_unchecked(object).cast().as_ref() })
    }

    pub(crate) fn destroy(self) -> Result<()> {
        let slot = self.slot().ok_or_else(|| misuse(T::CLASS, self.0))?;
        slot.class.store(VACANT, Ordering::Relaxed);
        let object = slot.object.swap(ptr::null_mut(), Ordering::Relaxed);
        lock(&VACATED).push_back(slot);
        // SAFETY: `new` boxed it, and no handle leads to it any more.
        drop(unsafe { Box::<T>::from_raw(object.cast()) });
        Ok(())
    }

    /// The handle as a number, whose low three bits are zero.
    pub(crate) fn address(&self) -> usize {
        self.0.map_or(0, |slot| ptr::from_ref(slot).expose_provenance())
    }

    /// # Safety
    /// `address` is zero or came from [`Handle::address`].
    pub(crate) unsafe fn at(address: usize) -> Self {
        // SAFETY: the caller's promise, and slots are never freed.
        Self(unsafe { ptr::with_exposed_provenance::<Slot>(address).as_ref() }, PhantomData)
    }
}

#[cold]
fn misuse(class: Class, slot: Option<&Slot>) -> Error {
    let fault = match slot.map(|slot| slot.class.load(Ordering::Relaxed)) {
        None => "is NULL",
        Some(VACANT) => "has been destroyed",
        Some(_) => "is that of something else",
    };
    error!(Invalid, "the {class:?} handle {fault}")
}

/// Locks `mutex`, even after a panic: that has been reported, and teardown must still work.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
