//! The processes below a rank, which a wrapper such as a shell would leave running.

use std::fs;

use crate::peers::Stat;

/// A process that need not be our child. Its start time tells it from a later one with its id.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Descendant {
    pub(super) pid: u32,
    started: u64,
}

impl Descendant {
    /// The one that runs as `pid`, if any does.
    fn find(pid: u32) -> Option<Self> {
        let stat = Stat::of(pid).ok().filter(|stat| !stat.has_ended)?;
        Some(Self { pid, started: stat.started })
    }

    pub(super) fn is_running(self) -> bool {
        Self::find(self.pid) == Some(self)
    }
}

/// Adds to `known` all that descend from it or from `ranks`, parents before their children.
pub(super) fn find_descendants(ranks: &[u32], known: &mut Vec<Descendant>) {
    known.retain(|process| process.is_running());
    let mut parents: Vec<_> = known.iter().map(|one| one.pid).chain(ranks.to_vec()).collect();
    while let Some(parent) = parents.pop() {
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let pids = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            for child in pids.split(' ').filter_map(|pid| Descendant::find(pid.parse().ok()?)) {
                if !known.contains(&child) {
                    known.push(child);
                    parents.push(child.pid);
                }
            }
        }
    }
}
