//! Decides whether any candidate is faster than the baseline settings.
//!
//! Where a context's memory happens to lie can favour it for as long as it lives. So a first screening
//! only makes a shortlist, and each entry of that must be confirmed in several new contexts.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use plenum::Team;

use super::{
    case::Case,
    harness::{BATCH_MICROS, Harness, TOO_SLOW, median},
    section::Section,
};
use crate::job::Choice;

/// A candidate's median time over the baseline's must be at most this.
const MAX_RATIO: f64 = 0.95;
/// With a median ratio of at most this, one slower run is put down to noise.
const MAX_RATIO_WITH_OUTLIER: f64 = 0.85;
/// In how many new contexts a shortlisted candidate is timed.
const CONFIRMATIONS: usize = 6;
const SHORTLIST: usize = 2;

/// One decision to make. With a single case, candidates that select the same algorithm count as one.
pub(super) struct Comparison<'a> {
    /// What the screening times.
    pub(super) cases: &'a [Case],
    /// What the confirmations time. A candidate may be faster at one size and outgrow a cache at the next.
    pub(super) confirm_on: Vec<Case>,
    /// What an earlier run of `tune` chose. It was confirmed then, so now it need only be faster.
    pub(super) previous: Option<Choice>,
}

/// A candidate that has passed the screening.
pub(super) struct Shortlisted {
    /// Its index among the candidates.
    pub(super) number: usize,
    /// What it selects for the comparison's first case.
    pub(super) choice: Choice,
    is_previous: bool,
    /// Its time over the baseline's, in each confirmation.
    ratios: Vec<f64>,
}

/// For each comparison, the fastest candidate that is confirmed faster than `baseline`, if any.
pub(super) fn find_faster(
    harness: &Harness,
    title: &str,
    baseline: &Section,
    candidates: &[Section],
    comparisons: &[Comparison],
) -> Result<Vec<Option<Shortlisted>>> {
    let bar = harness.progress_bar(format!("Measuring {title}"), comparisons.len());
    let teams = [baseline].into_iter().chain(candidates).map(|section| harness.open(section));
    let mut screening =
        Screening { teams: teams.collect::<Result<_>>()?, slowdowns: BTreeMap::new() };
    let mut shortlists = Vec::new();
    for comparison in comparisons {
        shortlists.push(screening.shortlist(harness, comparison)?);
        bar.inc(1);
    }
    drop((screening, bar));

    let pending = shortlists.iter().filter(|shortlist| !shortlist.is_empty()).count();
    let bar = harness.progress_bar(format!("Confirming {title}"), pending * CONFIRMATIONS);
    for _ in 0..if pending > 0 { CONFIRMATIONS } else { 0 } {
        let (baseline, mut opened) = (harness.open(baseline)?, BTreeMap::new());
        for entry in shortlists.iter().flatten() {
            if let Entry::Vacant(vacant) = opened.entry(entry.number) {
                vacant.insert(harness.open(&candidates[entry.number])?);
            }
        }
        for (comparison, shortlist) in comparisons.iter().zip(&mut shortlists) {
            if !shortlist.is_empty() {
                let candidates = shortlist.iter().map(|entry| &opened[&entry.number]);
                let times = harness.times(
                    &comparison.confirm_on,
                    &Vec::from_iter([&baseline].into_iter().chain(candidates)),
                )?;
                for (entry, time) in shortlist.iter_mut().zip(&times[1..]) {
                    entry.ratios.push(time / times[0]);
                }
                shortlist.retain(Shortlisted::may_be_faster);
            }
        }
        bar.inc(pending as u64);
    }
    Ok(shortlists.into_iter().map(fastest).collect())
}

/// One context for the baseline settings, and then one for each candidate.
struct Screening {
    teams: Vec<Team>,
    /// By collective and team, for those far too slow: its time over the fastest at the previous size.
    /// If that grows with the size it becomes infinite, and the team skips the remaining sizes.
    slowdowns: BTreeMap<(u8, usize), f64>,
}

