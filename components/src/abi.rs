//! What the C tables of link plug-ins and GPU plug-ins share: versions, errors, panics and logging.
//!
//! Half of this runs in the plug-in, which *exports* a table, and half in the library, which *imports*
//! it. The library trusts a table once it has checked the version. It passes only handles that the
//! table's `open` gave, one call at a time, and pointers that are valid during the call.
//!
//! A plug-in may be older than the library, so a table only grows at its end, and each addition raises
//! its version. [`Version::read`] gives zeros for the entries that an older table lacks. An appended
//! entry is therefore an `Option` of a function, and the importer supplies the default for `None`.

use std::{
    any::Any,
    cell::RefCell,
    collections::BTreeMap,
    ffi::{CStr, c_char},
    marker::PhantomData,
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, OnceLock},
};

use crate::{
    DefaultFloats, Error, Result, error,
    plugin::table::{Bytes, Handle, Log},
};

/// The first version of each table that was released.
pub(crate) const OLDEST: u32 = 3;

/// The bytes of one entry of a table.
pub(crate) const ENTRY_SIZE: usize = size_of::<usize>();

/// A `#[repr(C)]` table that may gain entries at its end.
///
/// # Safety
/// Zero is a valid value for everything past the size of the oldest version.
pub(crate) unsafe trait Versioned: Sized {
    /// Its size in bytes in each version, from [`OLDEST`] to the present one.
    const SIZES: &[usize];
}

/// The version of a plug-in's tables, known to this library.
#[derive(Clone, Copy)]
pub(crate) struct Version(u32);

impl Version {
    /// Reads the version with which `table` begins, and no more.
    ///
    /// # Safety
    /// `table` is null or points to a `u32`.
    pub(crate) unsafe fn of<T: Versioned>(table: *const T) -> Result<Self> {
        let newest = OLDEST + T::SIZES.len() as u32 - 1;
        // SAFETY: the caller's promise.
        match unsafe { table.cast::<u32>().as_ref() } {
            None => Err(error!(Invalid, "it gave no table")),
            Some(&version) if (OLDEST..=newest).contains(&version) => Ok(Self(version)),
            Some(version) => Err(error!(
                Unsupported,
                "its table has version {version}, and this library takes {OLDEST} to {newest}"
            )),
        }
    }

    /// A copy of `table` at the present size, with zeros for what this version lacks.
    ///
    /// # Safety
    /// `table` is a correct table of this version, which never changes or goes away.
    pub(crate) unsafe fn read<T: Versioned>(self, table: *const T) -> &'static T {
        const { assert!(T::SIZES[T::SIZES.len() - 1] == size_of::<T>(), "add a version") };
        const { assert!(align_of::<T>() <= ENTRY_SIZE) };
        // By the address of the original, so that loading a plug-in again takes no more memory.
        static COPIES: Mutex<BTreeMap<usize, Vec<usize>>> = Mutex::new(BTreeMap::new());
        let size = T::SIZES[(self.0 - OLDEST) as usize];
        let mut copies = COPIES.lock().unwrap();
        let copy = copies.entry(table.addr()).or_insert_with(|| {
            let mut copy = vec![0; size_of::<T>().div_ceil(ENTRY_SIZE)];
            // SAFETY: the table has the size of its version, which is at most that of the copy.
            unsafe { table.cast::<u8>().copy_to(copy.as_mut_ptr().cast(), size) };
            copy
        });
        // SAFETY: `Versioned` allows the zeros, and a copy is never changed or removed.
        unsafe { &*copy.as_ptr().cast() }
    }
}

impl Bytes {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }

    /// # Safety
    /// The bytes must stay valid for `'a`.
    pub(crate) unsafe fn get<'a>(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the caller's promise. Only empty bytes may start at null.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// A slice with a C layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct List<'a, T> {
    start: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), borrow: PhantomData }
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it was made from a slice that it still borrows.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

// The plug-in's side.

thread_local! {
    /// The last error, address or description, kept until the library has copied it.
    static ANSWER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Keeps `bytes` until this thread's next answer.
pub(crate) fn answer(bytes: impl Into<Vec<u8>>) -> Bytes {
    // Calls made while the thread or process exits have nowhere to keep an answer.
    let _ = ANSWER.try_with(|answer| answer.replace(bytes.into()));
    last_error()
}

pub(crate) extern "C" fn last_error() -> Bytes {
    ANSWER.try_with(|answer| Bytes::new(&answer.borrow())).unwrap_or(Bytes::new(&[]))
}

/// Runs `action`, and turns a panic into an error with its message.
#[inline]
pub(crate) fn catch<T>(action: impl FnOnce() -> T) -> Result<T> {
    #[cold]
    fn explain(panic: Box<dyn Any + Send>) -> Error {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref().copied()).unwrap_or("no message");
        error!(Transport, "the plug-in panicked: {message}")
    }
    catch_unwind(AssertUnwindSafe(action)).map_err(explain)
}

