//! The C interface between Plenum and a GPU plug-in, and the two traits that it mirrors.
//!
//! Plenum passes only handles that `open` gave, one call at a time, and trusts the table from
//! [`Imported::new`] on. That is the reason for every `unsafe` here.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null_mut,
};

use super::{Address, Job, List, Member, Plugin, Question, Region, Setup, Stream};
use crate::{
    Error, Memory, Result, error,
    plugin::{
        export::{answer, guarded, last_error, start_logging},
        import::log,
        table::{Bytes, Handle, Log},
    },
    settings::Tune,
};

/// The symbol that a GPU plug-in exports: `const Table *plenum_device(void)`.
pub const ENTRY: &str = "plenum_device";

/// The version of this table. A plug-in with any other is skipped.
pub const VERSION: u32 = 1;

/// Declares a trait, the C functions that call it, and a type that calls those. Each C function takes
/// a handle first and a place for its answer last, and says whether it succeeded.
macro_rules! interface {
    (
        $(#[$about:meta])* trait $trait:ident, as $calls:ident, called through $foreign:ident;
        $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*
    ) => {
        $(#[$about])*
        pub trait $trait: Send {
            $($(#[$doc])* fn $name(&mut self $(, $argument: $type)*) -> Result<$answer>;)*
        }

        #[doc = concat!("The C functions for [`", stringify!($trait), "`].")]
        #[repr(C)]
        pub struct $calls {
            $($name: unsafe extern "C" fn(Handle, $($type,)* *mut $answer) -> bool,)*
        }

        impl $calls {
            /// Those that call `T`.
            pub const fn of<T: $trait>() -> Self {
                $(unsafe extern "C" fn $name<T: $trait>(this: Handle, $($argument: $type,)* out: *mut $answer) -> bool {
                    // SAFETY: see the module.
                    guarded(false, || unsafe { (*this.cast::<T>()).$name($($argument),*).map(|value| out.write(value)) }.map(|()| true))
                })*
                Self { $($name: $name::<T>),* }
            }
        }

        impl $trait for $foreign {
            $(fn $name(&mut self $(, $argument: $type)*) -> Result<$answer> {
                let mut out = MaybeUninit::uninit();
                // SAFETY: see the module; success means that the answer is written.
                unsafe {
                    let done = (self.calls.$name)(self.handle(), $($argument,)* out.as_mut_ptr());
                    if done { Ok(out.assume_init()) } else { Err(self.table.failure()) }
                }
            })*
        }
    };
}

interface! {
    /// Memory and streams of the process's one GPU, for any thread. The type that has them holds no
    /// data. The first buffer or stream that they are shown chooses the GPU.
    trait Services, as ServiceCalls, called through Gpu;

    /// What kind of memory `address` is in.
    fn locate(address: u64) -> Memory;
    /// Checks that the caller's `stream` can take work.
    fn adopt(stream: Stream) -> ();
    /// The GPU's identifier.
    fn identity() -> [u8; 16];
    /// Makes the GPU current on this thread, as a [`Transport`] needs it to be.
    fn enter() -> ();
    /// Restores what was current before.
    fn leave() -> ();

    /// Copies from the GPU to the host.
    fn download(to: Region, from: Region) -> ();
    /// Starts to copy from the host to the GPU. `from` is free at once.
    fn upload(to: Region, from: Region) -> ();
    /// Starts to copy within the GPU.
    fn copy(to: Region, from: Region) -> ();
    /// Starts to reduce `inputs` in order, dividing an average by `what.members`, if it can.
    fn reduce(what: &Question, to: Region, inputs: List<'_, Region>) -> bool;
    /// Waits for what was started. The four above take effect in order.
    fn flush() -> ();

    /// Makes a stream that waits for no other.
    fn open_stream() -> Stream;
    /// Ends such a stream once its work is done.
    fn close_stream(stream: Stream) -> ();
    /// Marks the present end of `stream`.
    fn mark(stream: Stream) -> usize;
    /// Whether the work before `mark` is done.
    fn reached(mark: usize) -> bool;
    /// Makes `stream`'s later work wait for `mark`.
    fn follow(stream: Stream, mark: usize) -> ();
    /// Gives `mark` back.
    fn unmark(mark: usize) -> ();
    /// Holds back `stream`'s later work, and gives the gate that does so.
    fn close_gate(stream: Stream) -> usize;
    /// Lets that work go on.
    fn open_gate(gate: usize) -> ();
}

interface! {
    /// A connection among some members, who launch the same collectives on it in the same order.
    trait Transport, as TransportCalls, called through Connection;

    /// What the others need in order to connect.
    fn address() -> Address;
    /// Starts to connect to `members`, which are in rank order.
    fn connect(members: List<'_, Member>) -> ();
    /// Starts to put `job` on `stream`. The job launched before it finishes first.
    fn launch(job: &Job<'_>, stream: Stream) -> ();
    /// Whether the last `connect` or `launch` is through. Fails, for good, once the connection has.
    fn poll() -> bool;
    /// Makes launched work end without waiting for peers. Repeated until it has; nothing else follows.
    fn abort() -> ();
}

/// What [`ENTRY`] gives. The entries mirror [`Plugin`].
#[repr(C)]
pub struct Table {
    version: u32,
    score: u32,
    name: *const c_char,
    algorithms: *const c_char,
    rules: *const c_char,
    start_logging: unsafe extern "C" fn(Log, max_level: u32),
    last_error: unsafe extern "C" fn() -> Bytes,
    /// Leaves its description where `last_error` finds it.
    probe: unsafe extern "C" fn(insist: bool) -> bool,
    serves: unsafe extern "C" fn(&Question) -> bool,
    open: unsafe extern "C" fn(&Setup) -> Handle,
    close: unsafe extern "C" fn(Handle),
    transport: TransportCalls,
    services: Option<&'static ServiceCalls>,
}

// SAFETY: a table is constant, and so are the texts that it points to.
unsafe impl Sync for Table {}

impl Table {
    /// The table of `P`.
    pub const fn of<P: Plugin>() -> Self {
        extern "C" fn probe<P: Plugin>(insist: bool) -> bool {
            guarded(false, || P::probe(insist).map(answer).map(|_| true))
        }
        extern "C" fn serves<P: Plugin>(question: &Question) -> bool {
            guarded(false, || Ok(P::serves(question)))
        }
        extern "C" fn open<P: Plugin>(setup: &Setup) -> Handle {
            guarded(null_mut(), || Ok(Box::into_raw(Box::new(P::open(setup)?)).cast()))
        }
        unsafe extern "C" fn close<P: Plugin>(handle: Handle) {
            // SAFETY: see the module; this is the handle's last use.
            let transport = unsafe { Box::from_raw(handle.cast::<P>()) };
            let _ = catch_unwind(AssertUnwindSafe(|| drop(transport)));
        }
        Self {
            version: VERSION,
            score: P::SCORE,
            name: P::NAME.as_ptr(),
            algorithms: P::ALGORITHMS.as_ptr(),
            rules: P::RULES.as_ptr(),
            start_logging,
            last_error,
            probe: probe::<P>,
            serves: serves::<P>,
            open: open::<P>,
            close: close::<P>,
            transport: TransportCalls::of::<P>(),
            services: None,
        }
    }

    /// The same table, with services.
    pub const fn with(self, services: &'static ServiceCalls) -> Self {
        Self { services: Some(services), ..self }
    }

    fn answer(&self) -> String {
        // SAFETY: see the module; it is copied at once.
        String::from_utf8_lossy(unsafe { (self.last_error)().get() }).into()
    }

    #[cold]
    fn failure(&self) -> Error {
        error!(Transport, "{}", self.answer())
    }
}

/// A loaded GPU plug-in.
#[derive(Clone)]
pub struct Imported {
    table: &'static Table,
    /// Its name in settings and traces.
    pub name: &'static str,
    /// Its default score.
    pub score: u32,
    /// The names of its algorithms.
    pub algorithms: Vec<&'static str>,
    /// Its built-in rules.
    pub rules: Tune,
}

impl Imported {
    /// Checks the table that a plug-in's entry point gave.
    ///
    /// # Safety
    /// `table` is null or begins with a version. If that is ours, it is a correct table of a shared
    /// object that is never unloaded.
    pub unsafe fn new(table: *const Table) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let version =
                table.cast::<u32>().as_ref().ok_or_else(|| error!(Invalid, "it gave no table"))?;
            if *version != VERSION {
                return Err(error!(Unsupported, "it has device version {version}, not {VERSION}"));
            }
            let table = &*table;
            let text = |start| {
                CStr::from_ptr(start)
                    .to_str()
                    .map_err(|_| error!(Invalid, "its names are not text"))
            };
            (table.start_logging)(log, ::log::max_level() as u32);
            let algorithms = text(table.algorithms)?.split(' ').collect();
            Ok(Self {
                table,
                name: text(table.name)?,
                score: table.score,
                algorithms,
                rules: text(table.rules)?.parse()?,
            })
        }
    }

    /// What it would run on, or why it cannot run here.
    pub fn probe(&self, insist: bool) -> Result<String> {
        // SAFETY: see the module.
        if unsafe { (self.table.probe)(insist) } {
            Ok(self.table.answer())
        } else {
            Err(self.table.failure())
        }
    }

    /// They may be used once a probe has succeeded.
    pub(super) fn services(&self) -> Option<Gpu> {
        self.table.services.map(|calls| Gpu { table: self.table, calls })
    }

    /// Whether it can run such calls.
    pub(super) fn serves(&self, question: &Question) -> bool {
        // SAFETY: see the module.
        unsafe { (self.table.serves)(question) }
    }

    /// Prepares this member's end of a connection.
    pub(super) fn open(&self, setup: &Setup) -> Result<Connection> {
        // SAFETY: see the module.
        let (table, handle) = (self.table, unsafe { (self.table.open)(setup) });
        if handle.is_null() {
            Err(table.failure())
        } else {
            Ok(Connection { table, calls: &table.transport, handle })
        }
    }
}

/// A plug-in's [`Services`].
#[derive(Clone, Copy)]
pub(super) struct Gpu {
    table: &'static Table,
    calls: &'static ServiceCalls,
}

impl Gpu {
    fn handle(&self) -> Handle {
        std::ptr::dangling_mut()
    }
}

/// A plug-in's open [`Transport`].
pub(super) struct Connection {
    table: &'static Table,
    calls: &'static TransportCalls,
    handle: Handle,
}

// SAFETY: a transport is `Send`, as the trait demands of it.
unsafe impl Send for Connection {}

impl Connection {
    fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: see the module.
        unsafe { (self.table.close)(self.handle) }
    }
}
