//! The numbers by which matching knows calls and links.

use plenum_components::link::Peer;

/// The number of a request in its context, by which the matcher wakes it.
pub type Task = u32;

/// The index of one of a matcher's links.
pub type LinkId = usize;

/// Whom a message goes to or comes from, over which link, and for which task.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) link: LinkId,
    pub(crate) peer: Peer,
    pub(crate) task: Task,
}
