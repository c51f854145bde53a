//! The state of one run of one collective on one rank, and the ways in which the run can fail.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::Poll,
};

use bytemuck::Zeroable;
use plenum_components::{
    Error, Result,
    link::{Patience, Peer},
};
use plenum_kernels::Reduction;
use rustc_hash::FxHashMap;

use super::matching::{Matcher, Task};
use crate::{Buf, Signature};

/// What every step of a running collective shares.
pub struct CallState {
    /// The context's matcher.
    pub matcher: Rc<Matcher>,
    /// The number by which the matcher wakes this call.
    pub task: Task,
    /// The same on all ranks, and different from every other call of the context. Never zero.
    pub id: u64,
    /// The call's first phase, the same on all ranks. It separates tagged or restarted calls whose ids collide.
    pub seed: u64,
    /// What this rank thinks the call is.
    pub signature: Signature,
    /// How long each receive polls its link before it lets other work run.
    pub patience: Cell<Patience>,
    /// How to reach those of the call's buffers that are staged. It must be set if there are any.
    pub staging: Cell<Option<&'static dyn Staging>>,
    /// For each call id and rank whose block is roomy and half received, the signature that it is sent with.
    pub roomy_blocks: RefCell<FxHashMap<(u64, usize), Signature>>,
}

/// Access to memory that the host cannot load or store. Copies and reductions take effect in order, but
/// may still be running when they return.
pub trait Staging {
    /// Copies `src` to `dst`, of which at least one is in such memory.
    fn copy(&self, dst: Buf<'_>, src: Buf<'_>) -> Result<()>;

    /// Reduces `inputs`, in order, into `dst`. At least one of them all is in such memory.
    fn reduce(&self, dst: Buf<'_>, reduction: &Reduction, inputs: &[Buf<'_>]) -> Result<()>;

    /// Waits for the copies and reductions, and drops whatever has been read ahead.
    fn flush(&self) -> Result<()>;

    /// Whether a link that can reach such memory may be lent it.
    fn may_lend(&self) -> bool;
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
    /// The calls look alike, but their counts for single ranks differ.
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
    pub(super) fn link(peer: Peer, error: Error) -> Box<Self> {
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
    /// The state of a call that is still to be given its id and signature.
    pub fn new(matcher: Rc<Matcher>, task: Task) -> Self {
        let (signature, (patience, staging, roomy_blocks)) =
            (Signature::zeroed(), Default::default());
        Self { matcher, task, id: 0, seed: 0, signature, patience, staging, roomy_blocks }
    }

    /// The same call, for messages that have another `signature`.
    pub(crate) fn with_signature(&self, signature: Signature) -> Self {
        let (patience, staging) = (self.patience.clone(), self.staging.clone());
        let (matcher, roomy_blocks) = (self.matcher.clone(), RefCell::default());
        Self { matcher, signature, patience, staging, roomy_blocks, ..*self }
    }

    /// Ready once the links have returned all of the call's buffers or, if given, all of `within`.
    #[inline(always)]
    pub fn poll_returned(&self, within: Option<Buf<'_>>) -> Poll<Outcome> {
        if self.matcher.has_no_loans() { Poll::Ready(Ok(())) } else { self.poll_loans(within) }
    }

    #[cold]
    fn poll_loans(&self, within: Option<Buf<'_>>) -> Poll<Outcome> {
        match self.matcher.take_failure(self.task) {
            Some((peer, error)) => Poll::Ready(Err(Fault::link(peer, error))),
            None if self.matcher.is_lent(self.task, within) => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    /// [`CallState::poll_returned`] as a future.
    #[inline]
    pub fn returned(&self, within: Option<Buf<'_>>) -> impl Future<Output = Outcome> {
        poll_fn(move |_| self.poll_returned(within))
    }

    /// Whether no link uses any part of `buf` now.
    #[inline(always)]
    pub(super) fn is_writable(&self, buf: Buf<'_>) -> bool {
        self.matcher.has_no_loans() || !self.matcher.is_lent(self.task, Some(buf))
    }
}
