//! Loans: buffers that a link goes on using after a zero-copy send or receive has started.
//!
//! UCX cannot cancel a transfer. So until the link returns a buffer, it is neither written nor freed,
//! and its call does not complete, even with an error.

use std::ops::Range;

use plenum_components::{
    Error, Result,
    link::{Peer, Ticket},
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::route::{Route, Task};
use crate::buffer::{Allocation, Buf};

/// The owner of the loans that belong to no call. Nobody hears if one of those fails.
pub(super) const NO_TASK: Task = Task::MAX - 1;

#[derive(Default)]
pub(super) struct Loans {
    by_task: FxHashMap<Task, Vec<Loan>>,
    /// Empty lists, kept so that lending allocates nothing.
    spare: Vec<Vec<Loan>>,
    /// For each task, the first transfer that failed after it had started.
    pub(super) failures: FxHashMap<Task, (Peer, Error)>,
    serial: u32,
}

struct Loan {
    route: Route,
    ticket: Ticket,
    addresses: Range<usize>,
    /// Scratch that its owner has dropped, but that this loan lies in.
    retired: SmallVec<[Allocation; 1]>,
}

/// The task that a ticket was made for.
pub(super) fn task_of(ticket: Ticket) -> Task {
    (ticket >> 32) as Task
}

impl Loans {
    pub(super) fn next_ticket(&self, task: Task) -> Ticket {
        u64::from(task) << 32 | u64::from(self.serial)
    }

    /// Records the loan that was given the [next ticket](Self::next_ticket).
    pub(super) fn add(&mut self, route: Route, buf: Buf<'_>) {
        let ticket = self.next_ticket(route.task);
        self.serial = self.serial.wrapping_add(1);
        let loans =
            self.by_task.entry(route.task).or_insert_with(|| self.spare.pop().unwrap_or_default());
        loans.push(Loan { route, ticket, addresses: buf.addresses(), retired: SmallVec::new() });
    }

    /// Ends a loan. Says whether there was one with that ticket.
    pub(super) fn end(&mut self, ticket: Ticket, result: &Result<()>) -> bool {
        let task = task_of(ticket);
        let Some(loans) = self.by_task.get_mut(&task) else { return false };
        let Some(index) = loans.iter().position(|loan| loan.ticket == ticket) else { return false };
        let loan = loans.swap_remove(index);
        if loans.is_empty() {
            self.spare.extend(self.by_task.remove(&task));
        }
        loan.retired.into_iter().for_each(|scratch| self.retire(task, scratch));
        if let Err(error) = result {
            self.fail(loan.route, error);
        }
        true
    }

    /// Notes that the task of `route` must fail with `error`.
    pub(super) fn fail(&mut self, route: Route, error: &Error) {
        if route.task != NO_TASK {
            self.failures.entry(route.task).or_insert_with(|| (route.peer, error.clone()));
        }
    }

    /// Frees `scratch`, now or when the task's last loan within it is returned.
    pub(super) fn retire(&mut self, task: Task, scratch: Allocation) {
        let mut loans = self.by_task.get_mut(&task).into_iter().flatten();
        if let Some(loan) = loans.find(|loan| scratch.buf().overlaps_addresses(&loan.addresses)) {
            loan.retired.push(scratch);
        }
    }

    /// Whether there is no loan, and no failure that its task has yet to see.
    pub(super) fn is_empty(&self) -> bool {
        self.by_task.is_empty() && self.failures.is_empty()
    }

    /// Whether `task` has lent anything or, if `within` is given, any part of that.
    pub(super) fn has_lent(&self, task: Task, within: Option<Buf<'_>>) -> bool {
        let mut loans = self.by_task.get(&task).into_iter().flatten();
        loans.any(|loan| within.is_none_or(|buf| buf.overlaps_addresses(&loan.addresses)))
    }

    pub(super) fn of(&self, task: Task) -> impl Iterator<Item = (Route, Ticket)> {
        self.by_task.get(&task).into_iter().flatten().map(|loan| (loan.route, loan.ticket))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Route, Ticket)> {
        self.by_task.values().flatten().map(|loan| (loan.route, loan.ticket))
    }
}
