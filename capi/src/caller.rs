//! Finds out whether the caller of a context is an MPI.
//!
//! The library links no MPI. It looks symbols up in the shared object that holds one of the caller's
//! callbacks, which works even if that was loaded with `RTLD_LOCAL`, as Python does.

use std::{
    ffi::{CStr, c_void},
    mem::{MaybeUninit, transmute_copy},
    ptr::{self, NonNull},
};

use plenum_config::Caller;

/// `object` holds the context's out-of-band allgather.
pub(crate) fn identify(prefix: Option<&str>, object: Option<&SharedObject>) -> Caller {
    match (Caller::of_prefix(prefix), object) {
        (Caller::OpenMpi, Some(object)) if is_fault_tolerant(object) => Caller::OpenMpiUlfm,
        // MPICH gives no prefix. A program that merely links it has its allgather elsewhere.
        (_, Some(object)) if prefix.is_none() && object.defines(c"PMPI_Init") => Caller::Mpich,
        (caller, _) => caller,
    }
}

fn is_fault_tolerant(open_mpi: &SharedObject) -> bool {
    // SAFETY: Open MPI declares it as a `bool`, and sets it before it creates a context.
    open_mpi.find(c"ompi_ftmpi_enabled").is_some_and(|on| unsafe { on.cast::<u8>().read() } != 0)
}

/// A loaded library, or the program itself.
pub(crate) struct SharedObject {
    handle: NonNull<c_void>,
    base: *mut c_void,
}

impl SharedObject {
    pub(crate) fn holding(address: *const c_void) -> Option<Self> {
        let place = locate(address)?;
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        let open =
            |name| NonNull::new(unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
        // The program cannot be opened by its name.
        let handle = open(place.dli_fname).or_else(|| open(ptr::null()))?;
        Some(Self { handle, base: place.dli_fbase })
    }

    /// A symbol of this object, or of one that it depends on.
    pub(crate) fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) })
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub(crate) unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        self.find(name).map(|address| unsafe { transmute_copy(&address) })
    }

    /// Whether the symbol is in this very object.
    fn defines(&self, name: &CStr) -> bool {
        let place = self.find(name).and_then(|symbol| locate(symbol.as_ptr()));
        place.is_some_and(|place| place.dli_fbase == self.base)
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        // SAFETY: the handle is open. The error of a failed look-up is cleared, so the caller never sees it.
        unsafe {
            libc::dlclose(self.handle.as_ptr());
            libc::dlerror();
        }
    }
}

fn locate(address: *const c_void) -> Option<libc::Dl_info> {
    let mut place = MaybeUninit::uninit();
    // SAFETY: `dladdr` does not follow the address, and fills `place` in unless it returns zero.
    unsafe { (libc::dladdr(address, place.as_mut_ptr()) != 0).then(|| place.assume_init()) }
}
