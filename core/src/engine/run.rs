//! A collective together with the future that runs it, which borrows from it.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use plenum_components::{Barrier, Boxed, Call, Collective, Outcome, Shape, device::Errand};

/// What an algorithm borrows.
pub(crate) struct Parts {
    pub(crate) call: Call,
    pub(super) collective: Collective,
    pub(crate) shape: Option<Rc<Shape>>,
    /// `None` for a call that no GPU has a bearing on.
    pub(super) errand: Option<Box<Errand>>,
}

pub(crate) struct Run {
    /// Borrows `parts`, so it is declared and dropped first.
    future: Option<Boxed<'static, Outcome>>,
    /// Never cloned: an `Rc` only because a `Box` may not be aliased.
    parts: Rc<Parts>,
}

impl Run {
    pub(super) fn new(call: Call) -> Self {
        Self {
            future: None,
            parts: Rc::new(Parts {
                call,
                collective: Collective::Barrier(Barrier),
                shape: None,
                errand: None,
            }),
        }
    }

    #[inline]
    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Stops the algorithm, if it is running. Links may still be using buffers that it lent them.
    #[inline(always)]
    pub(super) fn stop(&mut self) -> &mut Parts {
        self.future = None;
        Rc::get_mut(&mut self.parts).expect("it is never cloned")
    }

    /// Starts the algorithm that the shape's table names, and a barrier after it if asked.
    #[inline]
    pub(super) fn start(&mut self, then_barrier: bool) {
        // SAFETY: the parts do not move, and are changed or dropped only after the future is.
        let Parts { call, collective, shape, errand } = unsafe { &*Rc::as_ptr(&self.parts) };
        let shape = shape.as_deref().expect("init set it");
        if let Some(errand) = errand {
            self.future = Some(errand.start(call, shape, collective, then_barrier));
            return;
        }
        let choice = shape
            .table()
            .choose(call.signature.kind(), call.signature.bytes())
            .expect("init found it");
        self.future = Some(if then_barrier {
            choice.start_with_barrier(call, shape, collective)
        } else {
            choice.start(call, shape, collective)
        });
    }

    /// Advances the algorithm. It is ready once that has returned and so have all its buffers.
    #[inline]
    pub(super) fn poll(&mut self) -> Poll<Outcome> {
        if let Some(future) = &mut self.future {
            let outcome =
                std::task::ready!(Pin::new(future).poll(&mut Context::from_waker(Waker::noop())));
            self.future = None;
            outcome?;
        }
        self.parts.call.poll_returned(None)
    }
}
