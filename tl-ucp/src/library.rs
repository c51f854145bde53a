//! The process's one UCX: its functions, its version, and which of its messages users see.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_uint, c_void},
    sync::OnceLock,
};

use plenum_components::{Result, error};
use plenum_ucx_sys::*;

/// The oldest UCX that has everything used here.
pub(crate) const OLDEST: (u32, u32) = (1, 13);

const ADVICE: &str = "install UCX 1.13 or later (libucx0 on Debian and Ubuntu, ucx elsewhere)";

thread_local! {
    /// How the errors and warnings begin that this thread keeps from the user for now.
    static HUSHED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// UCX, or why it cannot be used.
pub(crate) fn load() -> Result<&'static Ucx> {
    static UCX: OnceLock<Result<Ucx>> = OnceLock::new();
    let ucx = UCX.get_or_init(|| {
        let ucx = Ucx::load()
            .map_err(|cause| error!(NoResource, "UCX cannot be loaded ({cause}): {ADVICE}"))?;
        let (major, minor, _) = version(&ucx);
        if (major, minor) < OLDEST {
            return Err(error!(NoResource, "UCX {major}.{minor} is too old: {ADVICE}"));
        }
        // SAFETY: a plug-in is never unloaded, so the handler stays.
        unsafe { (ucx.ucs_log_push_handler)(filter) };
        Ok(ucx)
    });
    ucx.as_ref().map_err(Clone::clone)
}

pub(crate) fn version(ucx: &Ucx) -> (u32, u32, u32) {
    let mut version = (0, 0, 0);
    // SAFETY: it only writes the three numbers.
    unsafe { (ucx.ucp_get_version)(&mut version.0, &mut version.1, &mut version.2) };
    version
}

/// UCX's words for `status`.
pub(crate) fn describe(ucx: &Ucx, status: ucs_status_t) -> String {
    // SAFETY: UCX has a static text for every number.
    unsafe { CStr::from_ptr((ucx.ucs_status_string)(status)) }.to_string_lossy().into()
}

/// Runs `action`, and moves those of its errors and warnings that begin with `start` to our debug
/// log. Other threads, and so an MPI's use of UCX, are not affected.
pub(crate) fn hushing<T>(start: &'static str, action: impl FnOnce() -> T) -> T {
    let outer = HUSHED.replace(Some(start));
    let result = action();
    HUSHED.set(outer);
    result
}

unsafe extern "C" fn filter(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_uint,
    _component: *const c_void,
    format: *const c_char,
) -> c_uint {
    if let (UCS_LOG_LEVEL_ERROR | UCS_LOG_LEVEL_WARN, Some(start)) = (level, HUSHED.get()) {
        // SAFETY: UCX passes the message's format string.
        let format = unsafe { CStr::from_ptr(format) }.to_string_lossy();
        if format.starts_with(start) {
            log::debug!("UCX says: {format}");
            return UCS_LOG_FUNC_RC_STOP;
        }
    }
    UCS_LOG_FUNC_RC_CONTINUE
}
