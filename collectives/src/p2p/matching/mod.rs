//! Matches the messages that arrive on a context's links with the receives that wait for them.
//!
//! A message is matched by its sender, call and step. A receive first asks the link for that very
//! message. If it is the next to arrive, as it usually is, no queue is touched. Otherwise the receive is
//! *posted*, and its task is woken when the message comes. A message that comes before its receive is
//! kept as *unexpected*.

mod blocked;
mod failure;
mod inspection;
mod loans;
mod matcher;
mod queues;
mod route;

pub use inspection::Wait;
pub use matcher::Matcher;
pub(super) use queues::{Key, Location, Received};
pub(super) use route::Route;
pub use route::{LinkId, Task};
