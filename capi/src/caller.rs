//! Finds out whether the caller of a context is an MPI, and asks Open MPI what it does not tell UCC.
//!
//! The library links no MPI. It looks symbols up in the shared object that holds one of the caller's
//! callbacks, which works even if that was loaded with `RTLD_LOCAL`, as Python does.

use std::{
    ffi::{CStr, c_int, c_void},
    mem::{MaybeUninit, transmute_copy},
    ptr::{self, NonNull},
};

use plenum_config::Caller;

/// `allgather` is the address of the context's out-of-band allgather.
pub(crate) fn identify(prefix: Option<&str>, allgather: Option<*const c_void>) -> Caller {
    let object = allgather.and_then(SharedObject::holding);
    match (Caller::of_prefix(prefix), object) {
        (Caller::OpenMpi, Some(object)) if is_fault_tolerant(&object) => Caller::OpenMpiUlfm,
        // MPICH gives no prefix. A program that merely links it has its allgather elsewhere.
        (_, Some(object)) if prefix.is_none() && object.defines(c"PMPI_Init") => Caller::Mpich,
        (caller, _) => caller,
    }
}

fn is_fault_tolerant(open_mpi: &SharedObject) -> bool {
    // SAFETY: Open MPI declares it as a `bool`, and sets it before it creates a context.
    open_mpi.find(c"ompi_ftmpi_enabled").is_some_and(|on| unsafe { on.cast::<u8>().read() } != 0)
}

/// Whether the communicator behind Open MPI's ep_map of `size` members has one from another job.
///
/// The map gives each member's rank in its own job, so a stranger can look like a member of this one.
/// It is `None` if there is no telling, or if this job has never met another.
pub(crate) fn open_mpi_mixes_jobs(
    callback: *const c_void,
    argument: *mut c_void,
    size: usize,
) -> Option<bool> {
    type Handle = *mut c_void;
    type GroupOf = unsafe extern "C" fn(Handle, *mut Handle) -> c_int;
    type Translate = unsafe extern "C" fn(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int;
    const FORTRAN_HANDLES: c_int = 1 << 16;

    let mpi = SharedObject::holding(callback)?;
    // SAFETY: the symbols have these types in Open MPI, and `argument` is used only if it is a communicator.
    unsafe {
        // Translating ranks takes quadratic time, so ordinary jobs are spared it.
        if mpi.find(c"ompi_comm_num_dyncomm")?.cast::<c_int>().read() == 0 {
            return None;
        }
        let f2c: unsafe extern "C" fn(c_int) -> Handle = mpi.function(c"PMPI_Comm_f2c")?;
        let group_of: GroupOf = mpi.function(c"PMPI_Comm_group")?;
        let translate: Translate = mpi.function(c"PMPI_Group_translate_ranks")?;
        let free: unsafe extern "C" fn(*mut Handle) -> c_int = mpi.function(c"PMPI_Group_free")?;
        let world = mpi.find(c"ompi_mpi_comm_world")?.as_ptr();
        // Versions after 5.0 pass the callback an array, not the communicator.
        (0..FORTRAN_HANDLES).find(|&handle| f2c(handle) == argument)?;

        let (mut members, mut job) = (ptr::null_mut(), ptr::null_mut());
        let (ranks, mut in_job) = (Vec::from_iter(0..size as c_int), vec![0; size]);
        if group_of(argument, &mut members) != 0 || group_of(world, &mut job) != 0 {
            return None;
        }
        translate(members, size as c_int, ranks.as_ptr(), job, in_job.as_mut_ptr());
        free(&mut members);
        free(&mut job);
        // `MPI_UNDEFINED` is negative.
        Some(in_job.iter().any(|&rank| rank < 0))
    }
}

/// A loaded library, or the program itself.
struct SharedObject {
    handle: NonNull<c_void>,
    base: *mut c_void,
}

impl SharedObject {
    fn holding(address: *const c_void) -> Option<Self> {
        let place = locate(address)?;
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        let open =
            |name| NonNull::new(unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
        // The program cannot be opened by its name.
        let handle = open(place.dli_fname).or_else(|| open(ptr::null()))?;
        Some(Self { handle, base: place.dli_fbase })
    }

    /// A symbol of this object, or of one that it depends on.
    fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        NonNull::new(unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) })
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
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
