//! What a list of TUNE rules says about a call.

use std::collections::BTreeMap;

use plenum_components::{Kind, Memory};
use plenum_config::{Rule, Tune};

/// The calls that differ only in size.
#[derive(Clone, Copy)]
pub(super) struct Calls {
    pub(super) kind: Kind,
    pub(super) memory: Memory,
    pub(super) team_size: usize,
}

/// What some rules say about each size. It is worked out once, so that asking costs no pass over them.
pub(super) struct BySize<T> {
    /// Each entry holds from its size up to the next one's.
    from: BTreeMap<u64, Option<T>>,
}

impl<T: Copy> BySize<T> {
    /// For each size, what the last rule for it `says`, of those that say anything. On a boundary that
    /// two ranges of one list share, the lower range wins. A later list overrides an earlier one.
    pub(super) fn new<'a>(
        calls: Calls,
        tunes: impl IntoIterator<Item = &'a Tune>,
        says: impl Fn(&Rule) -> Option<T>,
    ) -> Self {
        let mut by_size = Self { from: BTreeMap::new() };
        for tune in tunes {
            let rules = tune.rules.iter();
            let rules = rules.filter(|rule| rule.covers(calls.kind, calls.memory, calls.team_size));
            let said = rules.filter_map(|rule| Some((&rule.sizes, says(rule)?)));
            let ranges = said.flat_map(|(sizes, value)| sizes.iter().map(move |&it| (it, value)));
            let ranges: Vec<_> = ranges.collect();
            ranges.iter().for_each(|&((low, _), value)| by_size.set((low, low), value));
            ranges.iter().for_each(|&(range, value)| by_size.set(Rule::inner(range), value));
        }
        by_size
    }

    fn set(&mut self, (low, high): (u64, u64), value: T) {
        if let Some(above) = high.checked_add(1) {
            self.from.insert(above, self.at(above));
        }
        while let Some((&covered, _)) = self.from.range(low..=high).next() {
            self.from.remove(&covered);
        }
        self.from.insert(low, Some(value));
    }

    pub(super) fn at(&self, bytes: u64) -> Option<T> {
        *self.from.range(..=bytes).next_back()?.1
    }

    /// The last sizes before something may change.
    pub(super) fn boundaries(&self) -> impl Iterator<Item = u64> {
        self.from.keys().filter_map(|first| first.checked_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last rule whose range holds `bytes` other than as its lower end, or else as that.
    fn by_search(tune: &Tune, bytes: u64) -> Option<u32> {
        let last_where = |holds: &dyn Fn(&(u64, u64)) -> bool| {
            tune.rules.iter().rfind(|rule| rule.sizes.iter().any(holds))?.score
        };
        let is_inside = |&(low, high): &(u64, u64)| {
            (low < bytes || low == 0 || low == high) && (low..=high).contains(&bytes)
        };
        last_where(&is_inside).or_else(|| last_where(&|&(low, _)| low == bytes))
    }

    #[test]
    fn every_size_gets_what_a_search_of_the_rules_finds() {
        const SIZES: [u64; 10] = [0, 1, 2, 3, 4, 5, 6, 7, u64::MAX - 1, u64::MAX];
        let calls = Calls { kind: Kind::Bcast, memory: Memory::Host, team_size: 2 };
        for seed in 0..2000 {
            let size =
                |number| SIZES[(plenum_components::mix(seed, number) >> 8) as usize % SIZES.len()];
            let range = |at| (size(at).min(size(at + 1)), size(at).max(size(at + 1)));
            let rule = |number: u64| Rule {
                sizes: vec![range(4 * number), range(4 * number + 2)],
                score: Some(number as u32),
                ..Rule::default()
            };
            let tunes = [0..2, 2..2 + seed % 4].map(|it| Tune { rules: it.map(rule).collect() });
            let found = BySize::new(calls, &tunes, |rule| rule.score);
            for bytes in SIZES {
                let expected = by_search(&tunes[1], bytes).or(by_search(&tunes[0], bytes));
                assert_eq!(found.at(bytes), expected, "{bytes} in {} and {}", tunes[0], tunes[1]);
                let end = found.boundaries().find(|&end| end >= bytes).unwrap_or(u64::MAX);
                assert_eq!(found.at(end), expected);
            }
        }
    }
}
