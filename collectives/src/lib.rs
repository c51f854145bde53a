//! The collective algorithms, their selection, and the point-to-point layer under them.

mod algorithms;
mod buffer;
mod call;
mod collective;
pub mod device;
mod group;
pub mod matching;
mod pool;
mod ranks;
pub mod selection;
mod shape;
mod signature;

pub use algorithms::{ALGORITHMS, Algorithm};
pub use buffer::{BlockList, Blocks, Buf};
pub use call::{CallState, Fault, Outcome};
pub use collective::*;
pub use group::{Rest, Started};
pub(crate) use pool::Boxed;
pub use ranks::Ranks;
pub use shape::{Communicator, Locality};
pub use signature::Signature;
