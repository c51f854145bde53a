//! Ranks of one host that both run, but between which nothing gets through any more.
//!
//! On UCX's shared memory all senders write to one queue of their receiver's. One that is killed
//! between claiming an entry and filling it blocks that queue for good, and UCX does not say so.

use std::time::Duration;

use plenum_collectives::matching::Task;
use plenum_components::link::Peer;

use super::board::Page;
use crate::engine::Engine;

/// The transport that can be blocked so.
const UCX: &str = "ucp";

/// A peer must leave so many questions unanswered, over so long a time.
const QUESTIONS: u32 = 4;
const TIME: Duration = Duration::from_secs(5);
/// A question counts only once each end has polled so often in vain, and so cannot merely be behind.
const POLLS: u64 = 1000;

/// What has happened since a peer was last heard from.
pub(super) struct Silence {
    since: Duration,
    /// How many messages had come from it by then.
    received: u32,
    unanswered: u32,
    /// The empty polls of this context and of the peer, at the last question that counted.
    polls: [u64; 2],
}

impl Engine {
    /// Notes that `peer`, whose board is `page`, is being asked again, and fails the task's team if
    /// that shows the way between the two to be blocked.
    pub(super) fn check_blockage(&mut self, task: Task, peer: Peer, page: &Page, now: Duration) {
        if self.directory.links_to(peer).next() != self.directory.link_named(UCX) {
            return;
        }
        let received = self.matcher.received_from(peer);
        let polls = [self.empty_polls, page.empty_polls];
        let fresh = || Silence { since: now, received, unanswered: 0, polls };
        let silence = self.watch.silences.entry(peer).or_insert_with(fresh);
        let have_polled = (0..2).all(|end| polls[end] >= silence.polls[end] + POLLS);
        let own = self.directory.process;
        // A sender that is only stopped blocks the queue too, but may go on.
        let any_is_stopped = || self.directory.processes().any(|other| own.sees_stopped(other));
        if silence.received != received || have_polled && any_is_stopped() {
            *silence = fresh();
        } else if have_polled {
            (silence.unanswered, silence.polls) = (silence.unanswered + 1, polls);
        }
        let lasted = now - silence.since;
        if silence.unanswered >= QUESTIONS && lasted >= TIME {
            let ended = self.directory.processes().filter(|&other| own.has_outlived(other));
            let ended: Vec<_> = ended.map(|process| process.pid).collect();
            if !ended.is_empty() {
                self.report_blockage(task, peer, lasted, &ended);
            }
        }
    }
}
