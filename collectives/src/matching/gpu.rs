//! Payloads in GPU memory. They go straight to a link that reaches it, and are staged for any other.

use super::{LinkId, Matcher, Route, Task};
use crate::{Buf, device::staging};
use plenum_components::{
    Result,
    link::{Audience, Header},
};

impl Matcher {
    /// Whether `task` may give `link` that many bytes of GPU memory.
    pub(crate) fn reaches_gpu(&self, task: Task, link: LinkId, len: usize) -> bool {
        !self.device.is_gated(task) && self.with_link(link, |link| link.reaches_gpu(len))
    }

    /// As [`Mailbox::put`].
    #[cold]
    #[inline(never)]
    pub(super) fn put_from_gpu(
        &self,
        route: Route,
        header: &Header,
        payload: Buf,
        audience: Audience,
    ) -> Result<bool> {
        if !self.reaches_gpu(route.task, route.link, payload.len()) {
            let staged = self.stage(route.task, payload, audience == Audience::Further)?;
            return self.put(route, header, staged, audience);
        }
        staging::flush()?;
        let state = &mut *self.state.borrow_mut();
        let ticket = state.sorter.loans.next_ticket(route.task);
        let link = &mut state.links[route.link];
        // SAFETY: the payload is a buffer of a running call, which does not end while it has a loan.
        let sent = unsafe { link.send_from_gpu(route.peer, header, payload.start(), ticket) }?;
        Ok(self.note_send(state, route, payload, sent))
    }
}
