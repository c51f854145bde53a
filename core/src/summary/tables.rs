//! The two tables that rank 0 makes of the reports.

use std::collections::BTreeMap;

use plenum_components::Kind;

use super::{CALLS, END, Line, MOST_RANKS, PATIENCE, Summary, Totals, Way};
use crate::{setup::Directory, text::unpadded};

impl Summary {
    /// The ways that took most time first, as means over the ranks that have reported.
    pub(super) fn call_table(&self) -> Vec<String> {
        let mut ways = BTreeMap::<Way, Totals>::new();
        for (_, line) in self.reports.iter().filter(|(_, line)| line.tag == CALLS) {
            ways.entry(line.way).or_default().add(line.totals);
        }
        let mut ways = Vec::from_iter(ways);
        ways.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        let (heard, ranks) = (self.ended.len(), self.ranks);
        let mut lines = vec![
            match heard == ranks {
                true => format!("means over all {ranks} ranks"),
                false => format!(
                    "means over {heard} of {ranks} ranks: the others did not report within {PATIENCE:?} of rank 0's end"
                ),
            },
            format!(
                "{:<16} {:<9} {:<13} {:>10} {:>14} {:>10} {:>11}",
                "collective", "transport", "algorithm", "calls", "bytes", "time, s", "us a call"
            ),
        ];
        for (way, Totals { calls, bytes, seconds }) in ways {
            let kind = Kind::from_repr(way.kind).map_or("?", Into::into);
            let (transport, algorithm) = (unpadded(&way.transport), unpadded(&way.algorithm));
            let each = seconds / calls * 1e6;
            let [calls, bytes, seconds] = [calls, bytes, seconds].map(|sum| sum / heard as f64);
            let calls = (calls * 100.0).round() / 100.0;
            lines.push(format!("{kind:<16} {transport:<9} {algorithm:<13} {calls:>10} {bytes:>14.0} {seconds:>10.3} {each:>11.2}"));
        }
        lines
    }

    /// The ranks that kept the others waiting longest.
    pub(super) fn rank_table(&self, directory: &Directory) -> Vec<String> {
        let mut ranks: Vec<_> = (0..self.ranks).map(|rank| (rank, [0.0; 3])).collect();
        for &(sender, Line { tag, rank, totals, .. }) in &self.reports {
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
            let host = directory.host_of(rank);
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
