//! A *roomy* receive gives more room than is sent. In a collective that breaks the MPI standard, but MPIs
//! allow it and published programs do it. So a matcher may be told to [allow it](super::Matcher::allow_roomy).
//!
//! This file serves the collectives in which each block goes straight to its receiver. A block's first
//! fragment tells how long the block really is, and the later ones are then cut as its sender cuts them.

use std::sync::Once;

use plenum_components::{Kind, outlined};
use plenum_config::logging;

use super::{
    call::{Fault, Outcome},
    fragments::Fragment,
    group::Group,
    started::Started,
};
use crate::Buf;

/// Says, once in a process, that a receiver gave `room` bytes for the `sent` ones.
pub(crate) fn warn_of_room(kind: Kind, room: usize, sent: usize) {
    static ONCE: Once = Once::new();
    if log::log_enabled!(log::Level::Warn) {
        // The program works, so its standard output must stay as it is.
        ONCE.call_once(|| {
            logging::print_to_stderr(
                "WARN",
                format_args!(
                    "{kind}: this rank expects {room} bytes where {sent} are sent, and the MPI standard \
                     requires equal amounts. Delivering what was sent, from now on without a warning \
                     (UCC_STRICT_COUNTS=yes makes it an error)"
                ),
            );
        });
    }
}

impl<'a> Group<'a> {
    /// Receives `fragment` of `block`, all of which comes from `from`, and which may be roomy.
    #[inline(always)]
    pub(crate) fn recv_block(self, from: usize, fragment: Fragment, block: Buf<'a>) -> Started<'a> {
        if self.recv_tiny_into(from, fragment, fragment.of(block)) {
            return self.send_credit(from, fragment);
        }
        outlined(move || {
            let exact = self.recv_by_link(from, fragment, fragment.of(block));
            if exact.is_done() || !self.may_be_roomy() {
                return exact;
            }
            self.later(move || self.recv_roomy(exact, from, fragment, block))
        })
    }

    /// In a gather, only the direct algorithm receives in the call's own phase.
    fn may_be_roomy(self) -> bool {
        let kind = self.call.signature.kind();
        self.call.matcher.allows_roomy()
            && (kind.is_pairwise() || (kind == Kind::Gather && self.phase == self.call.seed))
    }

    async fn recv_roomy(
        self,
        exact: Started<'_>,
        from: usize,
        fragment: Fragment,
        block: Buf<'_>,
    ) -> Outcome {
        let (call, key) = (self.call, (self.call.id, from));
        let known = call.roomy_blocks.borrow_mut().remove(&key);
        let theirs = match known {
            Some(theirs) => theirs,
            None => match exact.await.map_err(|fault| *fault) {
                Err(Fault::Mismatch { ours, theirs, .. }) if ours.is_roomy_for(theirs) => theirs,
                outcome => return outcome.map_err(Box::new),
            },
        };
        let sent = theirs.bytes() / if theirs.kind().is_pairwise() { 1 } else { self.size() };
        warn_of_room(theirs.kind(), block.len(), sent);
        let as_sent = call.with_signature(theirs);
        let group = Group { call: &as_sent, ..self };

        // The algorithm asks for as many fragments as fill the room, and the sender may have more.
        let fragments = self.fragments(sent, 1).iter().skip(fragment.index);
        for due in fragments.take(if fragment.is_last() { usize::MAX } else { 1 }) {
            group.recv_fragment(from, due, due.of(block.slice(0, sent))).await?;
        }
        if !fragment.is_last() {
            call.roomy_blocks.borrow_mut().insert(key, theirs);
        }
        Ok(())
    }
}
