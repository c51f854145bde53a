//! Collectives on GPU memory.
//!
//! A GPU plug-in implements [`Transport`], which runs whole collectives on a stream, and writes
//! `export_device!`. One of them also offers the [`Services`] on which all else rests. Only the C
//! [`table`] crosses the boundary.
//!
//! A request's [`Errand`] takes it along its `route`: to the transport that the [`Router`] names if all
//! members agree, where it gets a `seat` in their `lane`, and otherwise to the host's algorithms, for
//! which each member does its own `staging`.

mod describe;
mod errand;
mod job;
mod lane;
mod local;
mod route;
mod router;
mod seat;
pub(crate) mod staging;
mod survey;
pub mod table;
mod talk;

pub use errand::{Circumstances, Errand};
pub use job::{Address, Job, List, Member, Pair, Question, Region, Setup, Stream};
pub(crate) use local::Local;
pub use router::Router;
pub use staging::{is_present, look_for_gpu};
pub use survey::Survey;
pub use table::{Services, Transport};

use std::ffi::CStr;

use crate::Result;

/// A [`Transport`] that can be loaded at run time.
pub trait Plugin: Transport + Sized + 'static {
    /// Its name in `UCC_TLS`, settings and traces.
    const NAME: &'static CStr;
    /// Its default score among the GPU transports.
    const SCORE: u32;
    /// Its algorithms' names, separated by spaces. [`Job::algorithm`] counts among them.
    const ALGORITHMS: &'static CStr;
    /// Its built-in rules, in the grammar of `UCC_TL_*_TUNE`.
    const RULES: &'static CStr;

    /// Says what it would run on, or why it cannot run here. With `insist`, a driver is enough.
    fn probe(insist: bool) -> Result<String>;

    /// Whether it can run such calls. The answer must not depend on the process that gives it.
    fn serves(question: &Question) -> bool;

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
