//! One run of one collective on one member, and the ways in which it can fail.

use std::{cell::Cell, future::poll_fn, rc::Rc, task::Poll};

use bytemuck::Zeroable;

use crate::{
    Buf, Signature,
    matching::{Matcher, Task},
};
use plenum_components::{
    Error,
    link::{Patience, Peer},
};

/// What every step of a running collective shares.
pub struct CallState {
    /// The context's messages.
    pub matcher: Rc<Matcher>,
    /// The number by which the mailbox wakes this call.
    pub task: Task,
    /// The same on all members, and different from every other call of the context. Never zero.
    pub id: u64,
    /// Where the numbering of the call's steps starts. The same on all members.
    pub seed: u64,
    /// What this member thinks the call is.
    pub signature: Signature,
    /// How long each wait watches its link before it lets other work run.
    pub patience: Cell<Patience>,
}

/// Why an algorithm stopped. The core, which knows who the peers are, words the message.
#[derive(Debug)]
pub enum Fault {
    /// A peer's message belongs to a different call.
    Mismatch {
        /// The peer.
        peer: Peer,
        /// What the message should have said.
        ours: Signature,
        /// What it said.
        theirs: Signature,
    },
    /// The calls look alike, but their per-member counts differ.
    Length {
        /// The peer.
        peer: Peer,
        /// Bytes expected in its message.
        expected: usize,
        /// Bytes in it.
        found: usize,
    },
    /// A link could not reach a peer.
    Link(Peer, Error),
    /// Something failed here, such as a user-defined reduction.
    Local(Error),
}

/// The result of an algorithm, or of one of its steps.
pub type Outcome<T = ()> = Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    pub(crate) fn link(peer: Peer, error: Error) -> Box<Self> {
        Box::new(Self::Link(peer, error))
    }
}

impl From<Error> for Box<Fault> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(Fault::Local(error))
    }
}

impl CallState {
    /// A call that is still to be given its identity.
    pub fn new(matcher: Rc<Matcher>, task: Task) -> Self {
        Self {
            matcher,
            task,
            id: 0,
            seed: 0,
            signature: Signature::zeroed(),
            patience: Cell::default(),
        }
    }

    /// Whether no link uses any of the call's buffers or, if given, any part of `within`.
    ///
    /// A collective is complete once its algorithm has returned and this is ready.
    #[inline(always)]
    pub fn poll_returned(&self, within: Option<Buf>) -> Poll<Outcome> {
        if self.matcher.has_no_loans() { Poll::Ready(Ok(())) } else { self.poll_loans(within) }
    }

    #[cold]
    fn poll_loans(&self, within: Option<Buf>) -> Poll<Outcome> {
        match self.matcher.take_failure(self.task) {
            Some((peer, error)) => Poll::Ready(Err(Fault::link(peer, error))),
            None if self.matcher.is_lent(self.task, within) => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    /// Whether no link uses any part of `buf` now.
    #[inline(always)]
    pub(crate) fn is_writable(&self, buf: Buf) -> bool {
        self.matcher.has_no_loans() || !self.matcher.is_lent(self.task, Some(buf))
    }

    /// Waits until no link uses any part of `buf`.
    #[inline]
    pub(crate) fn returned(&self, buf: Buf) -> impl Future<Output = Outcome> {
        poll_fn(move |_| self.poll_returned(Some(buf)))
    }
}
