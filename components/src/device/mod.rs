//! What a GPU plug-in implements.
//!
//! It implements [`Transport`], which runs whole collectives on a stream, and writes `export_device!`.
//! One plug-in also offers the [`Services`] through which Plenum reaches GPU memory and streams. Only
//! the C [`table`] crosses the boundary.

mod job;
pub mod table;

pub use job::{Address, CallInfo, GpuCall, List, Member, Pair, Region, Setup, Stream};
pub use table::{Services, Transport};

use std::ffi::CStr;

use crate::Result;

/// A [`Transport`] that can be loaded at run time.
pub trait Plugin: Transport + Sized + 'static {
    /// Its name in `UCC_TLS`, settings and traces.
    const NAME: &'static CStr;
    /// Its default score among the GPU transports.
    const SCORE: u32;
    /// Its algorithms' names, separated by spaces. [`GpuCall::algorithm`] counts among them.
    const ALGORITHMS: &'static CStr;
    /// Its built-in rules, in the grammar of `UCC_TL_*_TUNE`.
    const RULES: &'static CStr;

    /// Says what it would run on, or why it cannot run here. With `insist`, a driver is enough.
    fn probe(insist: bool) -> Result<String>;

    /// Whether it can run such calls. The answer must not depend on the process that gives it.
    fn serves(question: &CallInfo) -> bool;

    /// Prepares this member's end of a connection.
    fn open(setup: &Setup) -> Result<Self>;
}

/// Exports a [`device::Plugin`](Plugin) from a `cdylib` and, if given, a type with [`Services`].
#[doc(hidden)]
#[macro_export]
macro_rules! export_device {
    ($plugin:ty $(, $services:ty)?) => {
        /// The one symbol that Plenum looks up.
        #[unsafe(no_mangle)]
        pub extern "C" fn plenum_device() -> &'static $crate::device::table::Table {
            use $crate::device::table::*;
            $(const { assert!(size_of::<$services>() == 0 && align_of::<$services>() == 1) };)?
            const { &Table::of::<$plugin>()$(.with(const { &ServiceCalls::of::<$services>() }))? }
        }
    };
}
