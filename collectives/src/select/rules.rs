//! What a list of TUNE rules says about a call.

use plenum_components::{Kind, Memory};
use plenum_config::{Rule, Tune};

/// The calls that differ only in size.
#[derive(Clone, Copy)]
pub(super) struct Calls {
    pub(super) kind: Kind,
    pub(super) memory: Memory,
    pub(super) team_size: usize,
}

impl Calls {
    fn rules(self, tune: &Tune) -> impl DoubleEndedIterator<Item = &Rule> {
        tune.rules.iter().filter(move |rule| rule.covers(self.kind, self.memory, self.team_size))
    }

    /// The last sizes before something that `tune` says may change.
    pub(super) fn boundaries(self, tune: &Tune) -> impl Iterator<Item = u64> {
        let sizes = self.rules(tune).flat_map(|rule| &rule.sizes);
        sizes.flat_map(|&(low, high)| [low.saturating_sub(1), low, high])
    }

    /// What the last rule for `bytes` says, of those that say anything. On a boundary that two ranges
    /// share, the lower range wins.
    pub(super) fn ruling<T>(
        self,
        tune: &Tune,
        bytes: u64,
        says: impl Fn(&Rule) -> Option<T>,
    ) -> Option<T> {
        let last_where = |holds: &dyn Fn(u64, u64) -> bool| {
            let applies = |rule: &&Rule| rule.sizes.iter().any(|&(low, high)| holds(low, high));
            self.rules(tune).rev().filter(applies).find_map(&says)
        };
        last_where(&|low, high| {
            (low < bytes || low == 0 || low == high) && (low..=high).contains(&bytes)
        })
        .or_else(|| last_where(&|low, _| low == bytes))
    }
}
