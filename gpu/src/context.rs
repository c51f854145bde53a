//! A context's GPU state, and the waits that no message ends.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::{Rc, Weak},
    task::Poll,
};

use plenum_collectives::{
    Ranks,
    p2p::{CallState, Matcher, Task},
};
use plenum_components::Result;
use rustc_hash::FxHashMap;

use crate::communicator::GpuCommunicator;

type Condition = dyn Fn() -> bool;

/// The ranks and, for triggered posts, the key of their team.
type CommunicatorKey = (Ranks, Option<u64>);

/// What the GPU calls of one context share.
#[derive(Default)]
pub struct GpuContext {
    /// Tasks to wake once their condition holds. If they were woken to test it themselves, the watchdog
    /// would take that for progress, and never report a stall.
    waiting: RefCell<Vec<(Task, Weak<Condition>)>>,
    communicators: RefCell<FxHashMap<CommunicatorKey, Rc<GpuCommunicator>>>,
    /// Connections that are being made. That allocates, which may wait for every stream, so it must not
    /// overlap `launches` or `held_streams`.
    pub(crate) set_ups: Counter,
    /// Ordinary calls on a stream. All ranks have posted them, so they will end.
    pub(crate) launches: Counter,
    /// Triggered calls on a stream, which may be waiting for a peer's post.
    pub(crate) held_streams: Counter,
}

/// Counts its living clones.
#[derive(Default, Clone)]
pub(crate) struct Counter(Rc<()>);

impl Counter {
    pub(crate) fn is_zero(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl GpuContext {
    /// Wakes each task whose condition holds.
    #[inline]
    pub fn progress(&self, matcher: &Matcher) {
        self.waiting.borrow_mut().retain(|(task, condition)| {
            let holds = condition.upgrade().map(|condition| condition());
            if holds == Some(true) {
                matcher.wake(*task);
            }
            holds == Some(false)
        });
    }

    /// Closes the GPU transports' connections. No call may be running.
    pub fn close(&self) {
        self.communicators.take();
    }

    /// The communicator for the triggered calls of `team`, or for the ordinary calls of these ranks.
    pub(crate) fn communicator(&self, ranks: &Ranks, team: Option<u64>) -> Rc<GpuCommunicator> {
        self.communicators.borrow_mut().entry((ranks.clone(), team)).or_default().clone()
    }

    /// Waits until `condition` holds or fails. Each `progress` tests it.
    pub(crate) async fn until(
        self: &Rc<Self>,
        call: &CallState,
        condition: impl Fn(&Self) -> Result<bool> + 'static,
    ) -> Result<()> {
        if condition(self)? {
            return Ok(());
        }
        let failure = Rc::new(Cell::new(None));
        let (context, noted) = (self.clone(), failure.clone());
        let has_ended: Rc<Condition> = Rc::new(move || {
            condition(&context).map_err(|error| noted.set(Some(error))).unwrap_or(true)
        });
        poll_fn(|_| match (has_ended(), failure.take()) {
            (_, Some(error)) => Poll::Ready(Err(error)),
            (true, None) => Poll::Ready(Ok(())),
            (false, None) => {
                if Rc::weak_count(&has_ended) == 0 {
                    self.waiting.borrow_mut().push((call.task, Rc::downgrade(&has_ended)));
                }
                Poll::Pending
            }
        })
        .await
    }
}
