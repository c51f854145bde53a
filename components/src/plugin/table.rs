//! The C interface between Plenum and a link plug-in.

#![allow(missing_docs, reason = "each entry is documented at the trait method of its name")]

use std::ffi::{c_char, c_void};

use crate::link::{Audience, Header, Patience, Sizes};

/// The symbol that a plug-in exports: `const Table *plenum_component(void)`.
pub const ENTRY: &str = "plenum_component";

/// The version of this table. It changes only if entries are appended, and then Plenum still reads
/// the shorter tables. A plug-in with a version that Plenum does not know is skipped.
pub const VERSION: u32 = 4;

/// What `send` and `fetch` answer. With `FAILED`, as with `false` elsewhere, `last_error` says why.
pub const DONE: i32 = 0;
pub const LENT: i32 = 1;
pub const FULL: i32 = 2;
pub const FAILED: i32 = -1;

/// What `poll` answers. It may also answer `FAILED`, for the transfer that [`Polled::token`] names or,
/// if it leaves that as it is, for the whole link.
pub const NOTHING: i32 = 0;
pub const BORROWED: i32 = 1;
pub const HELD: i32 = 2;
pub const REMOTE: i32 = 3;
pub const RETURNED: i32 = 4;

/// `from` of a `poll` that asks about every peer.
pub const ANY_PEER: usize = usize::MAX;

/// An open link.
pub type Handle = *mut c_void;

/// Writes a line to Plenum's log. Levels run from 1 (error) to 5 (trace).
pub type Log = unsafe extern "C" fn(level: u32, text: Bytes);

/// Bytes that the receiver only borrows. Those that an entry returns last until the thread's next call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

/// The details of what `poll` answers.
#[repr(C)]
pub struct Polled {
    pub header: Header,
    /// The payload, if `BORROWED` or `HELD`.
    pub start: *const u8,
    /// The handle if `HELD` or `REMOTE`; the ticket if `RETURNED` or `FAILED`.
    pub token: u64,
}

/// What [`ENTRY`] gives. The entries mirror [`Plugin`](super::Plugin) and [`Link`](crate::link::Link).
#[non_exhaustive]
#[repr(C)]
pub struct Table {
    pub version: u32,
    pub score: u32,
    pub name: *const c_char,
    pub start_logging: unsafe extern "C" fn(log: Log, max_level: u32),
    /// The reason for this thread's last failure.
    pub last_error: unsafe extern "C" fn() -> Bytes,
    pub probe: unsafe extern "C" fn(about: *mut Bytes) -> bool,
    /// Null on failure.
    pub open: unsafe extern "C" fn(peers: usize) -> Handle,
    pub close: unsafe extern "C" fn(Handle),
    pub address: unsafe extern "C" fn(Handle) -> Bytes,
    pub sizes: unsafe extern "C" fn(Handle) -> Sizes,
    pub connect: unsafe extern "C" fn(Handle, peer: usize, address: Bytes) -> bool,
    /// It may keep the payload, as `Link::send_zcopy` may.
    pub send: unsafe extern "C" fn(
        Handle,
        to: usize,
        *const Header,
        payload: *const u8,
        ticket: u64,
        audience: Audience,
    ) -> i32,
    pub has_room: unsafe extern "C" fn(Handle, peer: usize) -> bool,
    pub poll: unsafe extern "C" fn(Handle, from: usize, *mut Polled) -> i32,
    /// `room` is null if the caller has none. An answer of null stands for `None`.
    pub expect: unsafe extern "C" fn(
        Handle,
        from: usize,
        *const Header,
        room: *mut u8,
        *mut Patience,
    ) -> *const u8,
    pub release: unsafe extern "C" fn(Handle, handle: u64),
    pub fetch:
        unsafe extern "C" fn(Handle, handle: u64, into: *mut u8, len: usize, ticket: u64) -> i32,
    pub reaches_gpu: unsafe extern "C" fn(Handle, len: usize) -> bool,
    pub send_from_gpu: unsafe extern "C" fn(
        Handle,
        to: usize,
        *const Header,
        start: *const u8,
        ticket: u64,
    ) -> i32,
    pub is_gone: unsafe extern "C" fn(Handle, peer: usize) -> bool,
    pub abort: unsafe extern "C" fn(Handle, peer: usize),
    /// Since version 4. If it is there, it is called in place of `open`.
    pub open_with: Option<unsafe extern "C" fn(peers: usize, hints: Bytes) -> Handle>,
    /// Since version 4. If it is missing, the answer is no.
    pub connects_lazily: Option<extern "C" fn() -> bool>,
}

// SAFETY: a table is constant, and so is the name that it points to.
unsafe impl Sync for Table {}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// Plug-ins that are already built rely on these numbers.
    #[test]
    fn the_interface_is_that_of_its_version() {
        assert_eq!((VERSION, size_of::<Table>()), (4, 176));
        let entries =
            [offset_of!(Table, send), offset_of!(Table, expect), offset_of!(Table, abort)];
        assert_eq!(entries, [80, 104, 152]);
        assert_eq!(
            [size_of::<Header>(), offset_of!(Header, len), size_of::<Polled>()],
            [40, 24, 56]
        );
        assert_eq!([size_of::<Sizes>(), size_of::<Patience>(), size_of::<Audience>()], [16, 8, 4]);
    }
}
