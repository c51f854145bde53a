//! Who and where a context and its peers are: their hosts and processes, and the links to them.

#![forbid(unsafe_code)]

mod machine;
mod process;
mod table;

pub use machine::Machine;
pub(crate) use process::{Process, Stat};
pub(crate) use table::Peers;
