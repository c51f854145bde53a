//! The pointers that C passes. Rust cannot make one of these, so each is NULL or what the header asks
//! for, and using it is safe.

use std::{
    ffi::{CStr, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use plenum::{Error, Result};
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
        // SAFETY: see the module.
        unsafe { self.0.as_ref() }.ok_or_else(|| null(name))
    }
}

/// A struct to read and change.
#[repr(transparent)]
pub(crate) struct InOut<T>(*mut T);

impl<T> InOut<T> {
    /// The same pointer, for another C function to use while this one waits.
    pub(crate) fn reborrow(&mut self) -> Self {
        Self(self.0)
    }

    #[inline]
    pub(crate) fn get(&mut self, name: &str) -> Result<&mut T> {
        // SAFETY: see the module.
        unsafe { self.0.as_mut() }.ok_or_else(|| null(name))
    }
}

/// A place for a result.
pub(crate) type Out<T> = InOut<MaybeUninit<T>>;

/// A string.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: see the module.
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
        // SAFETY: see the module. A failure stays in the stream, for `ferror`.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        Ok(())
    }
}
