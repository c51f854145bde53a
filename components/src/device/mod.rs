//! What a GPU plug-in implements.
//!
//! It implements [`Transport`], which runs whole collectives on a stream, and writes `export_device!`.
//! One plug-in also offers the [`Services`] through which Plenum reaches GPU memory and streams. Only
//! the C [`table`] crosses the boundary.

mod arguments;
pub mod table;
mod traits;

pub use crate::abi::List;
pub use arguments::{Address, CallInfo, GpuCall, Member, Pair, Region, Setup, Stream};
pub use traits::{Plugin, Services, Transport};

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
            const { &Table::of::<$plugin>(const { &[$(ServiceCalls::of::<$services>())?] }) }
        }
    };
}
