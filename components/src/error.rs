//! The one error type: a kind for programs and a sentence for people.

use std::{fmt, sync::Arc};

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[non_exhaustive]
#[repr(u8)]
pub enum ErrorKind {
    /// The call is valid but cannot be served. Every member refuses it alike.
    Unsupported,
    /// An argument, a setting or the order of calls is wrong.
    Invalid,
    /// A setting or component has no such name.
    NotFound,
    /// Memory, descriptors or a transport are missing, or a stated limit is reached.
    NoResource,
    /// Members made calls that do not fit together.
    Mismatch,
    /// A member that the call needs is gone.
    PeerLost,
    /// The caller's timeout or the stall limit ran out.
    TimedOut,
    /// A transport or one of the caller's callbacks failed.
    Transport,
    /// A member's program gave up on the team.
    Aborted,
    /// The process ran out of memory during a call.
    NoMemory,
}

/// An error that says what happened. Cheap to clone, and one word wide.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<(ErrorKind, String, Option<usize>)>);

/// The result of anything that can fail in Plenum.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of `kind`, explained by `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into(), None)))
    }

    /// The same error, with the rank of the member whose loss caused it.
    #[must_use]
    #[doc(hidden)]
    pub fn with_lost_rank(mut self, rank: Option<usize>) -> Self {
        Arc::make_mut(&mut self.0).2 = rank;
        self
    }

    /// If a collective failed because a member is gone, that member's rank in the team.
    pub fn lost_rank(&self) -> Option<usize> {
        self.0.2
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from a kind and a format string: `error!(Invalid, "root {root}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}
