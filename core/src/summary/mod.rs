//! The summary that `UCC_SUMMARY` asks for: what ran, and who kept the others waiting.
//!
//! Each context counts its own calls. While it waits in `progress`, it takes a sample now and then
//! of the ranks that it waits for. When it ends it sends all that to rank 0 as notices, which need no
//! answer; rank 0 waits a bounded time for them, and prints what it has.

#![forbid(unsafe_code)]

mod reports;

use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use plenum_collectives::{
    Blocks, Collective,
    p2p::{Matcher, Task},
};
use plenum_components::link::Peer;
use plenum_components::with_default_floats;
use reports::{BLAME, CALLS, CallType, END, Line, MOST_RANKS, Reports, Totals};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{diagnosis::Notice, peers::Peers, request::RequestState, text::padded};

/// The waiting that one sample stands for.
const SAMPLE: Duration = Duration::from_micros(100);
/// After a longer pause between calls to `progress`, the rank has been working, not waiting.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
const LINES_IN_A_NOTICE: usize = 13;

/// One context's counts.
pub(crate) struct Summary {
    /// When each call in flight was posted, and its bytes.
    started: FxHashMap<Task, (Instant, usize)>,
    calls: FxHashMap<CallType, Totals>,
    last_poll: Instant,
    /// Time spent waiting since the last sample, and before it.
    unsampled: Duration,
    waited: Duration,
    /// How long it has waited for each peer.
    blamed: FxHashMap<Peer, Duration>,
    pub(crate) reports: Reports,
}

/// The larger of this rank's input and output, for the collectives whose size differs by member.
fn own_bytes(collective: &Collective) -> Option<usize> {
    let (blocks, other_side) = match collective {
        Collective::Alltoall(call) => (&call.dst, call.src.total()),
        Collective::Put(call) => (&call.src, 0),
        Collective::Gather(call) => (&call.dst, call.src.len()),
        Collective::Scatter(call) => (&call.src, call.dst.len()),
        _ => return None,
    };
    matches!(blocks, Blocks::Varied(_)).then(|| blocks.total().max(other_side))
}

impl Summary {
    /// The `note` is printed below the tables.
    pub(crate) fn new(ranks: usize, note: Option<String>) -> Self {
        let (started, calls, unsampled, waited, blamed) = Default::default();
        let (last_poll, reports) = (Instant::now(), Reports::new(ranks, note));
        Self { started, calls, last_poll, unsampled, waited, blamed, reports }
    }

    /// Notes the post of a call.
    #[cold]
    pub(crate) fn begin(&mut self, task: Task, request: &RequestState) {
        let bytes =
            own_bytes(&request.run.parts().collective).unwrap_or(request.call().signature.bytes());
        self.last_poll = Instant::now();
        self.started.insert(task, (self.last_poll, bytes));
    }

    /// Counts a call at its end: only then is it known whether a GPU transport has served it.
    #[cold]
    pub(crate) fn end(&mut self, task: Task, request: &RequestState) {
        let Some((start, bytes)) = self.started.remove(&task) else { return };
        let (kind, (transport, algorithm)) =
            (request.call().signature.kind() as u8, request.served_by());
        let call_type =
            CallType { kind, transport: padded(transport), algorithm: padded(algorithm) };
        with_default_floats(|| {
            let (bytes, seconds) = (bytes as f64, start.elapsed().as_secs_f64());
            *self.calls.entry(call_type).or_default() += Totals { calls: 1.0, bytes, seconds };
        });
    }

    /// Called by `progress` when a poll has found nothing.
    #[cold]
    pub(crate) fn sample_waits(&mut self, matcher: &Matcher) {
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut self.last_poll, now);
        if pause <= LONGEST_PAUSE && !self.started.is_empty() {
            self.unsampled += pause;
        }
        if self.unsampled >= SAMPLE {
            let time = std::mem::take(&mut self.unsampled);
            self.waited += time;
            for peer in FxHashSet::from_iter(matcher.waits().iter().map(|wait| wait.peer)) {
                *self.blamed.entry(peer).or_default() += time;
            }
        }
    }

    /// Hands this rank's report to rank 0, which may be this rank.
    pub(crate) fn submit(&mut self, peers: &Peers, matcher: &Matcher) {
        let waiting = |tag, rank: Peer, time: Duration| {
            let totals =
                Totals { seconds: with_default_floats(|| time.as_secs_f64()), ..Totals::default() };
            Line { tag, rank: rank as u32, totals, ..Line::zeroed() }
        };
        let mut blamed: Vec<_> =
            self.blamed.iter().filter(|&(&peer, _)| peer < self.reports.ranks).collect();
        blamed.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        let blamed =
            blamed.into_iter().take(MOST_RANKS).map(|(&peer, &time)| waiting(BLAME, peer, time));
        let line = |(&call_type, &totals)| Line { tag: CALLS, rank: 0, call_type, totals };
        let calls = self.calls.iter().map(line);
        let report = Vec::from_iter(calls.chain(blamed).chain([waiting(END, 0, self.waited)]));
        for part in report.chunks(LINES_IN_A_NOTICE).map(bytemuck::cast_slice) {
            match peers.own_peer() {
                0 => self.reports.receive(0, part),
                _ => Notice::new(Notice::SUMMARY).send(peers, matcher, 0, part),
            }
        }
    }
}
