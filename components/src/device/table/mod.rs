//! The C interface between Plenum and a GPU plug-in.
//!
//! Plenum passes only handles that `open` gave, one call at a time, and trusts the table from
//! [`Imported::new`] on. That is the reason for every `unsafe` here.

mod import;
mod traits;

use std::{
    ffi::c_char,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null_mut,
};

pub use import::Imported;
use traits::TransportCalls;
pub(super) use traits::{Connection, Gpu};
pub use traits::{ServiceCalls, Services, Transport};

use super::{Plugin, Question, Setup};
use crate::{
    Error, error,
    plugin::{
        export::{answer, guarded, last_error, start_logging},
        table::{Bytes, Handle, Log},
    },
};

/// The symbol that a GPU plug-in exports: `const Table *plenum_device(void)`.
pub const ENTRY: &str = "plenum_device";

/// The version of this table. A plug-in with any other is skipped.
const VERSION: u32 = 2;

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
