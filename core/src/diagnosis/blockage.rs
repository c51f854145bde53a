//! Ranks of one host that both run, but between which nothing gets through any more.
//!
//! On UCX's shared memory all senders write to one queue of their receiver's. One that is killed
//! between claiming an entry and filling it blocks that queue for good, and UCX does not say so.

use std::time::Duration;

use plenum_components::{link::Peer, mailbox::Task};

use super::board::Page;
use crate::engine::Engine;

/// A peer that is calling progress must leave so many questions unanswered, over so long a time.
const QUESTIONS: u32 = 4;
const TIME: Duration = Duration::from_secs(5);

/// What has happened since a peer was last heard from.
pub(super) struct Silence {
    since: Duration,
    /// How many messages had come from it by then.
    received: u32,
    /// How many looks it had taken at the last question.
    looks: u64,
    /// The questions after which it took a look.
    unanswered: u32,
}

impl Engine {
    /// Notes that `peer`, whose board is `page`, is being asked again, and fails the task's team if
    /// that shows the way between the two to be blocked.
    pub(super) fn check_blockage(&mut self, task: Task, peer: Peer, page: &Page, now: Duration) {
        let (received, looks) = (self.mailbox.received_from(peer), page.looks);
        let fresh = || Silence { since: now, received, looks, unanswered: 0 };
        let silence = self.watch.silences.entry(peer).or_insert_with(fresh);
        if silence.received != received {
            *silence = fresh();
        }
        silence.unanswered += u32::from(std::mem::replace(&mut silence.looks, looks) != looks);
        let lasted = now - silence.since;
        if silence.unanswered < QUESTIONS || lasted < TIME {
            return;
        }
        let own = self.directory.process;
        // A sender that is only stopped blocks the queue too, but may go on.
        if self.directory.processes().any(|other| own.sees_stopped(other)) {
            self.watch.silences.remove(&peer);
            return;
        }
        let dead = self.directory.processes().find(|&other| own.has_outlived(other));
        if let Some(dead) = dead {
            self.report_blockage(task, peer, lasted, dead.pid);
        }
    }
}
