//! What Plenum's transports are built from.
//!
//! A transport implements `Link`, which moves keyed messages between processes. Everything above
//! that is written once, here: matching, flow control, the algorithms and the choice among them.

mod error;
pub mod kernels;
pub mod logging;
mod names;
pub mod settings;

pub use error::{Error, ErrorKind, Result};
pub use kernels::{Combine, Reduction};
pub use names::{Datatype, Kind, Memory, Op};
