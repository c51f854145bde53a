//! Blocking calls on the short path, which have no request unless they have to wait for long.
//!
//! Such a call borrows the call state of the first free request, its team's plan, and its collective from the
//! caller's stack. If it ends at once, there is nothing to undo. If not, that request *adopts* it.

use std::{mem::transmute, ptr::NonNull};

use plenum_collectives::{Collective, Signature, p2p::Started};
use plenum_components::{cold_path, outlined};

use super::state::ContextState;
use crate::{
    gpu,
    options::Options,
    request::Handle,
    team::{TeamId, TeamState},
};

/// One call in so many ends with a poll. A program whose calls all end at once would otherwise never run the
/// watchdog, which alone finds a stray message.
const CALLS_PER_PROGRESS: u64 = 1024;

/// What has become of a blocking call that was offered the short path.
pub(crate) enum Attempt<R> {
    /// Nothing has been done.
    Declined,
    Succeeded,
    /// It has not ended at once, and is now this request.
    Posted(R),
}

impl ContextState {
    /// Starts `collective`, which has passed its check with `signature`, unless the short path is closed to it.
    ///
    /// # Safety
    /// The collective owns no memory. It must stay where it is until its request, if it gets one, has ended.
    #[inline(always)]
    pub(crate) unsafe fn attempt(
        &mut self,
        id: TeamId,
        collective: &Collective<'_>,
        signature: Signature,
    ) -> Attempt<NonNull<Handle>> {
        if self.allows_short_path()
            && !gpu::is_present()
            && let TeamState { failure: None, key, label, comm, numbering, .. } =
                &mut self.teams[id]
            && let Some(plan) = comm.plan_if_any(signature)
            && let Some(request) = self.requests.first_free()
            && let Some(parts) = request.run.idle_parts()
        {
            let (call_id, then_barrier) = numbering.next(*key, signature, 0, &Options::BLOCKING);
            let record = self.recorder.begin(call_id, signature, *key, *label);
            let call = &mut parts.call;
            (call.id, call.seed, call.signature) = (call_id.id, call_id.seed, signature);
            call.patience.set(self.progress.patience);
            // SAFETY: the request that adopts the work keeps the communicator and the plan, and the caller
            // keeps the collective.
            let work = unsafe {
                transmute::<Started<'_>, Started<'static>>(plan.start(
                    call,
                    comm,
                    collective,
                    then_barrier,
                ))
            };
            if work.is_done() && self.matcher.has_no_loans() {
                record.end(true);
                if record.order.is_multiple_of(CALLS_PER_PROGRESS) {
                    outlined(|| self.progress());
                }
                return Attempt::Succeeded;
            }
            // SAFETY: the caller's promise.
            return Attempt::Posted(unsafe { self.adopt(id, collective, work, then_barrier) });
        }
        cold_path();
        Attempt::Declined
    }

    /// Makes the first free request what init and post would have made it, and leaves the rest of the `work` to it.
    ///
    /// # Safety
    /// As for [`Self::attempt`].
    #[cold]
    #[inline(never)]
    unsafe fn adopt(
        &mut self,
        id: TeamId,
        collective: &Collective<'_>,
        work: Started<'static>,
        then_barrier: bool,
    ) -> NonNull<Handle> {
        let team = &mut self.teams[id];
        let request = self.requests.first_free().expect("the call runs in it");
        // SAFETY: it owns nothing, so it may be copied, and the work borrows only the request's call state.
        unsafe { request.run.adopt(&team.comm, std::mem::transmute_copy(collective), work) };
        request.assign(id, team, then_barrier, &Options::BLOCKING);
        request.record = self.recorder.latest();
        let (handle, next) = (NonNull::from(&*request.handle), request.next_free);
        let task = self.requests.take_first_free(next);
        self.continue_in_flight(task);
        handle
    }
}
