//! The interfaces that Plenum's transport plug-ins implement.
//!
//! A transport implements [`link::Link`], which moves messages between processes. Plenum builds
//! matching, flow control and every algorithm on top of that.
//!
//! The stable API is what a transport's author needs: [`link`], [`plugin`], [`export_plugin!`] and the
//! errors. All else is public only for Plenum's own crates. It is hidden from these pages, and may
//! change in any release.

mod abi;
#[doc(hidden)]
pub mod device;
mod error;
mod floats;
mod hash;
pub mod link;
#[doc(hidden)]
pub mod memory;
mod names;
pub mod plugin;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use {
    floats::{DefaultFloats, with_default_floats},
    hash::mix,
    names::{Datatype, Kind, Memory, Op},
};

/// Exports a [`Plugin`](plugin::Plugin) from a `cdylib`.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        /// The one symbol that Plenum looks up.
        #[unsafe(no_mangle)]
        pub extern "C" fn plenum_component() -> &'static $crate::plugin::table::Table {
            const { &$crate::plugin::export::table::<$plugin>() }
        }
    };
}

/// Runs `action` out of line, for a branch that leaves the short path. With a `move` closure, the caller
/// neither saves registers for it nor puts its operands in memory unless the branch is taken.
#[cold]
#[inline(never)]
#[doc(hidden)]
pub fn outlined<T>(action: impl FnOnce() -> T) -> T {
    action()
}

/// Tells the compiler that the branch which calls it is rarely taken, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline]
#[doc(hidden)]
pub fn cold_path() {}
