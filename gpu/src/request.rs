//! What a request carries when a GPU may be involved.

use std::{
    cell::Cell,
    rc::Rc,
    thread::{self, ThreadId},
    time::Duration,
};

use plenum_collectives::{Collective, Plan};
use plenum_components::{
    Result,
    device::{Services, Stream},
};

use crate::{
    buffers::{self, Buffers},
    context::GpuContext,
    driver::gpu,
    usage_vote::UsageVote,
};

/// What a request needs beyond its collective when it has GPU memory, votes, or is triggered.
pub struct GpuRequest {
    pub(crate) info: RequestInfo,
    /// An error is kept for the run, where it fails the call on all ranks. Refusing init on this rank
    /// alone would leave the others waiting.
    pub(crate) buffers: Result<Buffers>,
    pub(crate) trigger: Cell<Option<Trigger>>,
    pub(crate) has_run: Cell<bool>,
    /// A persistent request keeps its buffers, so one lost vote stands for all its runs.
    pub(crate) has_lost_vote: Cell<bool>,
    pub(crate) is_off_stream: Cell<bool>,
    pub(crate) served_by: Cell<Option<(&'static str, &'static str)>>,
}

/// What the core knows about a request.
pub struct RequestInfo {
    /// The GPU state of its context.
    pub context: Rc<GpuContext>,
    /// The key of its team, or `None` on an active set. Those are sends and receives, which come in any
    /// order and so cannot stop to set up a communicator. They are always staged.
    pub team: Option<u64>,
    /// The vote that covers it, if it is a numbered call.
    pub usage_vote: Option<Rc<UsageVote>>,
    /// The caller's timeout.
    pub timeout: Option<Duration>,
    /// The label of its team, if this rank traces its calls.
    pub trace: Option<u32>,
}

/// The stream that a call was posted on.
#[derive(Clone, Copy)]
pub(crate) struct Trigger {
    pub(crate) stream: Stream,
    /// For a per-thread default stream, the thread that posted the call.
    pub(crate) owner: Option<ThreadId>,
}

impl Trigger {
    /// Whether the handle means the caller's stream on the current thread.
    pub(crate) fn is_usable_here(self) -> bool {
        self.owner.is_none_or(|owner| owner == thread::current().id())
    }
}

impl GpuRequest {
    /// Finds where the buffers are. The process must [have a GPU](crate::is_present).
    pub fn new(info: RequestInfo, collective: &mut Collective<'_>) -> Self {
        let (trigger, has_run, has_lost_vote, is_off_stream, served_by) = Default::default();
        let buffers = buffers::locate(collective);
        Self { info, buffers, trigger, has_run, has_lost_vote, is_off_stream, served_by }
    }

    /// Whether the request needs the GPU path when it is posted with no stream.
    pub fn is_needed(&self, plan: Option<&Plan>, persistent: bool) -> bool {
        let is_spared = self.info.usage_vote.as_ref().is_some_and(|vote| vote.is_lost());
        self.buffers.as_ref().map_or(true, |buffers| buffers.on_gpu)
            || (self.may_vote(plan) && (persistent || !is_spared))
    }

    pub(crate) fn may_vote(&self, plan: Option<&Plan>) -> bool {
        self.info.team.is_some()
            && !self.has_lost_vote.get()
            && plan.is_some_and(|plan| plan.is_worth_a_vote)
    }

    /// Makes the next post, which is this thread's, follow the work on `stream`.
    pub fn set_stream(&self, stream: Stream) -> Result<()> {
        let owner = gpu().adopt(stream)?.then(|| thread::current().id());
        self.trigger.set(Some(Trigger { stream, owner }));
        Ok(())
    }

    /// Whether a triggered call is not yet on its stream, so that its thread must go on making progress.
    pub fn is_off_stream(&self) -> bool {
        self.is_off_stream.get()
    }

    /// The GPU transport and algorithm of its last run, if it had one.
    pub fn served_by(&self) -> Option<(&'static str, &'static str)> {
        self.served_by.get()
    }
}
