//! MPI's datatypes: where their bytes lie, and how they are reduced.

mod decode;
mod layout;
mod reductions;
mod table;

pub(crate) use layout::{Layout, Runs};
pub(crate) use reductions::LongDouble;
pub(crate) use table::{Type, Types};
