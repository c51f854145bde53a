//! A collective together with the future that runs it, which borrows from it.

use std::{
    mem::{ManuallyDrop, forget, replace},
    rc::Rc,
    task::Poll,
};

use plenum_collectives::{
    Barrier, Collective, Communicator, Plan,
    p2p::{CallState, Outcome, Started},
};
use plenum_components::{cold_path, outlined};
use plenum_gpu::GpuRequest;

/// What an algorithm borrows.
///
/// A free request keeps the communicator and the plan of its last call, since the next often has the same. Its
/// collective owns no memory.
pub(crate) struct Parts {
    pub(crate) call: CallState,
    /// Its buffers last until the request has finished, by the contract of `Team::init`.
    pub(crate) collective: Collective<'static>,
    pub(super) comm: Option<Rc<Communicator>>,
    /// `None` for a call that needs no peer: the team has one member, or there are no bytes.
    pub(crate) plan: Option<Rc<Plan>>,
    /// `None` for a call that involves no GPU.
    pub(crate) gpu: Option<Box<GpuRequest>>,
}

impl Parts {
    /// The communicator of an initialised request: its team's, or its active set's.
    #[inline(always)]
    pub(crate) fn comm(&self) -> &Communicator {
        self.comm.as_deref().expect("init set it")
    }

    /// Gives a free request its collective. There is nothing to drop.
    #[inline(always)]
    pub(crate) fn set_collective(&mut self, collective: ManuallyDrop<Collective<'static>>) {
        forget(replace(&mut self.collective, ManuallyDrop::into_inner(collective)));
    }

    #[inline(always)]
    pub(crate) fn set_plan(&mut self, comm: &Rc<Communicator>, plan: Option<&Rc<Plan>>) {
        share(&mut self.comm, Some(comm));
        share(&mut self.plan, plan);
    }
}

/// Makes `kept` a clone of `wanted`, unless it is one already.
#[inline(always)]
fn share<T>(kept: &mut Option<Rc<T>>, wanted: Option<&Rc<T>>) {
    let address = |shared: Option<&Rc<T>>| shared.map(Rc::as_ptr);
    if address(kept.as_ref()) != address(wanted) {
        cold_path();
        *kept = wanted.cloned();
    }
}

pub(crate) struct Run {
    /// Borrows `parts`, so it is declared and dropped first.
    future: Started<'static>,
    /// Never cloned: an `Rc` only because a `Box` may not be aliased.
    parts: Rc<Parts>,
}

impl Run {
    pub(super) fn new(call: CallState) -> Self {
        let collective = Collective::Barrier(Barrier);
        let parts = Parts { call, collective, comm: None, plan: None, gpu: None };
        Self { future: Started::DONE, parts: Rc::new(parts) }
    }

    #[inline]
    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Stops the algorithm, if it is running. Links may still be using buffers that it lent them.
    #[inline(always)]
    pub(crate) fn stop(&mut self) -> &mut Parts {
        if !self.future.is_done() {
            self.drop_future();
        }
        // SAFETY: it is never cloned, and the future, which alone borrowed from it, is gone.
        unsafe { &mut *Rc::as_ptr(&self.parts).cast_mut() }
    }

    /// The parts, unless the algorithm is running.
    #[inline(always)]
    pub(crate) fn idle_parts(&mut self) -> Option<&mut Parts> {
        if self.future.is_done() { Some(self.stop()) } else { None }
    }

    /// Takes over `work`, which has been started for `collective` on `comm` with the usual plan.
    ///
    /// # Safety
    /// Of the parts, which are those of a free request, `work` borrows only the call state.
    pub(crate) unsafe fn adopt(
        &mut self,
        comm: &Rc<Communicator>,
        collective: Collective<'static>,
        work: Started<'static>,
    ) {
        let parts = Rc::as_ptr(&self.parts).cast_mut();
        // SAFETY: it is never cloned, and nothing borrows these three fields.
        unsafe {
            share(&mut (*parts).plan, comm.plan_if_any((*parts).call.signature));
            share(&mut (*parts).comm, Some(comm));
            (*parts).collective = collective;
        }
        self.future = work;
    }

    #[cold]
    fn drop_future(&mut self) {
        self.future = Started::DONE;
    }

    /// Starts the planned algorithm, and a barrier after it if asked. Says whether it has ended well at once.
    /// If not, it must be polled.
    #[inline(always)]
    pub(super) fn start(&mut self, then_barrier: bool) -> bool {
        // SAFETY: the parts do not move, and are changed or dropped only after the future is.
        let parts = unsafe { &*Rc::as_ptr(&self.parts) };
        let (Parts { call, collective, plan, gpu, .. }, comm) = (parts, parts.comm());
        let work = match (gpu, plan.as_deref()) {
            (None, Some(plan)) => plan.start(call, comm, collective, then_barrier),
            (Some(gpu), plan) => {
                outlined(move || plenum_gpu::start(gpu, call, comm, plan, collective, then_barrier))
            }
            (None, None) => unreachable!("a local call is not started"),
        };
        if work.is_done() {
            return call.matcher.has_no_loans();
        }
        outlined(move || self.future = work);
        false
    }

    /// Advances the algorithm. It is ready once that has returned, and no link uses its buffers.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Poll<Outcome> {
        self.future.advance(&self.parts.call)
    }
}
