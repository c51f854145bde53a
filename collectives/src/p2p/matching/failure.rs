//! Cleaning up after a call that has failed, and after a link that has failed as a whole.

use plenum_components::{
    Error, Result,
    link::{Event, Link, Outgoing, Peer, Sent},
};

use super::{
    loans::task_of,
    matcher::{Matcher, State},
    queues::{Entry, Key, Received},
    route::{LinkId, Task},
};

impl Matcher {
    /// Forgets a task that ended without finishing, so that its number can be used again.
    pub fn forget(&self, task: Task) {
        let state = &mut *self.state.borrow_mut();
        state.blocked.forget(task);
        state.queues.loans.failures.remove(&task);
    }

    /// Breaks off the transfers that keep `task`'s buffers lent.
    pub fn abort_transfers(&self, task: Task) {
        let state = &mut *self.state.borrow_mut();
        for (route, ticket) in state.queues.loans.of(task).collect::<Vec<_>>() {
            if state.queues.failure_of(route.link).is_none() {
                state.links[route.link].abort_transfer(route.peer, ticket);
            }
        }
    }

    /// Whether `link` has failed as a whole.
    pub fn has_failed(&self, link: LinkId) -> bool {
        self.state.borrow().queues.failure_of(link).is_some()
    }

    /// Closes the links that have failed, once their tasks have. A link that cannot be polled returns no
    /// loan and tells no peer, so closing it is the only way to end the loans and the peers' waits.
    pub fn close_failed_links(&self) {
        let state = &mut *self.state.borrow_mut();
        while state.failures_closed < state.failures_handled && state.queues.ready.is_empty() {
            let (link, error) = state.queues.failed_links[state.failures_closed].clone();
            state.failures_closed += 1;
            state.close_failed_link(link, error);
        }
    }

    /// Drops the unexpected messages of the calls whose ids `is_unwanted` picks.
    pub fn discard(&self, is_unwanted: impl Fn(u64) -> bool) {
        self.state.borrow_mut().discard(|key, _| is_unwanted(key.call));
    }

    /// Closes the links. No call may be running.
    pub fn close(&self) {
        self.discard(|_| true);
        self.state.borrow_mut().drop_links();
    }

    /// The error that a failed link has left for `task`.
    pub(crate) fn take_link_failure(&self, task: Task) -> Option<(Peer, Error)> {
        let any_has_failed = self.state.borrow().failures_handled > 0;
        if any_has_failed { self.take_failure(task) } else { None }
    }

    /// Fails every waiting task, whichever link it waits on: it may hold a payload in the memory of the
    /// link that has failed, and must let go of that before the link can be closed. No task may be ready,
    /// since that would not count as waiting.
    #[cold]
    pub(super) fn fail_waiting_tasks(&self, state: &mut State) {
        let (link, error) = state.queues.failed_links[state.failures_handled].clone();
        state.failures_handled += 1;
        for (route, _) in state.waits().collect::<Vec<_>>() {
            state.queues.loans.fail(route, &error);
            state.queues.ready.push_back(route.task);
        }
        state.discard(|_, received| received.handle().is_some_and(|(holder, _)| holder == link));
        self.may_have_loans.set(true);
    }
}

impl State {
    fn discard(&mut self, is_unwanted: impl Fn(&Key, &Received) -> bool) {
        let picks = |key: &Key, entry: &mut Entry| match entry {
            Entry::Unexpected(received) => is_unwanted(key, received),
            Entry::Posted { .. } => false,
        };
        for (key, entry) in self.queues.entries.extract_if(picks).collect::<Vec<_>>() {
            if let Entry::Unexpected(received) = entry {
                self.drop_message(key, &received);
            }
        }
    }

    fn close_failed_link(&mut self, link: LinkId, error: Error) {
        self.replace_link(link, Box::new(Closed(error)));
        let loans = self.queues.loans.all().filter(|(route, _)| route.link == link);
        for (_, ticket) in loans.collect::<Vec<_>>() {
            self.queues.loans.end(ticket, &Ok(()));
            self.queues.ready.push_back(task_of(ticket));
        }
    }
}

/// What takes the place of a failed link once that is closed.
struct Closed(Error);

impl Link for Closed {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<()> {
        Err(self.0.clone())
    }

    fn send(&mut self, _: Outgoing<'_>) -> Result<Sent> {
        Err(self.0.clone())
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        None
    }
}
