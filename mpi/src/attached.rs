//! Values that are attached to MPI's handles as attributes, and so end when their handles do.
//!
//! The MPI reuses a freed handle at once, so only its delete callback can tell when a value is stale. Asking
//! it for an attribute takes as long as a short collective, so a small table sits in front.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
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
    /// Whether the value is only here, and is no attribute.
    is_owner: AtomicBool,
}

impl<T> Slot<T> {
    /// Gives the slot to `handle`, if it is free.
    fn claim(&self, handle: Handle, value: *mut T, is_owner: bool) -> bool {
        let is_free = self.handle.compare_exchange(EMPTY, CLAIMED, Acquire, Relaxed).is_ok();
        if is_free {
            self.value.store(value, Relaxed);
            self.is_owner.store(is_owner, Relaxed);
            self.handle.store(handle.0, Release);
        }
        is_free
    }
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
        let empty =
            |_| Slot { handle: EMPTY.into(), value: AtomicPtr::default(), is_owner: false.into() };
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
                true => call!(mpi.Type_create_keyval(no_copy, delete::<T>, &mut key, state)),
                false => call!(mpi.Comm_create_keyval(no_copy, delete::<T>, &mut key, state)),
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
        if let Some(value) = self.cached(handle) {
            return Ok(Some(value));
        }
        let (mut value, mut is_set, functions) = (ptr::null_mut(), 0, &self.mpi.functions);
        let get =
            if T::IS_FOR_DATATYPES { functions.Type_get_attr } else { functions.Comm_get_attr };
        // SAFETY: it writes the value and the flag.
        match unsafe { get(handle, self.key, &mut value, &mut is_set) } {
            0 if is_set == 0 => return Ok(None),
            0 => {}
            code => return Err(code),
        }
        self.slots.of(handle).claim(handle, value.cast(), false);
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

    /// As [`Self::attach`], for a new handle that is sure to be [forgotten](Self::forget) before it is freed.
    /// If the table has room, that spares the MPI the work of an attribute.
    pub(crate) fn keep(&self, handle: Handle, value: T) {
        let value = Box::into_raw(Box::new(value));
        if !self.slots.of(handle).claim(handle, value, true) {
            // SAFETY: nobody else has it.
            self.attach(handle, *unsafe { Box::from_raw(value) });
        }
    }

    /// Takes `handle`, which is being freed, out of the table. An attribute lasts until the MPI deletes it.
    pub(crate) fn forget(&self, handle: Handle) {
        let slot = self.slots.of(handle);
        let is_owner = slot.handle.load(Acquire) == handle.0 && slot.is_owner.load(Relaxed);
        let value = slot.value.load(Relaxed);
        self.slots.forget(handle);
        if is_owner {
            // SAFETY: `keep` boxed it, and no call uses a handle that is being freed.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}

/// Open MPI copies attributes in `MPI_Comm_create_group` too, to other members and on only some ranks.
unsafe extern "C" fn no_copy(
    _: Handle,
    _: c_int,
    _: usize,
    _: *mut c_void,
    _: *mut *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: the MPI gives the place for the answer.
    unsafe { is_copied.write(0) };
    0
}

unsafe extern "C" fn delete<T>(
    handle: Handle,
    _: c_int,
    value: *mut c_void,
    slots: usize,
) -> c_int {
    let handle = Mpi::get().map_or(handle, |mpi| mpi.abi.cut(handle));
    // SAFETY: the MPI gives the extra state of this attribute, and a value that nobody uses any more.
    unsafe {
        (*ptr::with_exposed_provenance::<Slots<T>>(slots)).forget(handle);
        drop(Box::from_raw(value.cast::<T>()));
    }
    0
}
