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
mod lane;
mod local;
mod route;
mod router;
mod seat;
pub(crate) mod staging;
mod survey;
mod talk;

pub use errand::{GpuRequest, RequestInfo};
pub(crate) use local::Local;
use plenum_components::device::*;
pub use router::Router;
pub use staging::{is_present, look_for_gpu};
pub use survey::UsageVote;
