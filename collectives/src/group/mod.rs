//! What an algorithm works with: its members, and transfers between them.
//!
//! Transfers between two members match by step, so a pair that exchanges several times in one
//! algorithm gives each exchange its own [`Group::step`]. A send may return while a link still reads
//! the buffer; every operation that writes waits for that, so algorithms need not think of it.

mod eager;
mod message;
mod pieces;
mod transfer;

use std::{
    future::poll_fn,
    pin::pin,
    task::{Poll, ready},
};

pub use eager::{Rest, Started};
pub(crate) use eager::{Work, steps};
pub(crate) use message::Message;
pub(crate) use pieces::{Piece, Pieces};

use crate::{
    Buf, CallState, Collective, Communicator, Outcome,
    pool::{Block, Boxed},
    selection::{Plan, Tuning},
};
use plenum_components::{error, mix};
use plenum_kernels::Reduction;

/// The step of the barrier that ends a call, which no algorithm uses.
const CLOSING_BARRIER: usize = usize::MAX / 2;

/// The members that run one algorithm for one call, seen from one of them.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    call: &'a CallState,
    comm: &'a Communicator,
    tuning: &'a Tuning,
    step: u64,
}

impl Plan {
    #[inline]
    pub(crate) fn group<'a>(&'a self, call: &'a CallState, comm: &'a Communicator) -> Group<'a> {
        Group { call, comm, tuning: &self.tuning, step: call.seed }
    }

    /// Starts `collective` on `shape`. A short one may run to its end at once.
    #[inline(always)]
    pub fn start<'a>(
        &'a self,
        call: &'a CallState,
        comm: &'a Communicator,
        collective: &'a Collective,
    ) -> Started<'a> {
        (self.algorithm.start)(call, comm, &self.tuning, call.seed, collective)
    }

    /// As [`Choice::start`], followed by a barrier.
    #[cold]
    pub fn start_with_barrier<'a>(
        &'a self,
        call: &'a CallState,
        comm: &'a Communicator,
        collective: &'a Collective,
    ) -> Started<'a> {
        let group = self.group(call, comm);
        group.later(|| async move {
            self.start(call, comm, collective).await?;
            group.step(CLOSING_BARRIER).stage(comm, Collective::Barrier(crate::Barrier)).await
        })
    }
}

impl<'a> Group<'a> {
    #[inline(always)]
    pub(crate) fn new(
        call: &'a CallState,
        comm: &'a Communicator,
        tuning: &'a Tuning,
        step: u64,
    ) -> Self {
        Self { call, comm, tuning, step }
    }

    #[inline]
    pub(crate) fn rank(self) -> usize {
        self.comm.rank()
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.comm.size()
    }

    pub(crate) fn call(self) -> &'a CallState {
        self.call
    }

    pub(crate) fn comm(self) -> &'a Communicator {
        self.comm
    }

    pub(crate) fn tuning(self) -> &'a Tuning {
        self.tuning
    }

    /// Every other member, starting after this one, so that no member is everybody's first.
    #[inline(always)]
    pub(crate) fn others(self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (rank, size) = (self.rank(), self.size());
        (1..size)
            .map(move |ahead| if rank + ahead < size { rank + ahead } else { rank + ahead - size })
    }

    /// The same members, for transfers that match only those of the same `step`.
    #[inline]
    pub(crate) fn step(self, step: usize) -> Self {
        let derived = mix(self.step, step as u64);
        debug_assert!(derived != self.step, "its messages would be taken for those of its parent");
        Self { step: derived, ..self }
    }

    /// Runs `collective` among the members of `shape`, by whichever algorithm suits them.
    pub(crate) fn stage(
        self,
        comm: &Communicator,
        collective: Collective,
    ) -> impl Future<Output = Outcome> {
        self.stage_abreast(1, comm, collective)
    }

    /// As [`Group::stage`], for one of `count` like stages that share the same wires. Its algorithm
    /// is chosen for the bytes of them all.
    pub(crate) async fn stage_abreast(
        self,
        count: usize,
        comm: &Communicator,
        collective: Collective,
    ) -> Outcome {
        if comm.size() == 1 {
            poll_fn(|_| self.call.poll_returned(None)).await?;
            return Ok(collective.run_alone()?);
        }
        let (kind, bytes) = collective.kind_and_bytes(comm.size());
        let choice = comm.score_map().choose_stage(kind, bytes * count);
        let choice = choice.ok_or_else(|| error!(Unsupported, "no transport offers {kind}"))?;
        (choice.algorithm.start)(self.call, comm, &choice.tuning, self.step, &collective).await
    }

    /// Runs two strands of work at once. They must use different steps.
    pub(crate) async fn join(
        self,
        first: impl Future<Output = Outcome>,
        second: impl Future<Output = Outcome>,
    ) -> Outcome {
        // One strand spinning would only keep the other waiting.
        self.call.patience.take();
        let (mut first, mut second) = (pin!(first), pin!(second));
        let mut done = [false; 2];
        poll_fn(|context| {
            done[0] = done[0] || first.as_mut().poll(context)?.is_ready();
            done[1] = done[1] || second.as_mut().poll(context)?.is_ready();
            if done == [true; 2] { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    #[inline]
    pub(crate) fn boxed<F: Future<Output = Outcome> + 'a>(
        self,
        make: impl FnOnce() -> F,
    ) -> Boxed<'a, Outcome> {
        Boxed::new(&self.call.matcher.pool, make)
    }

    /// Marks `buf` as written once and not read again, in a call that writes `total` such bytes.
    /// When they would not fit the cache anyway, they bypass it.
    #[inline]
    pub(crate) fn output(self, buf: Buf, total: usize) -> Buf {
        if total >= self.tuning.streaming_threshold { buf.streaming() } else { buf }
    }

    /// Copies `src` to `dst`, unless they are the same.
    #[inline(always)]
    pub(crate) fn copy(self, dst: Buf, src: Buf) -> Started<'a> {
        if dst.start() == src.start() || self.call.is_writable(dst) {
            return self.ended(dst.fill(src));
        }
        self.later(move || async move {
            self.call.returned(dst).await?;
            Ok(dst.fill(src)?)
        })
    }

    /// Reduces up to `MAX_FOLD` `inputs`, in order, into `dst`, which may be one of them.
    #[inline]
    pub(crate) fn fold(
        self,
        reduction: &Reduction,
        dst: Buf,
        inputs: &[Buf],
    ) -> impl Future<Output = Outcome> {
        poll_fn(move |_| {
            ready!(self.call.poll_returned(Some(dst)))?;
            Poll::Ready(Ok(dst.fold(reduction, inputs)?))
        })
    }

    /// Private memory for the algorithm.
    #[inline(always)]
    pub(crate) fn scratch(self, bytes: usize) -> Scratch<'a> {
        Scratch { call: self.call, block: (bytes > 0).then(|| self.call.matcher.pool.take(bytes)) }
    }
}

/// Private memory that outlives its owner for as long as a link still uses it.
pub(crate) struct Scratch<'a> {
    call: &'a CallState,
    block: Option<Block>,
}

impl Scratch<'_> {
    #[inline(always)]
    pub(crate) fn buf(&self) -> Buf {
        self.block.as_ref().map_or(Buf::EMPTY, Block::buf)
    }

    /// The memory itself, once no link uses it.
    fn into_block(mut self) -> Option<Block> {
        self.block.take()
    }
}

impl Drop for Scratch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.block.is_some()
            && !self.call.matcher.has_no_loans()
            && let Some(block) = self.block.take()
        {
            self.call.matcher.retire(self.call.task, block);
        }
    }
}
