//! What Plenum's transports are built from.
//!
//! A transport implements [`link::Link`], which moves keyed messages between processes. Everything
//! above that is written once, here: matching, flow control, the algorithms and the choice among them.

mod algorithms;
mod buffer;
mod call;
mod collective;
pub mod device;
mod error;
mod group;
pub mod kernels;
pub mod link;
pub mod logging;
pub mod mailbox;
mod names;
pub mod plugin;
mod pool;
mod ranks;
pub mod selection;
pub mod settings;
mod shape;
mod signature;

pub use algorithms::{ALGORITHMS, Algorithm};
pub use buffer::{BlockList, Blocks, Buf};
pub use call::{Call, Fault, Outcome};
pub use collective::*;
pub use error::{Error, ErrorKind, Result};
pub use group::{Eager, Rest};
pub use kernels::{Combine, Reduction};
pub use names::{Datatype, Kind, Memory, Op};
pub use pool::Boxed;
pub use ranks::{Ranks, mix};
pub use shape::{Place, Shape};
pub use signature::Signature;
