//! `ucc_status_t`: turns the errors and panics of every C function into a log line and a status.

use std::{
    any::Any,
    ffi::{CStr, c_char},
    panic::{self, AssertUnwindSafe},
};

use plenum::{Error, ErrorKind, Result, raw::Status};
use plenum_components::memory;

/// Runs the body of the C `function`, and keeps a panic from unwinding into C.
#[inline(always)]
pub(crate) fn guard(function: &str, body: impl FnOnce() -> Result<()>) -> Status {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Status::OK,
        Ok(Err(error)) => report(function, error),
        Err(panic) => panicked(function, panic),
    }
}

/// The status of a `function` that has panicked. The panic hook has printed the cause.
#[cold]
#[inline(never)]
pub(crate) fn panicked(function: &str, _: Box<dyn Any + Send>) -> Status {
    report(function, Error::new(ErrorKind::Transport, "internal error"))
}

/// As [`guard`], for a function that creates something. It does not start once memory has run out.
pub(crate) fn create(function: &str, body: impl FnOnce() -> Result<()>) -> Status {
    guard(function, || memory::check(0).and_then(|()| body()))
}

/// As [`guard`], for a function that callers poll. While `body` gives false, it returns `not_yet`.
pub(crate) fn poll(function: &str, not_yet: Status, body: impl FnOnce() -> Result<bool>) -> Status {
    let mut ready = true;
    let status = guard(function, || body().map(|outcome| ready = outcome));
    if ready { status } else { not_yet }
}

#[cold]
fn report(function: &str, error: Error) -> Status {
    // A refusal is routine: the caller falls back to another implementation.
    let refused = error.kind() == ErrorKind::Unsupported;
    log::log!(if refused { log::Level::Debug } else { log::Level::Error }, "{function}: {error}");
    error.kind().into()
}

pub(crate) fn describe(status: Status) -> &'static CStr {
    match status.0 {
        0 => c"Success",
        1 => c"Operation in progress",
        2 => c"Operation initialized",
        -1 => c"Operation is not supported",
        -2 => c"Not implemented",
        -3 => c"Invalid parameter",
        -4 => c"Out of memory",
        -5 => c"Resources are not available",
        -6 => c"Failed; the log has the cause",
        -7 => c"Not found",
        -8 => c"Timeout expired",
        -9 => c"Input or output failed",
        _ => c"Unknown status",
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_status_string(status: Status) -> *const c_char {
    describe(status).as_ptr()
}
