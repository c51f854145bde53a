//! Which transport and algorithm serves which call, on host and GPU memory.
//!
//! Each transport is a *candidate*. For each collective and size it has a score and an algorithm, which
//! come from its built-in rules (`defaults`) and the user's TUNE rules above them. The highest score
//! wins. The [`Selector`] works this out for all sizes when a communicator is made, so that a call only
//! looks its plan up.
//!
//! Nothing here depends on anything but facts that all ranks share, so they all get the same plans.

mod candidate;
mod defaults;
mod facts;
mod gpu;
mod names;
mod rules;
mod selector;
mod tuning;

pub use defaults::{HIERARCHY_SCORE, SHM_SCORE};
pub use facts::TransportInfo;
pub use names::{HIERARCHY, asks_for_puts, is_onesided, resolve};
pub use selector::Selector;
