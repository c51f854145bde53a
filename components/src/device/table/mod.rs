//! The C interface between Plenum and a GPU plug-in.
//!
//! Plenum passes only handles that `open` gave, one call at a time, and trusts the table from
//! [`Imported::new`] on. That is the reason for every `unsafe` here.
//!
//! A plug-in may be older than the library, as when it lies in a prefix of its own. So the interface
//! only grows, and each addition raises `VERSION`:
//!
//! - The three tables, [`CallInfo`], [`Setup`] and [`GpuCall`](super::GpuCall) gain fields at their ends. Each
//!   is passed by address, so an older plug-in still finds what it knows. The other types are final.
//! - Plenum reads a table no further than its version goes, and shows a plug-in no collective, type or
//!   operation that is newer than that.

mod import;
mod traits;

use std::{
    ffi::c_char,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null_mut,
};

pub use import::Imported;
use traits::TransportCalls;
pub use traits::{Connection, Gpu};
pub use traits::{ServiceCalls, Services, Transport};

use super::{CallInfo, Plugin, Setup};
use crate::{
    Error, error,
    plugin::{
        export::{answer, guarded, last_error, start_logging},
        table::{Bytes, Handle, Log},
    },
};

/// The symbol that a GPU plug-in exports: `const Table *plenum_device(void)`.
pub const ENTRY: &str = "plenum_device";

/// The version of this table, and the first that was released. A plug-in outside them is skipped.
const VERSION: u32 = 3;
const OLDEST: u32 = 3;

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
    serves: unsafe extern "C" fn(&CallInfo) -> bool,
    open: unsafe extern "C" fn(&Setup) -> Handle,
    close: unsafe extern "C" fn(Handle),
    transport: &'static TransportCalls,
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
        extern "C" fn serves<P: Plugin>(question: &CallInfo) -> bool {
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
            transport: const { &TransportCalls::of::<P>() },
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

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::mem::offset_of;

    use strum::VariantArray;

    use super::*;
    use crate::{
        Datatype, Kind, Memory, Op,
        device::{GpuCall, Member, Pair},
    };

    /// Whoever has to change these numbers must follow the rules at the top of the module.
    #[test]
    fn the_interface_is_that_of_its_version() {
        assert_eq!(VERSION, 3);
        let tables = [size_of::<Table>(), size_of::<TransportCalls>(), size_of::<ServiceCalls>()];
        assert_eq!(tables, [96, 40, 144]);
        assert_eq!([offset_of!(Table, transport), offset_of!(GpuCall, pairs)], [80, 32]);
        assert_eq!([size_of::<CallInfo>(), size_of::<Setup>(), size_of::<GpuCall>()], [16, 24, 48]);
        assert_eq!([size_of::<Pair>(), size_of::<Member>()], [32, 144]);
        // Their numbers are those of the C API, whose tests hold them.
        assert_eq!([Kind::VARIANTS.len(), Memory::VARIANTS.len()], [16, 5]);
        assert_eq!([Datatype::VARIANTS.len(), Op::VARIANTS.len()], [18, 13]);
    }

    #[test]
    fn a_version_that_is_not_known_is_refused_before_more_is_read() {
        for version in [OLDEST - 1, VERSION + 1] {
            // SAFETY: it begins with a version, which is not ours.
            let refusal = unsafe { Imported::new((&raw const version).cast()) }.err().unwrap();
            assert!(refusal.to_string().contains(&format!("version {version}")), "{refusal}");
        }
    }
}