impl Screening {
    /// The candidates that look faster than the baseline, and the previous choice.
    fn shortlist(
        &mut self,
        harness: &Harness,
        comparison: &Comparison,
    ) -> Result<Vec<Shortlisted>> {
        let kind = comparison.cases[0].kind as u8;
        let mut distinct: Vec<(usize, Choice)> = Vec::new();
        for (number, team) in self.teams.iter().enumerate() {
            let choice = harness.choices(team, comparison.cases)?.swap_remove(0);
            let is_new =
                comparison.cases.len() > 1 || distinct.iter().all(|(_, other)| *other != choice);
            if number == 0
                || (is_new && self.slowdowns.get(&(kind, number)) != Some(&f64::INFINITY))
            {
                distinct.push((number, choice));
            }
        }
        let teams: Vec<_> = distinct.iter().map(|&(number, _)| &self.teams[number]).collect();
        let times = harness.times(comparison.cases, &teams)?;
        let best = times.iter().copied().fold(f64::INFINITY, f64::min);

        let mut candidates: Vec<_> =
            distinct.into_iter().zip(times.iter().copied()).skip(1).collect();
        candidates.sort_by(|(_, one), (_, other)| one.total_cmp(other));
        let mut shortlist = Vec::new();
        for (place, ((number, choice), time)) in candidates.into_iter().enumerate() {
            let (slowdown, last) = (time / best, self.slowdowns.remove(&(kind, number)));
            if time > BATCH_MICROS && slowdown > TOO_SLOW {
                let has_grown = last.is_some_and(|last| slowdown > last);
                self.slowdowns
                    .insert((kind, number), if has_grown { f64::INFINITY } else { slowdown });
            }
            let is_previous = comparison.previous.as_ref() == Some(&choice);
            if is_previous || (place < SHORTLIST && time < times[0]) {
                let number = number - 1;
                shortlist.push(Shortlisted { number, choice, is_previous, ratios: Vec::new() });
            }
        }
        Ok(shortlist)
    }
}

impl Shortlisted {
    fn slower_runs(&self) -> usize {
        self.ratios.iter().filter(|&&ratio| ratio >= 1.0).count()
    }

    fn may_be_faster(&self) -> bool {
        self.slower_runs() <= if self.is_previous { CONFIRMATIONS / 2 } else { 1 }
    }

    /// Whether it is faster beyond the noise. By chance, an equal is faster in all six runs once in 64 times.
    fn is_faster(&self) -> bool {
        let ratio = median(self.ratios.clone());
        match self.slower_runs() {
            _ if self.is_previous => ratio < 1.0,
            0 => ratio <= MAX_RATIO,
            1 => ratio <= MAX_RATIO_WITH_OUTLIER,
            _ => false,
        }
    }
}

fn fastest(shortlist: Vec<Shortlisted>) -> Option<Shortlisted> {
    let ratio = |entry: &Shortlisted| median(entry.ratios.clone());
    shortlist
        .into_iter()
        .filter(Shortlisted::is_faster)
        .min_by(|a, b| ratio(a).total_cmp(&ratio(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fastest_of(shortlist: &[(bool, [f64; CONFIRMATIONS])]) -> Option<usize> {
        let entry = |(number, &(is_previous, ratios)): (usize, &(bool, [f64; CONFIRMATIONS]))| {
            Shortlisted {
                number,
                choice: ("shm".into(), "ring"),
                is_previous,
                ratios: ratios.into(),
            }
        };
        fastest(shortlist.iter().enumerate().map(entry).collect()).map(|fastest| fastest.number)
    }

    #[test]
    fn a_gain_counts_only_if_it_is_large_and_repeats() {
        assert_eq!(fastest_of(&[(false, [0.9, 0.8, 0.9, 0.99, 0.9, 0.94])]), Some(0));
        assert_eq!(fastest_of(&[(false, [0.5, 0.5, 3.0, 0.5, 0.5, 0.5])]), Some(0));
        assert_eq!(fastest_of(&[(false, [0.9, 0.9, 1.1, 0.9, 0.9, 0.9])]), None);
        assert_eq!(fastest_of(&[(false, [0.97; 6])]), None);
        assert_eq!(fastest_of(&[(false, [0.5, 0.5, 1.1, 0.5, 1.1, 0.5])]), None);
    }

    #[test]
    fn the_fastest_is_chosen_and_the_previous_choice_needs_no_margin() {
        assert_eq!(fastest_of(&[(false, [0.9; 6]), (false, [0.7; 6])]), Some(1));
        assert_eq!(fastest_of(&[(false, [0.96; 6]), (true, [0.97; 6])]), Some(1));
        assert_eq!(fastest_of(&[(false, [0.9; 6]), (true, [0.97; 6])]), Some(0));
        assert_eq!(fastest_of(&[(true, [1.02; 6])]), None);
    }
}
