//! The format of a rank's report, and the two tables that rank 0 makes of all reports.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytemuck::{Pod, Zeroable};
use plenum_components::with_default_floats;
use plenum_components::{Kind, link::Peer};
use plenum_config::logging;
use rustc_hash::FxHashSet;

use crate::{peers::Peers, text::unpadded};

/// How long rank 0 waits for the others to end.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The most ranks that one rank blames, and that the summary lists.
pub(super) const MOST_RANKS: usize = 16;

/// A collective, and the names of its transport and algorithm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CallType {
    pub(super) kind: u8,
    pub(super) transport: [u8; 15],
    pub(super) algorithm: [u8; 16],
}

#[derive(Clone, Copy, Default, derive_more::AddAssign, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Totals {
    pub(super) calls: f64,
    pub(super) bytes: f64,
    pub(super) seconds: f64,
}

/// What a rank reports: a run of `CALLS` and `BLAME` lines, and then its `END`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Line {
    pub(super) tag: u32,
    /// For `BLAME`, who was waited for.
    pub(super) rank: u32,
    pub(super) call_type: CallType,
    /// For `BLAME` and `END`, only the seconds of waiting.
    pub(super) totals: Totals,
}

pub(super) const CALLS: u32 = 0;
pub(super) const BLAME: u32 = 1;
pub(super) const END: u32 = 2;

/// On rank 0: the reports that have come.
#[derive(Default)]
pub(crate) struct Reports {
    pub(super) ranks: usize,
    lines: Vec<(Peer, Line)>,
    ended: FxHashSet<Peer>,
    /// When rank 0 itself ended.
    own_end: Option<Instant>,
    note: Option<String>,
}

impl Reports {
    pub(super) fn new(ranks: usize, note: Option<String>) -> Self {
        Self { ranks, note, ..Self::default() }
    }

    /// Takes in part of the report of `sender`.
    pub(crate) fn receive(&mut self, sender: Peer, bytes: &[u8]) {
        for line in bytes.chunks_exact(size_of::<Line>()).map(bytemuck::pod_read_unaligned::<Line>)
        {
            self.lines.push((sender, line));
            self.ended.extend((line.tag == END).then_some(sender));
        }
        self.own_end = self.own_end.or((sender == 0).then(Instant::now));
    }

    /// Whether rank 0, which has ended, should go on waiting for reports.
    pub(crate) fn expects_more(&self) -> bool {
        self.ended.len() < self.ranks && self.own_end.is_some_and(|end| end.elapsed() < TIMEOUT)
    }

    pub(crate) fn print(&self, peers: &Peers) {
        let tables = with_default_floats(|| [self.call_table(), self.rank_table(peers)]);
        for line in tables.concat().into_iter().chain(self.note.clone()) {
            logging::print_to_stderr("SUMMARY", format_args!("{line}"));
        }
    }

    /// The types of call that took most time first, as means over the ranks that have reported.
    fn call_table(&self) -> Vec<String> {
        let mut types = BTreeMap::<CallType, Totals>::new();
        for (_, line) in self.lines.iter().filter(|(_, line)| line.tag == CALLS) {
            *types.entry(line.call_type).or_default() += line.totals;
        }
        let mut types = Vec::from_iter(types);
        types.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        let (heard, ranks) = (self.ended.len(), self.ranks);
        let mut lines = vec![
            match heard == ranks {
                true => format!("means over all {ranks} ranks"),
                false => format!(
                    "means over {heard} of {ranks} ranks: the others did not report within {TIMEOUT:?} of rank 0's end"
                ),
            },
            format!(
                "{:<16} {:<9} {:<13} {:>10} {:>14} {:>10} {:>11}",
                "collective", "transport", "algorithm", "calls", "bytes", "time, s", "us a call"
            ),
        ];
        for (call_type, Totals { calls, bytes, seconds }) in types {
            let kind = Kind::from_repr(call_type.kind).map_or("?", Into::into);
            let (transport, algorithm) =
                (unpadded(&call_type.transport), unpadded(&call_type.algorithm));
            let each = seconds / calls * 1e6;
            let [calls, bytes, seconds] = [calls, bytes, seconds].map(|sum| sum / heard as f64);
            let calls = (calls * 100.0).round() / 100.0;
            lines.push(format!("{kind:<16} {transport:<9} {algorithm:<13} {calls:>10} {bytes:>14.0} {seconds:>10.3} {each:>11.2}"));
        }
        lines
    }

    /// The ranks that kept the others waiting longest.
    fn rank_table(&self, peers: &Peers) -> Vec<String> {
        let mut ranks: Vec<_> = (0..self.ranks).map(|rank| (rank, [0.0; 3])).collect();
        for &(sender, Line { tag, rank, totals, .. }) in &self.lines {
            let (rank, column) = match tag {
                CALLS => (sender, 0),
                END => (sender, 1),
                _ => (rank as usize, 2),
            };
            if let Some((_, times)) = ranks.get_mut(rank) {
                times[column] += totals.seconds;
            }
        }
        ranks.sort_by(|a, b| b.1[2].total_cmp(&a.1[2]));
        let mut lines = vec![format!(
            "{:>6} {:>12} {:>12} {:>22}  host",
            "rank", "in calls, s", "waited, s", "kept others waiting, s"
        )];
        for &(rank, [in_calls, waited, blamed]) in ranks.iter().take(MOST_RANKS) {
            let host = peers.host_of(rank);
            let own = match self.ended.contains(&rank) {
                true => format!("{in_calls:>12.3} {waited:>12.3}"),
                false => format!("{:>12} {:>12}", "?", "?"),
            };
            lines.push(format!("{rank:>6} {own} {blamed:>22.3}  {host}"));
        }
        let rest = ranks.len().saturating_sub(MOST_RANKS);
        lines.extend(
            (rest > 0).then(|| format!("and {rest} ranks that kept the others waiting less")),
        );
        lines
    }
}
