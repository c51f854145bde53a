//! Finds the symbols of the MPI, and of any profiler, among the objects that the process has loaded.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    mem::MaybeUninit,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// The address of a function or a variable.
pub(crate) type Symbol = std::num::NonZeroUsize;

/// A handle of the dynamic loader's.
#[derive(Clone, Copy)]
struct Scope(usize);

impl Scope {
    fn of(handle: *mut c_void) -> Self {
        Self(handle.expose_provenance())
    }

    fn find(self, name: &CStr) -> Option<Symbol> {
        // SAFETY: the handle is open, or is one of the loader's special ones.
        let address =
            unsafe { libc::dlsym(ptr::with_exposed_provenance_mut(self.0), name.as_ptr()) };
        if address.is_null() {
            // SAFETY: it takes nothing. The program must not find this error in place of one of its own.
            unsafe { libc::dlerror() };
        }
        Symbol::new(address.expose_provenance())
    }
}

/// The file of the object that holds `address`.
fn object_of(address: usize) -> Option<CString> {
    let mut place = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` does not follow the address, and names the file unless it gives zero.
    unsafe {
        let is_known = libc::dladdr(ptr::without_provenance(address), place.as_mut_ptr()) != 0;
        is_known.then(|| CStr::from_ptr(place.assume_init().dli_fname).into())
    }
}

/// The first object besides this one that defines `name`. Python loads its MPI with `RTLD_LOCAL`, so the global
/// scope will not do, and the files' names vary.
fn object_with(name: &CStr) -> Option<Scope> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader gives a C string, and `all` is the vector below.
        unsafe { (*all.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let (mut files, own) = (Vec::<CString>::new(), object_of(object_of as *const () as usize));
    // SAFETY: the callback gets the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files.iter().filter(|&file| !file.is_empty() && Some(file) != own.as_ref()).find_map(|file| {
        // SAFETY: nothing new is loaded.
        let handle = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let scope = (!handle.is_null()).then(|| Scope::of(handle))?;
        let is_wanted =
            scope.find(name).is_some_and(|symbol| object_of(symbol.get()).as_ref() == Some(file));
        if !is_wanted {
            // SAFETY: it was opened above.
            unsafe { libc::dlclose(handle) };
        }
        is_wanted.then_some(scope)
    })
}

fn library() -> Option<Scope> {
    static LIBRARY: OnceLock<Option<Scope>> = OnceLock::new();
    *LIBRARY.get_or_init(|| object_with(c"PMPI_Type_get_envelope"))
}

/// Whether the process has an MPI with a profiling interface.
pub(crate) fn has_mpi() -> bool {
    library().is_some()
}

/// The MPI's own definition of a function.
pub(crate) fn function(name: &CStr) -> Option<Symbol> {
    library()?.find(name)
}

/// A symbol as the program sees it. An executable has its own copy of each variable that it names.
pub(crate) fn global(name: &CStr) -> Option<Symbol> {
    Scope::of(libc::RTLD_DEFAULT).find(name).or_else(|| function(name))
}

/// Where the calls of one exported function go when the layer does not serve them.
pub(crate) struct Next {
    /// `PMPI_X`.
    name: &'static CStr,
    found: OnceLock<Found>,
    has_no_profiler: AtomicBool,
}

struct Found {
    own: Option<Symbol>,
    profiler: Option<Symbol>,
}

impl Next {
    /// `name` ends in a zero byte.
    pub(crate) const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no C string") };
        Self { name, found: OnceLock::new(), has_no_profiler: AtomicBool::new(false) }
    }

    /// The MPI's `PMPI_X`.
    #[inline(always)]
    pub(crate) fn in_mpi(&self) -> Option<Symbol> {
        self.found().own
    }

    /// The `MPI_X` of a profiler that was loaded after the layer, or of a serial stand-in for MPI, which has
    /// no `PMPI_X`. A profiler would see no call unless the layer's `MPI_X` gave way to it.
    #[inline(always)]
    pub(crate) fn in_profiler(&self) -> Option<Symbol> {
        self.found().profiler
    }

    /// Whether the symbols have been looked up already, and there is no profiler.
    #[inline(always)]
    pub(crate) fn is_known_to_have_no_profiler(&self) -> bool {
        self.has_no_profiler.load(Relaxed)
    }

    #[inline(always)]
    fn found(&self) -> &Found {
        self.found.get_or_init(|| {
            let (next, plain_name) = (Scope::of(libc::RTLD_NEXT), &self.name[1..]);
            let own = next.find(self.name).or_else(|| function(self.name));
            let in_stand_in = || object_with(plain_name)?.find(plain_name);
            let plain = next.find(plain_name).or_else(|| (!has_mpi()).then(in_stand_in)?);
            let object = |symbol: Option<Symbol>| symbol.map(|symbol| object_of(symbol.get()));
            let profiler = plain.filter(|_| object(plain) != object(own));
            self.has_no_profiler.store(profiler.is_none(), Relaxed);
            Found { own, profiler }
        })
    }
}
