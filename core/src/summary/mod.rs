//! The summary that `UCC_SUMMARY` asks for: what ran, and who kept the others waiting.
//!
//! Each context counts its own calls. While it waits in `progress`, it takes a sample now and then
//! of the ranks that it waits for. When it ends it sends all that to rank 0 as notices, which need no
//! answer; rank 0 waits a bounded time for them, and prints what it has.

mod tables;

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use plenum_collectives::{Blocks, Collective, Signature, matching::Task};
use plenum_components::link::Peer;
use plenum_config::logging;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{engine::Engine, text::padded};

/// The waiting that one sample stands for.
const SAMPLE: Duration = Duration::from_micros(100);
/// After a longer pause between calls to `progress`, the rank has been working, not waiting.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// How long rank 0 waits for the others to end.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most ranks that one rank blames, and that the summary lists.
const MOST_RANKS: usize = 16;
const LINES_IN_A_NOTICE: usize = 13;

/// A collective, and the names of its transport and algorithm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
struct Way {
    kind: u8,
    transport: [u8; 15],
    algorithm: [u8; 16],
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    calls: f64,
    bytes: f64,
    seconds: f64,
}

/// What a rank reports: a run of `CALLS` and `BLAME` lines, and then its `END`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Line {
    tag: u32,
    /// For `BLAME`, who was waited for.
    rank: u32,
    way: Way,
    /// For `BLAME` and `END`, only the seconds of waiting.
    totals: Totals,
}

const CALLS: u32 = 0;
const BLAME: u32 = 1;
const END: u32 = 2;

pub(crate) struct Summary {
    ranks: usize,
    started: FxHashMap<Task, (Instant, usize)>,
    calls: FxHashMap<Way, Totals>,
    last_poll: Instant,
    unsampled: Duration,
    waited: Duration,
    blamed: FxHashMap<Peer, Duration>,
    /// On rank 0: what has come, with its sender.
    reports: Vec<(Peer, Line)>,
    ended: FxHashSet<Peer>,
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.bytes += other.bytes;
        self.seconds += other.seconds;
    }
}

/// The larger of this rank's two sides, for the collectives whose members share no size.
fn own_bytes(collective: &Collective) -> Option<usize> {
    let (blocks, other_side) = match collective {
        Collective::Alltoall(call) => (&call.dst, call.src.total()),
        Collective::Gather(call) => (&call.dst, call.src.len()),
        Collective::Scatter(call) => (&call.src, call.dst.len()),
        _ => return None,
    };
    matches!(blocks, Blocks::Varied(_)).then(|| blocks.total().max(other_side))
}

impl Summary {
    pub(crate) fn new(ranks: usize) -> Box<Self> {
        let (started, calls, unsampled, waited, blamed, reports, ended) = Default::default();
        let last_poll = Instant::now();
        Box::new(Self {
            ranks,
            started,
            calls,
            last_poll,
            unsampled,
            waited,
            blamed,
            reports,
            ended,
        })
    }

    /// Notes the post of a call.
    pub(crate) fn begin(&mut self, task: Task, call: Signature, collective: &Collective) {
        self.last_poll = Instant::now();
        self.started.insert(task, (self.last_poll, own_bytes(collective).unwrap_or(call.bytes())));
    }

    /// Takes in part of the report of `sender`.
    pub(crate) fn receive(&mut self, sender: Peer, bytes: &[u8]) {
        for line in bytes.chunks_exact(size_of::<Line>()).map(bytemuck::pod_read_unaligned::<Line>)
        {
            self.reports.push((sender, line));
            self.ended.extend((line.tag == END).then_some(sender));
        }
    }

    fn report(&self) -> Vec<Line> {
        let waiting = |tag, rank: Peer, time: Duration| {
            let totals = Totals { seconds: time.as_secs_f64(), ..Totals::default() };
            Line { tag, rank: rank as u32, totals, ..Line::zeroed() }
        };
        let mut blamed: Vec<_> =
            self.blamed.iter().filter(|&(&peer, _)| peer < self.ranks).collect();
        blamed.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        let blamed =
            blamed.into_iter().take(MOST_RANKS).map(|(&peer, &time)| waiting(BLAME, peer, time));
        let calls =
            self.calls.iter().map(|(&way, &totals)| Line { tag: CALLS, rank: 0, way, totals });
        calls.chain(blamed).chain([waiting(END, 0, self.waited)]).collect()
    }
}

impl Engine {
    /// Counts a call at its end: only then is it known whether a GPU transport has served it.
    #[cold]
    pub(crate) fn count_in_summary(&mut self, task: Task) {
        let Some(summary) = &mut self.summary else { return };
        let Some((start, bytes)) = summary.started.remove(&task) else { return };
        let job = &self.jobs[task as usize];
        let (kind, (transport, algorithm)) = (job.call().signature.kind() as u8, job.served_by());
        let way = Way { kind, transport: padded(transport), algorithm: padded(algorithm) };
        let (bytes, seconds) = (bytes as f64, start.elapsed().as_secs_f64());
        summary.calls.entry(way).or_default().add(Totals { calls: 1.0, bytes, seconds });
    }

    /// Called by `progress` when nothing has happened.
    #[cold]
    pub(crate) fn sample_waits(&mut self) {
        let Some(summary) = &mut self.summary else { return };
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut summary.last_poll, now);
        if pause <= LONGEST_PAUSE && !summary.started.is_empty() {
            summary.unsampled += pause;
        }
        if summary.unsampled >= SAMPLE {
            let time = std::mem::take(&mut summary.unsampled);
            summary.waited += time;
            for peer in self.matcher.waits().iter().map(|wait| wait.peer).collect::<FxHashSet<_>>()
            {
                *summary.blamed.entry(peer).or_default() += time;
            }
        }
    }

    /// Sends this rank's report, or on rank 0 collects and prints them all. It does so only once.
    pub(crate) fn sum_up(&mut self) {
        let Some(summary) = &mut self.summary else { return };
        let report = summary.report();
        if self.directory.own_peer() != 0 {
            for lines in report.chunks(LINES_IN_A_NOTICE) {
                self.send_summary(0, bytemuck::cast_slice(lines));
            }
            self.summary = None;
            return;
        }
        summary.receive(0, bytemuck::cast_slice(&report));
        let deadline = Instant::now() + PATIENCE;
        while self.summary.as_ref().is_some_and(|summary| summary.ended.len() < summary.ranks)
            && Instant::now() < deadline
        {
            if !self.matcher.collect() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.read_notices();
        }
        if let Some(summary) = self.summary.take() {
            let lines = summary.call_table().into_iter().chain(summary.rank_table(&self.directory));
            lines.for_each(|line| logging::print("SUMMARY", format_args!("{line}")));
        }
    }
}
