//! The pointers and optional fields that C passes.
//!
//! Rust code cannot build these pointer types from an address. Each value comes from the C caller, so
//! it is NULL or points to what the header requires. That is why their methods are safe.

use std::{
    ffi::{CStr, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::NonNull,
};

use plenum::{Error, Result, raw};
use plenum_components::error;

#[cold]
pub(crate) fn null(name: &str) -> Error {
    error!(Invalid, "{name} is NULL")
}

/// A struct to read.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T> In<T> {
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Result<&T> {
        self.if_any().ok_or_else(|| null(name))
    }

    #[inline]
    pub(crate) fn if_any(&self) -> Option<&T> {
        // SAFETY: C passed the pointer (see the module comment).
        unsafe { self.0.as_ref() }
    }
}

/// A struct to read and change.
#[repr(transparent)]
pub(crate) struct InOut<T>(*mut T);

impl<T> InOut<T> {
    #[inline]
    pub(crate) fn get(&mut self, name: &str) -> Result<&mut T> {
        self.if_any().ok_or_else(|| null(name))
    }

    #[inline]
    pub(crate) fn if_any(&mut self) -> Option<&mut T> {
        // SAFETY: C passed the pointer (see the module comment).
        unsafe { self.0.as_mut() }
    }
}

/// An output parameter.
pub(crate) type Out<T> = InOut<MaybeUninit<T>>;

/// A NUL-terminated string.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: C passed the pointer (see the module comment).
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn optional(&self) -> Option<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    pub(crate) fn get(&self, name: &str) -> Result<String> {
        self.optional().ok_or_else(|| null(name))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.bytes().map(|bytes| OsStr::from_bytes(bytes).as_ref())
    }
}

/// An open `FILE`.
#[repr(transparent)]
pub(crate) struct Stream(*mut libc::FILE);

impl Stream {
    pub(crate) fn write(&self, text: &str) -> Result<()> {
        if self.0.is_null() {
            return Err(null("the stream"));
        }
        // SAFETY: C passed the stream. A failed write sets its error flag, for the caller to check.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        Ok(())
    }
}

/// `ucc_coll_req_h`. It points to the core's own request, whose status C reads without a call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RequestHandle(Option<NonNull<raw::Handle>>);

impl RequestHandle {
    #[inline(always)]
    pub(crate) fn new(request: raw::Request) -> Self {
        Self(Some(request.into_raw()))
    }

    #[inline(always)]
    pub(crate) fn get(self) -> Result<raw::Request> {
        let handle = self.0.ok_or_else(|| null("the request"))?;
        // SAFETY: it came from `new`, and the header forbids its use once its context is gone.
        Ok(unsafe { raw::Request::from_raw(handle) })
    }
}

/// A struct field that may be uninitialised, unless a mask, a flag or the rank's role requires it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Maybe<T: Copy>(MaybeUninit<T>);

impl<T: Copy> Maybe<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(MaybeUninit::new(value))
    }

    /// # Safety
    /// The API requires the caller to have set the field.
    #[inline]
    pub(crate) unsafe fn get(&self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.assume_init() }
    }

    /// # Safety
    /// `bit` in `mask` requires the caller to have set the field.
    #[inline]
    pub(crate) unsafe fn get_if(&self, mask: u64, bit: u64) -> Option<T> {
        // SAFETY: the caller's promise.
        (mask & bit != 0).then(|| unsafe { self.get() })
    }

    /// Fills in an attribute, if `bit` in `mask` requests it.
    pub(crate) fn set_if(&mut self, mask: u64, bit: u64, value: T) {
        if mask & bit != 0 {
            self.0.write(value);
        }
    }
}
