//! The inside of a context: its state, and the lock around it.

mod post;
mod shared;
mod state;

pub(crate) use shared::Shared;
pub(crate) use state::ContextState;
