//! What an algorithm is handed: its ranks, its parameters and its scratch memory.

use std::{future::poll_fn, pin::pin, task::Poll};

use plenum_components::mix;

use super::{
    call::{CallState, Outcome},
    fragments::{FragmentSizes, Fragments},
    matching::LinkId,
    started::Started,
};
use crate::{
    buffer::{Allocation, Buf},
    topology::{Endpoint, Topology},
};

/// The ranks that run one algorithm for one call, as one of them sees it. Its methods are the sends and
/// receives between them.
///
/// A send may return while a link still reads the buffer. Every method that writes waits for that, so
/// an algorithm need not think of it.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(crate) call: &'a CallState,
    pub(crate) topology: &'a Topology,
    pub(crate) tuning: &'a Tuning,
    /// A send matches only a receive of the same phase.
    pub(crate) phase: u64,
    /// The other rank of two, if it is known to have a channel on the plan's link.
    pub(super) other: Option<&'a Endpoint>,
}

/// The parameters that an algorithm runs with. Apart from the links' numbers, all ranks have the same.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) link: LinkId,
    /// The link to the ranks on this host, if that is not `link`.
    pub(crate) local_link: Option<LinkId>,
    pub(crate) fragment: FragmentSizes,
    /// Whether a sender with one receiver may write half of a payload to that one's memory.
    pub(crate) sender_writes: bool,
    /// How many fragments an alltoall sends a peer before it waits for one: at least one, and fewer
    /// than it may send without a credit.
    pub(crate) lead: usize,
    /// How many peers an alltoall talks to at once.
    pub(crate) window: usize,
    /// It talks to fewer if their blocks would add up to more than this.
    pub(crate) window_bytes: usize,
    /// The radix of the k-nomial algorithms.
    pub(crate) radix: usize,
    /// The most scratch that a flat algorithm works in. A longer message goes a slice at a time.
    pub(crate) scratch: usize,
    /// The segment of a hierarchical pipeline.
    pub(crate) segment: usize,
    /// How many segments of a one-way collective may go between two barriers.
    pub(crate) segments_ahead: usize,
    /// An output of this many bytes or more is written with non-temporal stores.
    pub(crate) streaming_threshold: usize,
}

impl<'a> Group<'a> {
    #[inline(always)]
    pub(crate) fn new(
        call: &'a CallState,
        topology: &'a Topology,
        tuning: &'a Tuning,
        phase: u64,
    ) -> Self {
        Self { call, topology, tuning, phase, other: None }
    }

    /// The same group with its peer looked up once and for all, if it is two ranks on shared memory.
    #[inline(always)]
    pub(crate) fn as_pair(self) -> Option<Self> {
        let is_pair = self.size() == 2 && self.rank() < 2;
        let other = is_pair.then(|| self.on_shared_memory(self.rank() ^ 1))??;
        Some(Self { other: Some(other), ..self })
    }

    /// The endpoint of `rank`, if the call runs on shared memory alone.
    #[inline(always)]
    pub(super) fn on_shared_memory(self, rank: usize) -> Option<&'a Endpoint> {
        let look_up = || self.topology.endpoints.get(rank).map(|endpoint| &**endpoint);
        self.other
            .or_else(|| look_up().filter(|endpoint| endpoint.has_channel_on(self.tuning.link)))
    }

    /// This process's rank.
    pub fn rank(self) -> usize {
        self.topology.rank
    }

    /// The number of ranks.
    pub fn size(self) -> usize {
        self.topology.peers.len()
    }

    /// Every other rank, starting after this one, so that the ranks do not all address rank 0 first.
    #[inline(always)]
    pub(crate) fn others(self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (rank, size) = (self.rank(), self.size());
        (1..size).map(move |ahead| match rank + ahead {
            _ if size == 2 => rank ^ 1,
            next if next < size => next,
            next => next - size,
        })
    }

    /// The same ranks, in a phase of their own. Two ranks that make several transfers in one direction
    /// give each its own `number`, because messages may overtake each other.
    #[inline]
    pub fn phase(self, number: usize) -> Self {
        let phase = mix(self.phase, number as u64);
        debug_assert!(phase != self.phase, "its messages would be taken for those of its parent");
        Self { phase, ..self }
    }

    /// How a transfer of `total` bytes is cut, if its elements have `unit` bytes.
    pub(crate) fn fragments(self, total: usize, unit: usize) -> Fragments {
        self.tuning.fragment.cut(total, unit)
    }

    /// Runs two futures at once. They must use different phases.
    pub async fn join(
        self,
        first: impl Future<Output = Outcome>,
        second: impl Future<Output = Outcome>,
    ) -> Outcome {
        // If one of them spun on a receive, it would only keep the other waiting.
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

    /// The rest of an operation that could not finish at once.
    #[inline(always)]
    pub(crate) fn later<F>(self, rest: impl FnOnce() -> F) -> Started<'a>
    where
        F: Future<Output = Outcome> + 'a,
    {
        Started::later(self.call, rest)
    }

    /// Marks `buf` as written once and not read again, in a call that writes `total` such bytes. When
    /// those would not fit the cache anyway, they bypass it.
    pub(crate) fn output<'b>(self, buf: Buf<'b>, total: usize) -> Buf<'b> {
        if total >= self.tuning.streaming_threshold { buf.streaming() } else { buf }
    }

    /// Host memory for the algorithm's own use.
    #[inline(always)]
    pub(crate) fn scratch(self, bytes: usize) -> Outcome<Scratch<'a>> {
        let memory = if bytes > 0 { Some(self.call.matcher.pool.take(bytes)?) } else { None };
        Ok(Scratch { call: self.call, memory })
    }

    /// Scratch that starts as a copy of `bytes`.
    pub fn scratch_from(self, bytes: &[u8]) -> Outcome<Scratch<'a>> {
        self.scratch(bytes.len()).inspect(|scratch| scratch.buf().copy_from_slice(bytes))
    }
}

/// An algorithm's own memory. If it is dropped while a link still uses it, it is freed only afterwards.
pub struct Scratch<'a> {
    call: &'a CallState,
    pub(super) memory: Option<Allocation>,
}

impl Scratch<'_> {
    /// Copies it to `dst`, of the same length.
    pub fn copy_to(&self, dst: &mut [u8]) {
        dst.copy_from_slice(self.buf().bytes());
    }

    /// The memory.
    #[inline(always)]
    pub fn buf(&self) -> Buf<'_> {
        self.memory.as_ref().map_or(Buf::EMPTY, Allocation::buf)
    }
}

impl Drop for Scratch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.memory.is_some()
            && !self.call.matcher.has_no_loans()
            && let Some(memory) = self.memory.take()
        {
            self.call.matcher.retire(self.call.task, memory);
        }
    }
}
