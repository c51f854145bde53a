//! Messages between contexts that belong to no call. The core uses them to diagnose long waits.

use bytemuck::Zeroable;

use super::{LinkId, Matcher, Route, State, Task};
use crate::{Buf, Signature, pool::Block};
use plenum_components::link::{Header, Outgoing, Peer, Sent};

pub(super) const CALL: u64 = 0;
pub(super) const TASK: Task = Task::MAX;

/// Notices kept for a peer that takes none. Later ones are dropped: it will be asked again.
const MAX_UNSENT: usize = 8;

pub(super) struct Unsent {
    route: Route,
    header: Header,
    text: Block,
}

impl Matcher {
    /// Sends `text` to `peer` as soon as there is room, if the peer can be reached at all.
    pub fn notify(&self, link: LinkId, peer: Peer, text: &[u8]) {
        let text = &text[..text.len().min(plenum_components::link::MAX_NOTICE)];
        let state = &mut *self.state.borrow_mut();
        if state.outbox.iter().filter(|unsent| unsent.route.peer == peer).count() < MAX_UNSENT {
            let block = self.pool.take(text.len());
            // SAFETY: it is only read, and only while `text` is borrowed.
            block.buf().fill_on_host(unsafe { Buf::new(text.as_ptr(), text.len()) });
            let header = self.header(CALL, 0, Signature::zeroed(), text.len());
            state.outbox.push(Unsent {
                route: Route { link, peer, task: TASK },
                header,
                text: block,
            });
            state.send_notices();
        }
    }

    /// Whether a notice has come.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.state.borrow().sorter.notices.is_empty()
    }

    /// The notices that have come, each with its sender's identity.
    pub fn take_notices(&self) -> Vec<(u64, Vec<u8>)> {
        std::mem::take(&mut self.state.borrow_mut().sorter.notices)
    }
}

impl State {
    pub(super) fn send_notices(&mut self) {
        for unsent in std::mem::take(&mut self.outbox) {
            let Unsent { route, ref header, ref text } = unsent;
            let (buf, ticket) = (text.buf(), self.sorter.loans.next_ticket(TASK));
            let message = Outgoing::new(route.peer, header, buf.bytes(), ticket);
            match self.links[route.link].send(message) {
                Ok(Sent::Full) => self.outbox.push(unsent),
                Ok(Sent::Lent) => {
                    self.sorter.loans.add(route, buf);
                    self.sorter.loans.adopt(TASK, unsent.text);
                }
                Ok(Sent::Done) | Err(_) => {}
            }
        }
    }
}
