//! Values that are attached to MPI's handles as attributes, and so end when their handles do.
//!
//! The MPI reuses a freed handle at once, so only its delete callback can tell when a value is stale. Asking
//! it for an attribute takes as long as a short collective, so a small table sits in front.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicPtr, AtomicUsize, Ordering::*},
    },
};

use crate::{
    abi::Handle,
    mpi::{Mpi, call},
};

const SLOT_BITS: u32 = 10;
/// No handle has these values.
const EMPTY: usize = usize::MAX;
const CLAIMED: usize = usize::MAX - 1;

/// A value for a communicator or a datatype.
pub(crate) trait Attribute: Sized + Send + Sync + 'static {
    const IS_FOR_DATATYPES: bool;

    /// The value for a handle that the MPI is making from `original`, which has this one.
    fn copied(&self, _original: Handle) -> Option<Self> {
        None
    }
}

/// The values of one attribute. A reference to one lasts until its handle is freed, which a program may not
/// do during a call that is still reading its arguments.
pub(crate) struct Attached<T: 'static> {
    mpi: &'static Mpi,
    key: c_int,
    slots: &'static Slots<T>,
    /// Held while a value is attached. Threads may share a datatype, and a second value would delete the first.
    attaching: Mutex<()>,
}

#[repr(transparent)]
struct Slots<T>([Slot<T>; 1 << SLOT_BITS]);

/// A handle keeps its slot until it is freed, so whoever finds it there may read the value without a lock.
struct Slot<T> {
    handle: AtomicUsize,
    value: AtomicPtr<T>,
}

impl<T> Slots<T> {
    #[inline(always)]
    fn of(&self, handle: Handle) -> &Slot<T> {
        &self.0[((handle.0 as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - SLOT_BITS)) as usize]
    }

    fn forget(&self, handle: Handle) {
        _ = self.of(handle).handle.compare_exchange(handle.0, EMPTY, AcqRel, Relaxed);
    }
}

impl<T: Attribute> Attached<T> {
    pub(crate) fn new(mpi: &'static Mpi) -> Self {
        let empty = |_| Slot { handle: EMPTY.into(), value: AtomicPtr::default() };
        let slots: Box<[Slot<T>; 1 << SLOT_BITS]> = Vec::from_iter((0..1 << SLOT_BITS).map(empty))
            .try_into()
            .ok()
            .expect("it has that many");
        // SAFETY: `Slots` is only that array, and is never freed, since callbacks may come at any time.
        let slots = unsafe { &*Box::into_raw(slots).cast::<Slots<T>>() };
        let (mut key, state) = (0, ptr::from_ref(slots).expose_provenance());
        // SAFETY: the callbacks get the slots as their extra state.
        unsafe {
            match T::IS_FOR_DATATYPES {
                true => call!(mpi.Type_create_keyval(copy::<T>, delete::<T>, &mut key, state)),
                false => call!(mpi.Comm_create_keyval(copy::<T>, delete::<T>, &mut key, state)),
            }
        }
        Self { mpi, key, slots, attaching: Mutex::new(()) }
    }

    /// The value of `handle`, if the table has it.
    #[inline(always)]
    pub(crate) fn cached(&self, handle: Handle) -> Option<&T> {
        let slot = self.slots.of(handle);
        // SAFETY: the value was stored before the handle, and lives until the slot is emptied.
        let value = || unsafe { ptr::NonNull::new_unchecked(slot.value.load(Relaxed)).as_ref() };
        (slot.handle.load(Acquire) == handle.0).then(value)
    }

    /// The value of `handle`, if it has one. It is an error if the MPI does not know the handle.
    pub(crate) fn get(&self, handle: Handle) -> Result<Option<&T>, c_int> {
        let (mut value, mut is_set, functions) = (ptr::null_mut(), 0, &self.mpi.functions);
        let get =
            if T::IS_FOR_DATATYPES { functions.Type_get_attr } else { functions.Comm_get_attr };
        // SAFETY: it writes the value and the flag.
        match unsafe { get(handle, self.key, &mut value, &mut is_set) } {
            0 if is_set == 0 => return Ok(None),
            0 => {}
            code => return Err(code),
        }
        let slot = self.slots.of(handle);
        if slot.handle.compare_exchange(EMPTY, CLAIMED, Acquire, Relaxed).is_ok() {
            slot.value.store(value.cast(), Relaxed);
            slot.handle.store(handle.0, Release);
        }
        // SAFETY: every value of this attribute is a boxed `T`.
        Ok(Some(unsafe { &*value.cast() }))
    }

    /// Gives `handle` that `value`, unless another thread has just given it one.
    pub(crate) fn attach(&self, handle: Handle, value: T) -> &T {
        let (_attaching, mpi) = (self.attaching.lock(), self.mpi);
        if let Ok(Some(earlier)) = self.get(handle) {
            return earlier;
        }
        let value = Box::into_raw(Box::new(value));
        // SAFETY: the delete callback frees it.
        unsafe {
            match T::IS_FOR_DATATYPES {
                true => call!(mpi.Type_set_attr(handle, self.key, value.cast())),
                false => call!(mpi.Comm_set_attr(handle, self.key, value.cast())),
            }
            &*value
        }
    }

    /// Takes `handle` out of the table. It keeps its value.
    pub(crate) fn forget(&self, handle: Handle) {
        self.slots.forget(handle);
    }
}

fn cut(handle: Handle) -> Handle {
    Mpi::get().map_or(handle, |mpi| mpi.abi.cut(handle))
}

unsafe extern "C" fn copy<T: Attribute>(
    original: Handle,
    _: c_int,
    _: usize,
    value: *mut c_void,
    copy: *mut *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: the MPI gives a value of this attribute, and the places for the answer.
    unsafe {
        let new = (*value.cast::<T>()).copied(cut(original));
        *is_copied = new.is_some().into();
        *copy = new.map_or(ptr::null_mut(), |new| Box::into_raw(Box::new(new)).cast());
    }
    0
}

unsafe extern "C" fn delete<T>(
    handle: Handle,
    _: c_int,
    value: *mut c_void,
    slots: usize,
) -> c_int {
    // SAFETY: the MPI gives the extra state of this attribute, and a value that nobody uses any more.
    unsafe {
        (*ptr::with_exposed_provenance::<Slots<T>>(slots)).forget(cut(handle));
        drop(Box::from_raw(value.cast::<T>()));
    }
    0
}
