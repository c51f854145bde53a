//! What Plenum's transports are built from.
//!
//! A transport implements [`link::Link`], which moves keyed messages between processes. Everything
//! above that is written once, here: matching, flow control, the algorithms and the choice among them.
//!
//! The stable API is what a transport's author needs: [`link`], [`plugin`], [`export_plugin!`] and the
//! errors. All else is public only for Plenum's own crates. It is hidden from these pages, and may
//! change in any release.

mod algorithms;
mod buffer;
mod call;
mod collective;
#[doc(hidden)]
pub mod device;
mod error;
mod group;
#[doc(hidden)]
pub mod kernels;
pub mod link;
#[doc(hidden)]
pub mod logging;
#[doc(hidden)]
pub mod mailbox;
mod names;
pub mod plugin;
mod pool;
mod ranks;
#[doc(hidden)]
pub mod selection;
#[doc(hidden)]
pub mod settings;
mod shape;
mod signature;

pub use error::{Error, ErrorKind, Result};
pub(crate) use pool::Boxed;
#[doc(hidden)]
pub use {
    algorithms::{ALGORITHMS, Algorithm},
    buffer::{BlockList, Blocks, Buf},
    call::{Call, Fault, Outcome},
    collective::*,
    group::{Eager, Rest},
    kernels::{Combine, Reduction},
    names::{Datatype, Kind, Memory, Op},
    ranks::{Ranks, mix},
    shape::{Place, Shape},
    signature::Signature,
};
