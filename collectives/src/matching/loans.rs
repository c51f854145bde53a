//! Buffers that a link is still using. Until they return, they are neither written nor freed.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Matcher, Route, State, Task};
use crate::{Buf, pool::Block};
use plenum_components::{
    Error, Result,
    link::{Peer, Sent, Ticket},
};

#[derive(Default)]
pub(super) struct Loans {
    by_task: FxHashMap<Task, Vec<Loan>>,
    spare: Vec<Vec<Loan>>,
    failures: FxHashMap<Task, (Peer, Error)>,
    serial: u32,
}

struct Loan {
    route: Route,
    ticket: Ticket,
    buf: Buf,
    /// Scratch that its owner has dropped, but that this loan lies in.
    orphans: SmallVec<[Block; 1]>,
}

impl Loans {
    #[inline]
    pub(super) fn next_ticket(&self, task: Task) -> Ticket {
        u64::from(task) << 32 | u64::from(self.serial)
    }

    /// Records the loan that was given the [next ticket](Self::next_ticket).
    pub(super) fn add(&mut self, route: Route, buf: Buf) {
        let ticket = self.next_ticket(route.task);
        self.serial = self.serial.wrapping_add(1);
        let loans =
            self.by_task.entry(route.task).or_insert_with(|| self.spare.pop().unwrap_or_default());
        loans.push(Loan { route, ticket, buf, orphans: SmallVec::new() });
    }

    /// Ends a loan, and gives the task to wake.
    pub(super) fn settle(&mut self, ticket: Ticket, result: Result<()>) -> Option<Task> {
        let task = (ticket >> 32) as Task;
        let loans = self.by_task.get_mut(&task)?;
        let loan = loans.swap_remove(loans.iter().position(|loan| loan.ticket == ticket)?);
        if loans.is_empty() {
            self.spare.extend(self.by_task.remove(&task));
        }
        loan.orphans.into_iter().for_each(|block| self.adopt(task, block));
        if let Err(error) = result
            && task != super::notices::TASK
        {
            self.failures.entry(task).or_insert((loan.route.peer, error));
        }
        Some(task)
    }

    /// Frees `block`, now or when the task's last loan within it returns.
    pub(super) fn adopt(&mut self, task: Task, block: Block) {
        let mut loans = self.by_task.get_mut(&task).into_iter().flatten();
        if let Some(loan) = loans.find(|loan| loan.buf.overlaps(block.buf())) {
            loan.orphans.push(block);
        }
    }

    pub(super) fn take_failure(&mut self, task: Task) -> Option<(Peer, Error)> {
        self.failures.remove(&task)
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        self.by_task.values().flatten().map(|loan| loan.route)
    }
}

impl Matcher {
    #[cold]
    pub(super) fn add_loan(&self, state: &mut State, route: Route, buf: Buf) {
        state.sorter.loans.add(route, buf);
        self.has_lent.set(true);
    }

    /// Whether it is known that no call has a buffer lent or a failed transfer, as on shared memory.
    #[inline(always)]
    pub(crate) fn has_no_loans(&self) -> bool {
        !self.has_lent.get()
    }

    /// Whether a link still uses any of `task`'s buffers or, if given, a part of `within`. It also
    /// renews the answer of `has_no_loans`.
    #[cold]
    pub fn is_lent(&self, task: Task, within: Option<Buf>) -> bool {
        let Loans { by_task, failures, .. } = &self.state.borrow().sorter.loans;
        self.has_lent.set(!by_task.is_empty() || !failures.is_empty());
        let mut loans = by_task.get(&task).into_iter().flatten();
        loans.any(|loan| within.is_none_or(|buf| loan.buf.overlaps(buf)))
    }

    /// The first of `task`'s transfers that failed after it had started.
    pub(crate) fn take_failure(&self, task: Task) -> Option<(Peer, Error)> {
        self.state.borrow_mut().sorter.loans.take_failure(task)
    }

    /// Frees `task`'s scratch as soon as no link uses it.
    pub(crate) fn retire(&self, task: Task, block: Block) {
        self.state.borrow_mut().sorter.loans.adopt(task, block);
    }

    /// Starts to bring a remote payload to `into`, which is lent until it is there.
    pub(crate) fn fetch(&self, route: Route, handle: u64, into: Buf) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        let ticket = state.sorter.loans.next_ticket(route.task);
        // SAFETY: `into` is an output of a running call, which does not end while it has a loan.
        let sent =
            unsafe { state.links[route.link].fetch(handle, into.start(), into.len(), ticket) };
        if sent? == Sent::Lent {
            self.add_loan(state, route, into);
        }
        Ok(())
    }

    /// Breaks off the transfers that keep `task`'s buffers lent.
    pub fn recall(&self, task: Task) {
        let state = &mut *self.state.borrow_mut();
        for loan in state.sorter.loans.by_task.get(&task).into_iter().flatten() {
            state.links[loan.route.link].abort(loan.route.peer);
        }
    }
}
