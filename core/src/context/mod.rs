//! The inside of a context: its state, and the lock around it.

mod blocking;
mod post;
mod shared;
mod state;

pub(crate) use blocking::Attempt;
pub(crate) use shared::Shared;
pub(crate) use state::ContextState;
