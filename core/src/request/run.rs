//! A collective together with the future that runs it, which borrows from it.

use std::{rc::Rc, task::Poll};

use plenum_collectives::{
    Barrier, Collective, Communicator, Plan,
    p2p::{CallState, Outcome, Started},
};
use plenum_gpu::GpuRequest;

/// What an algorithm borrows.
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

    #[cold]
    pub(super) fn free_collective(&mut self) {
        self.collective = Collective::Barrier(Barrier);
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

    #[cold]
    fn drop_future(&mut self) {
        self.future = Started::DONE;
    }

    /// Starts the planned algorithm, and a barrier after it if asked, and takes it as far as it goes.
    #[inline(always)]
    pub(super) fn start(&mut self, then_barrier: bool) -> Poll<Outcome> {
        // SAFETY: the parts do not move, and are changed or dropped only after the future is.
        let parts = unsafe { &*Rc::as_ptr(&self.parts) };
        let (Parts { call, collective, plan, gpu, .. }, comm) = (parts, parts.comm());
        let work = match (gpu, plan.as_deref()) {
            (None, Some(plan)) => plan.start(call, comm, collective, then_barrier),
            (Some(gpu), plan) => plenum_gpu::start(gpu, call, comm, plan, collective, then_barrier),
            (None, None) => unreachable!("a local call is not started"),
        };
        if work.is_done() {
            return call.poll_returned(None);
        }
        self.future = work;
        self.poll()
    }

    /// Advances the algorithm. It is ready once that has returned, and no link uses its buffers.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Poll<Outcome> {
        self.future.advance(&self.parts.call)
    }
}
