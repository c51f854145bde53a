//! The vote on whether all ranks use a GPU at all, which spares a job on host memory a vote in each call.
//!
//! A team's calls are numbered alike on all ranks, and cut into spans that double up to [`LONGEST`]. The
//! ranks hold this vote once for each span. If some have not used a GPU yet, no call of the span votes on
//! its buffers. Calls may be posted in any order, so the vote has a call id of its own, and each rank
//! runs it in whichever of the span's calls needs it first.

use std::{cell::Cell, rc::Rc};

use plenum_collectives::{
    Barrier, Collective, Communicator, Plan,
    p2p::{CallState, Outcome},
};
use plenum_components::device::Services;

use crate::{context::GpuContext, control::Control, driver::gpu};

const LONGEST: u64 = 256;

/// The vote for one span of calls, and its result.
pub struct UsageVote {
    id: u64,
    seed: u64,
    has_begun: Cell<bool>,
    all_use_gpus: Cell<Option<bool>>,
}

impl UsageVote {
    /// The first number of the span that has the call with `number`.
    pub fn span_of(number: u64) -> u64 {
        let len = number.checked_ilog2().map_or(1, |log| LONGEST.min(1 << log));
        number & !(len - 1)
    }

    /// A vote whose messages have `id` and `seed`, which no call may have.
    pub fn new(id: u64, seed: u64) -> Rc<Self> {
        Rc::new(Self { id, seed, has_begun: Cell::new(false), all_use_gpus: Cell::new(None) })
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.all_use_gpus.get() == Some(false)
    }

    /// Whether all ranks use a GPU.
    pub(crate) async fn result(
        self: &Rc<Self>,
        context: &Rc<GpuContext>,
        call: &CallState,
        comm: &Communicator,
        plan: &Plan,
    ) -> Outcome<bool> {
        if !self.has_begun.replace(true) {
            log::debug!("asking whether all ranks use a GPU");
            let mut own = CallState::new(call.matcher.clone(), call.task);
            (own.id, own.seed) = (self.id, self.seed);
            own.signature = Collective::Barrier(Barrier).check(comm.rank(), comm.size())?;
            let some_do_not = Control::new(&own, comm, plan).any(gpu().identity().is_err()).await?;
            self.all_use_gpus.set(Some(!some_do_not));
        }
        let vote = self.clone();
        context.until(call, move |_| Ok(vote.all_use_gpus.get().is_some())).await?;
        Ok(!self.is_lost())
    }
}
