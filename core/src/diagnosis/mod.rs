//! Explains waits that have grown long, and fails a team on all its members.
//!
//! None of this is on the way of a call that ends promptly. A few times a second, `progress` takes a
//! [look](Engine::look) at the calls that have not moved: it checks that the awaited ranks live, and
//! [asks](questions) them what they are doing.

mod blockage;
pub mod board;
mod failure;
mod notices;
mod questions;
mod stall;
mod watch;
mod wording;

pub(crate) use watch::{Waiting, Watch};

#[cfg(doc)]
use crate::engine::Engine;
