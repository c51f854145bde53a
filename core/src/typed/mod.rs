//! The safe API: collectives over typed slices.
//!
//! A method of [`Team`](crate::Team) only describes a collective, as a [`Call`] that borrows its
//! slices. The call then runs to its end, or starts in a [`Scope`] that outlasts it.

mod call;
mod describe;
mod movement;
mod operation;
mod reductions;
mod region;
mod shared;

pub use call::{Call, Pending, Scope, scope};
pub use operation::{Custom, Number, Operation};
pub use region::Block;
pub use shared::SharedBuffer;
