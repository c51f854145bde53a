//! Detects ranks of one host that both run, but between which no message gets through any more.
//!
//! On UCX's shared memory all senders write to one queue of their receiver's. One that is killed
//! between claiming an entry and filling it blocks that queue for good, and UCX does not say so.

use std::time::Duration;

use plenum_collectives::p2p::Task;
use plenum_components::{error, link::Peer};
use rustc_hash::FxHashMap;

use super::{verdict::Verdict, view::View};
use crate::flight_recorder::Page;

/// The transport that can be blocked in this way.
const UCX: &str = "ucp";

/// A peer must leave this many queries unanswered, for at least this long.
const QUERIES: u32 = 4;
const TIME: Duration = Duration::from_secs(5);
/// A query counts only after this many empty polls at each end, which then cannot merely be behind.
const POLLS: u64 = 1000;

/// The peers on this host that have been queried, and have not replied.
#[derive(Default)]
pub(super) struct BlockageDetector(FxHashMap<Peer, Silence>);

/// What has happened since a peer was last heard from.
struct Silence {
    since: Duration,
    /// How many messages had come from it by then.
    received: u32,
    unanswered: u32,
    /// The empty polls of this context and of the peer, at the last query that counted.
    polls: [u64; 2],
}

impl BlockageDetector {
    pub(super) fn heard_from(&mut self, peer: Peer) {
        self.0.remove(&peer);
    }

    /// Notes another query to `peer` about `task`. `page` is the peer's flight recorder.
    pub(super) fn check(
        &mut self,
        view: &View,
        task: Task,
        peer: Peer,
        page: &Page,
        now: Duration,
    ) -> Option<Verdict> {
        let (peers, own) = (view.peers, view.peers.process);
        if peers.links_to(peer).next() != peers.link_named(UCX) {
            return None;
        }
        let received = view.matcher.received_from(peer);
        let polls = [view.empty_polls, page.empty_polls];
        let fresh = || Silence { since: now, received, unanswered: 0, polls };
        let silence = self.0.entry(peer).or_insert_with(fresh);
        let have_polled = (0..2).all(|end| polls[end] >= silence.polls[end] + POLLS);
        // A sender that is only stopped blocks the queue too, but may go on.
        let any_is_stopped = || peers.processes().any(|other| own.sees_stopped(other));
        if silence.received != received || have_polled && any_is_stopped() {
            *silence = fresh();
        } else if have_polled {
            (silence.unanswered, silence.polls) = (silence.unanswered + 1, polls);
        }
        let lasted = now - silence.since;
        if silence.unanswered < QUERIES || lasted < TIME {
            return None;
        }
        let ended = peers.processes().filter(|&other| own.has_outlived(other));
        let ended: Vec<_> = ended.map(|process| process.pid).collect();
        let error = error!(
            Transport,
            "blocked link: {} waits for {}, which is running, but nothing has got through for {} s. \
             A rank that is killed can leave UCX's shared memory so. Ended on this host: pids {ended:?}",
            view.name_call(task),
            view.name(view.requests[task].team, peer),
            lasted.as_secs()
        );
        (!ended.is_empty()).then(|| Verdict::new(view, task, error))
    }
}
