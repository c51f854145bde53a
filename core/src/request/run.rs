//! A collective together with the future that runs it, which borrows from it.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use plenum_collectives::{
    Barrier, CallState, Collective, Communicator, Outcome, Rest, Started, device::GpuRequest,
    selection::Plan,
};

/// What an algorithm borrows.
pub(crate) struct Parts {
    pub(crate) call: CallState,
    pub(crate) collective: Collective,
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
    future: Option<Rest<'static>>,
    /// Never cloned: an `Rc` only because a `Box` may not be aliased.
    parts: Rc<Parts>,
}

impl Run {
    pub(super) fn new(call: CallState) -> Self {
        Self {
            future: None,
            parts: Rc::new(Parts {
                call,
                collective: Collective::Barrier(Barrier),
                comm: None,
                plan: None,
                gpu: None,
            }),
        }
    }

    #[inline]
    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Stops the algorithm, if it is running. Links may still be using buffers that it lent them.
    #[inline(always)]
    pub(crate) fn stop(&mut self) -> &mut Parts {
        if self.future.is_some() {
            self.drop_future();
        }
        // SAFETY: it is never cloned, and the future, which alone borrowed from it, is gone.
        unsafe { &mut *Rc::as_ptr(&self.parts).cast_mut() }
    }

    #[cold]
    fn drop_future(&mut self) {
        self.future = None;
    }

    /// Starts the planned algorithm, and a barrier after it if asked, and takes it as far as it goes.
    #[inline(always)]
    pub(super) fn start(&mut self, then_barrier: bool) -> Poll<Outcome> {
        // SAFETY: the parts do not move, and are changed or dropped only after the future is.
        let parts = unsafe { &*Rc::as_ptr(&self.parts) };
        let Parts { call, collective, .. } = parts;
        let comm = parts.comm();
        let work: Started = match (&parts.gpu, &parts.plan) {
            (None, Some(plan)) if !then_barrier => plan.start(call, comm, collective),
            (None, Some(plan)) => plan.start_with_barrier(call, comm, collective),
            (Some(gpu), _) => gpu.start(call, comm, collective, then_barrier).into(),
            (None, None) => unreachable!("a local call is not started"),
        };
        if work.is_done() {
            return call.poll_returned(None);
        }
        self.future = Some(work.into_future());
        self.poll()
    }

    /// Advances the algorithm. It is ready once that has returned, and no link uses its buffers.
    #[inline(never)]
    pub(crate) fn poll(&mut self) -> Poll<Outcome> {
        if let Some(future) = &mut self.future {
            let outcome =
                std::task::ready!(Pin::new(future).poll(&mut Context::from_waker(Waker::noop())));
            self.future = None;
            outcome?;
        }
        self.parts.call.poll_returned(None)
    }
}
