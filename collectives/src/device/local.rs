//! A context's GPU state, and the waits that no message ends.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::{Rc, Weak},
    task::Poll,
};

use rustc_hash::FxHashMap;

use super::{Services, Stream, lane::Lane, staging::gpu};
use crate::{
    Buf, CallState, Ranks,
    matching::{Matcher, Task},
    pool::Block,
};
use plenum_components::Result;

type Condition = dyn Fn() -> bool;

/// The members and, for triggered posts, the team.
type LaneKey = (Ranks, Option<u64>);

#[derive(Default)]
pub(crate) struct Local {
    /// Tasks to wake once their condition holds. Waking them to look would hide a stall.
    watchers: RefCell<Vec<(Task, Weak<Condition>)>>,
    /// The last payload that was brought to the host, for its next receiver.
    staged: Cell<Option<(Task, Buf, Block)>>,
    pub(super) lanes: RefCell<FxHashMap<LaneKey, Rc<Lane>>>,
    /// Connections being made. That may wait for every stream, so it keeps clear of the next two.
    pub(super) set_ups: Count,
    /// Ordinary calls on a stream. All members have posted them, so they will end.
    pub(super) launches: Count,
    /// Triggered calls on a stream, which may be waiting for a peer's post.
    pub(super) held_streams: Count,
    /// The tasks that have closed a [`Gate`].
    gated: RefCell<Vec<Task>>,
}

/// Counts the clones that it has handed out.
#[derive(Default, Clone)]
pub(super) struct Count(Rc<()>);

impl Count {
    pub(super) fn is_zero(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl Local {
    /// Gives `wake` each task whose condition holds.
    #[inline]
    pub(crate) fn look(&self, mut wake: impl FnMut(Task)) {
        self.watchers.borrow_mut().retain(|(task, condition)| {
            let holds = condition.upgrade().map(|condition| condition());
            if holds == Some(true) {
                wake(*task);
            }
            holds == Some(false)
        });
    }

    pub(crate) fn is_gated(&self, task: Task) -> bool {
        self.gated.borrow().contains(&task)
    }

    pub(crate) fn close(&self) {
        self.lanes.take();
    }
}

impl Matcher {
    /// A copy of `payload` on the host, which lasts for as long as a link uses it.
    #[cold]
    pub(crate) fn stage(&self, task: Task, payload: Buf, repeated: bool) -> Result<Buf> {
        let block = match self.device.staged.take() {
            Some((owner, last, block))
                if repeated
                    && (owner, last.start(), last.len())
                        == (task, payload.start(), payload.len()) =>
            {
                block
            }
            stale => {
                if let Some((owner, _, block)) = stale {
                    self.retire(owner, block);
                }
                let block = self.pool.take(payload.len());
                block.buf().fill(payload)?;
                block
            }
        };
        let copy = block.buf();
        self.device.staged.set(Some((task, payload, block)));
        Ok(copy)
    }
}

/// Waits until `condition` holds or fails. Every `progress` looks.
pub(super) async fn until(
    call: &CallState,
    condition: impl Fn() -> Result<bool> + 'static,
) -> Result<()> {
    if condition()? {
        return Ok(());
    }
    let failure = Rc::new(Cell::new(None));
    let noted = failure.clone();
    let ended: Rc<Condition> =
        Rc::new(move || condition().map_err(|error| noted.set(Some(error))).unwrap_or(true));
    poll_fn(|_| {
        let has_ended = ended();
        match failure.take() {
            Some(error) => Poll::Ready(Err(error)),
            None if has_ended => Poll::Ready(Ok(())),
            None => {
                if Rc::weak_count(&ended) == 0 {
                    call.matcher
                        .device
                        .watchers
                        .borrow_mut()
                        .push((call.task, Rc::downgrade(&ended)));
                }
                Poll::Pending
            }
        }
    })
    .await
}

/// A point in a stream.
pub(super) struct Mark(usize);

impl Mark {
    pub(super) fn at_end_of(stream: Stream) -> Result<Self> {
        gpu().record_event(stream).map(Self)
    }

    /// Makes the later work of `stream` wait for this point.
    pub(super) fn precede(&self, stream: Stream) -> Result<()> {
        gpu().wait_event(stream, self.0)
    }

    pub(super) fn is_reached(&self) -> Result<bool> {
        gpu().query_event(self.0)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = gpu().release_event(self.0);
    }
}

/// Holds a stream back until it is dropped. That may happen at any moment, and the stream is then free
/// to reuse the call's buffers. So meanwhile the call gives no GPU memory to a link.
pub(super) struct Gate<'a> {
    call: &'a CallState,
    handle: usize,
}

impl<'a> Gate<'a> {
    pub(super) fn close(call: &'a CallState, stream: Stream) -> Result<Self> {
        let handle = gpu().close_gate(stream)?;
        call.matcher.device.gated.borrow_mut().push(call.task);
        Ok(Self { call, handle })
    }
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        self.call.matcher.device.gated.borrow_mut().retain(|&task| task != self.call.task);
        let _ = gpu().open_gate(self.handle);
    }
}