/// The value of `result`, or else `failed`, with the reason left for [`last_error`].
#[inline]
pub(crate) fn or_failed<T>(failed: T, result: Result<T>) -> T {
    result.inspect_err(|error| _ = answer(error.to_string())).unwrap_or(failed)
}

/// Runs `action`. After an error or a panic it gives `failed`, as [`or_failed`] does.
#[inline]
pub(crate) fn guarded<T>(failed: T, action: impl FnOnce() -> Result<T>) -> T {
    or_failed(failed, catch(action).flatten())
}

/// The handle of what `make` gives, or null if it fails.
pub(crate) fn open<T>(make: impl FnOnce() -> Result<T>) -> Handle {
    let _floats = DefaultFloats::enter();
    guarded(std::ptr::null_mut(), || Ok(Box::into_raw(Box::new(make()?)).cast()))
}

pub(crate) unsafe extern "C" fn close<T>(handle: Handle) {
    let _floats = DefaultFloats::enter();
    // SAFETY: it came from `open`, and this is its last use.
    let _ = catch(|| drop(unsafe { Box::from_raw(handle.cast::<T>()) }));
}

/// Sends the plug-in's log lines to the library.
pub(crate) extern "C" fn start_logging(log: Log, max_level: u32) {
    struct Forward(Log);
    impl log::Log for Forward {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let text = record.args().to_string();
            // SAFETY: the text outlives the call.
            unsafe { self.0(record.level() as u32, Bytes::new(text.as_bytes())) }
        }
        fn flush(&self) {}
    }
    static FORWARD: OnceLock<Forward> = OnceLock::new();
    if log::set_logger(FORWARD.get_or_init(|| Forward(log))).is_ok() {
        let level = log::LevelFilter::iter().nth(max_level as usize);
        log::set_max_level(level.unwrap_or(log::LevelFilter::Trace));
    }
}

// The library's side.

/// Writes a plug-in's line to the library's log.
pub(crate) unsafe extern "C" fn write_log(level: u32, text: Bytes) {
    let level = log::Level::iter().find(|&known| known as u32 == level);
    // SAFETY: the plug-in keeps the text during the call.
    let text = String::from_utf8_lossy(unsafe { text.get() });
    log::log!(level.unwrap_or(log::Level::Trace), "{text}");
}

/// # Safety
/// `start` is a C string of a table.
pub(crate) unsafe fn text(start: *const c_char) -> Result<&'static str> {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| error!(Invalid, "its names are not text"))
}

/// The `last_error` entry of an imported table.
#[derive(Clone, Copy)]
pub(crate) struct LastError(pub(crate) unsafe extern "C" fn() -> Bytes);

impl LastError {
    /// What the plug-in last said to this thread.
    pub(crate) fn text(self) -> String {
        // SAFETY: the table is trusted, and its answer is copied at once.
        String::from_utf8_lossy(unsafe { self.0().get() }).into()
    }

    /// Whether the plug-in last said `text` to this thread. It allocates nothing.
    pub(crate) fn is(self, text: &str) -> bool {
        // SAFETY: the table is trusted, and its answer is not kept.
        unsafe { self.0().get() == text.as_bytes() }
    }

    /// Why this thread's last call failed.
    #[cold]
    pub(crate) fn error(self) -> Error {
        error!(Transport, "{}", self.text())
    }
}

/// A handle that an imported table's `open` gave. It is closed when it is dropped.
pub(crate) struct Opened {
    pub(crate) handle: Handle,
    pub(crate) last_error: LastError,
    close: Close,
}

type Close = unsafe extern "C" fn(Handle);

// SAFETY: the traits of both kinds of plug-in demand `Send`.
unsafe impl Send for Opened {}

impl Opened {
    /// Takes the answer of `open`, which is null if that has failed.
    pub(crate) fn new(handle: Handle, last_error: LastError, close: Close) -> Result<Self> {
        (!handle.is_null())
            .then(|| Self { handle, last_error, close })
            .ok_or_else(|| last_error.error())
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: the table is trusted, and this is the handle's last use.
        unsafe { (self.close)(self.handle) }
    }
}

