//! What a request carries when a GPU may be involved.

use std::{
    cell::Cell,
    rc::Rc,
    thread::{self, ThreadId},
    time::Duration,
};

use super::{
    Router, Services, Stream, UsageVote, describe::Whereabouts, route::Route, staging::gpu,
};
use crate::{Boxed, CallState, Collective, Communicator, Outcome, Signature};
use plenum_components::Result;

/// What a request needs beyond its collective when it has GPU memory, votes, or is triggered.
pub struct GpuRequest {
    pub(super) request: RequestInfo,
    /// An error here fails the call on all members, which a refusal would not.
    whereabouts: Result<Whereabouts>,
    trigger: Cell<Option<Trigger>>,
    pub(super) has_run: Cell<bool>,
    /// A persistent request keeps its buffers, so one lost vote stands for all its runs.
    pub(super) has_lost_vote: Cell<bool>,
    pub(super) is_unplaced: Cell<bool>,
    pub(super) served_by: Cell<Option<(&'static str, &'static str)>>,
}

/// What the engine knows about a request.
pub struct RequestInfo {
    /// The GPU transports of its team.
    pub router: Rc<Router>,
    /// The key of its team, or `None` on an active set. Sends and receives come in any order, so they
    /// cannot stop to set up a lane, and are staged.
    pub team: Option<u64>,
    /// The survey that covers it, if it has a number.
    pub survey: Option<Rc<UsageVote>>,
    /// The caller's timeout.
    pub timeout: Option<Duration>,
    /// The label of its team, if this member traces its calls.
    pub trace: Option<u32>,
}

/// The stream that a call was posted on.
#[derive(Clone, Copy)]
pub(super) struct Trigger {
    pub(super) stream: Stream,
    /// The thread that posted it, if the handle means another stream on any other.
    pub(super) owner: Option<ThreadId>,
}

impl Trigger {
    pub(super) fn is_within_reach(self) -> bool {
        self.owner.is_none_or(|owner| owner == thread::current().id())
    }
}

impl GpuRequest {
    /// Finds where the buffers are. The process must [have a GPU](super::is_present).
    pub fn new(request: RequestInfo, collective: &mut Collective) -> Self {
        let (trigger, has_run, has_lost_vote, is_unplaced, served_by) = Default::default();
        let whereabouts = collective.locate();
        Self { request, whereabouts, trigger, has_run, has_lost_vote, is_unplaced, served_by }
    }

    /// Whether an ordinary post of it differs from one in a process with no GPU.
    pub fn is_needed(&self, signature: Signature, persistent: bool) -> bool {
        let is_excused = self.request.survey.as_ref().is_some_and(|survey| survey.has_said_no());
        self.whereabouts.as_ref().map_or(true, |found| found.on_gpu)
            || (self.may_vote(signature) && (persistent || !is_excused))
    }

    pub(super) fn may_vote(&self, signature: Signature) -> bool {
        self.request.team.is_some()
            && !self.has_lost_vote.get()
            && self.request.router.is_worth_a_vote(signature.kind(), signature.bytes())
    }

    /// Makes the next post, which is this thread's, follow the work on `stream`.
    pub fn set_stream(&self, stream: Stream) -> Result<()> {
        let owner = gpu().adopt(stream)?.then(|| thread::current().id());
        self.trigger.set(Some(Trigger { stream, owner }));
        Ok(())
    }

    /// Whether the call is not yet on its stream, so that the thread that posted it must make progress.
    pub fn is_unplaced(&self) -> bool {
        self.is_unplaced.get()
    }

    /// The GPU transport and algorithm of its last run, if it had one.
    pub fn served_by(&self) -> Option<(&'static str, &'static str)> {
        self.served_by.get()
    }

    /// Starts `collective`. Nothing happens until the result is polled.
    pub fn start<'a>(
        &'a self,
        call: &'a CallState,
        comm: &'a Communicator,
        collective: &'a Collective,
        then_barrier: bool,
    ) -> Boxed<'a, Outcome> {
        let trigger = self.trigger.take();
        self.is_unplaced.set(trigger.is_some());
        self.served_by.set(None);
        Boxed::new(&call.matcher.pool, || async move {
            let (kind, bytes) = (call.signature.kind(), call.signature.bytes());
            let host =
                comm.score_map().choose(kind, bytes).filter(|_| comm.size() > 1).map(Rc::as_ref);
            let found = self.whereabouts.as_ref().map_err(Clone::clone)?;
            let route = Route { errand: self, call, comm, collective, host, found, then_barrier };
            match trigger {
                Some(trigger) => route.run_triggered(trigger).await,
                None => route.run_ordinary().await,
            }
        })
    }
}