/// Declares a trait, a table of C functions that call it, and the trait's implementation for a type
/// that calls such a table. That type has the table in `calls`, and a method `target`.
///
/// Each C function takes a handle first and a place for its answer last, and says whether it succeeded.
/// A method that an older table lacks fails as unsupported.
macro_rules! interface {
    (
        $(#[$about:meta])* trait $trait:ident, as $vis:vis $calls:ident, called through $foreign:ident;
        entries in each version: $($entries:literal),+;
        $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*
    ) => {
        $(#[$about])*
        pub trait $trait: Send {
            $($(#[$doc])* fn $name(&mut self $(, $argument: $type)*) -> Result<$answer>;)*
        }

        #[doc = concat!("The C functions for [`", stringify!($trait), "`].")]
        #[repr(C)]
        $vis struct $calls {
            $($name: Option<unsafe extern "C" fn(Handle, $($type,)* *mut $answer) -> bool>,)*
        }

        // SAFETY: every entry is an `Option` of a function.
        unsafe impl $crate::abi::Versioned for $calls {
            const SIZES: &[usize] = &[$($entries * $crate::abi::ENTRY_SIZE),+];
        }

        impl $calls {
            /// The functions that call `T`.
            $vis const fn of<T: $trait>() -> Self {
                $(unsafe extern "C" fn $name<T: $trait>(this: Handle, $($argument: $type,)* out: *mut $answer) -> bool {
                    // SAFETY: the library passes a handle of `T`, and a place for the answer.
                    let call = || unsafe { (*this.cast::<T>()).$name($($argument),*).map(|value| out.write(value)) };
                    $crate::abi::guarded(false, || call().map(|()| true))
                })*
                Self { $($name: Some($name::<T>)),* }
            }
        }

        impl $trait for $foreign {
            $(fn $name(&mut self $(, $argument: $type)*) -> Result<$answer> {
                let missing = || $crate::error!(Unsupported, "the plug-in has no {}", stringify!($name));
                let (call, (handle, last_error)) = (self.calls.$name.ok_or_else(missing)?, self.target());
                let mut out = std::mem::MaybeUninit::uninit();
                // SAFETY: the table is trusted, and success means that the answer is written.
                unsafe { call(handle, $($argument,)* out.as_mut_ptr()).then(|| out.assume_init()) }
                    .ok_or_else(|| last_error.error())
            })*
        }
    };
}
pub(crate) use interface;

#[cfg(test)]
mod tests {
    use super::*;

    /// A table that has gained an entry in its second version.
    #[repr(C)]
    struct Grown {
        version: u32,
        first: extern "C" fn() -> u32,
        appended: Option<extern "C" fn() -> u32>,
    }

    // SAFETY: the appended entry is an `Option` of a function.
    unsafe impl Versioned for Grown {
        const SIZES: &[usize] = &[2 * ENTRY_SIZE, 3 * ENTRY_SIZE];
    }

    extern "C" fn seven() -> u32 {
        7
    }

    /// Imports a table of `version` that has only `size` bytes before an unreadable page.
    fn import(version: u32, size: usize) -> Result<&'static Grown> {
        use libc::*;
        let table = Grown { version, first: seven, appended: Some(seven) };
        // SAFETY: the table is written within the first of two new pages, which are never unmapped.
        unsafe {
            let (page, flags) = (sysconf(_SC_PAGESIZE) as usize, MAP_PRIVATE | MAP_ANONYMOUS);
            let pages = mmap(std::ptr::null_mut(), 2 * page, PROT_NONE, flags, -1, 0);
            assert_eq!(mprotect(pages, page, PROT_READ | PROT_WRITE), 0);
            let start = pages.byte_add(page - size).cast::<Grown>();
            start.cast::<u8>().copy_from((&raw const table).cast(), size);
            Ok(Version::of(start)?.read(start))
        }
    }

    #[test]
    fn a_table_is_read_as_far_as_its_version_goes() {
        let call = |table: &Grown| ((table.first)(), table.appended.map(|entry| entry()));
        assert_eq!(call(import(OLDEST, 2 * ENTRY_SIZE).unwrap()), (7, None));
        assert_eq!(call(import(OLDEST + 1, 3 * ENTRY_SIZE).unwrap()), (7, Some(7)));
    }

    #[test]
    fn an_unknown_version_is_refused_before_more_is_read() {
        for version in [OLDEST - 1, OLDEST + 2] {
            let refusal = import(version, size_of::<u32>()).err().unwrap().to_string();
            assert!(refusal.ends_with(&format!("{version}, and this library takes 3 to 4")));
        }
    }
}
