//! Decides whether any rival beats the present settings.
//!
//! Where a context's memory happens to lie can favour it for as long as it lives. So a first screening
//! only picks finalists, and they must win again and again in contexts that are made afresh.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use plenum::Team;

use super::{
    arena::{Arena, HOPELESS, Served, TURN, median},
    cell::Cell,
    section::Section,
};

/// A rival must take at most this share of the present time.
const WORTHWHILE: f64 = 0.95;
/// One that takes no more than this share may lose one start to a disturbance.
const CLEAR: f64 = 0.85;
const FRESH_STARTS: usize = 6;
const FINALISTS: usize = 2;

/// What rivals are timed on. With one cell, only another algorithm is a rival.
pub(super) struct Trial<'a> {
    pub(super) cells: &'a [Cell],
    /// What the finalists are timed on. A rival may win at one size and fall off a cache at the next.
    pub(super) finals: Vec<Cell>,
    /// What an earlier tuning chose. It has proved itself once, so now it need only be faster.
    pub(super) holder: Option<Served>,
}

/// A rival in the finals of a trial.
pub(super) struct Finalist {
    /// Its place among the rivals.
    pub(super) number: usize,
    /// What serves the trial's first cell.
    pub(super) served: Served,
    is_holder: bool,
    /// Its time over the present one, in each fresh start.
    shares: Vec<f64>,
}

/// For each trial, the rival that has beaten `present`, if any.
pub(super) fn hold(
    arena: &Arena,
    title: &str,
    present: &Section,
    rivals: &[Section],
    trials: &[Trial],
) -> Result<Vec<Option<Finalist>>> {
    let bar = arena.progress_bar(format!("Measuring {title}"), trials.len());
    let teams = [present].into_iter().chain(rivals).map(|section| arena.open(section));
    let mut screening = Screening { teams: teams.collect::<Result<_>>()?, lags: BTreeMap::new() };
    let mut finals = Vec::new();
    for trial in trials {
        finals.push(screening.finalists(arena, trial)?);
        bar.inc(1);
    }
    drop((screening, bar));

    let open_finals = finals.iter().filter(|finalists| !finalists.is_empty()).count();
    let bar = arena.progress_bar(format!("Confirming {title}"), open_finals * FRESH_STARTS);
    for _ in 0..if open_finals > 0 { FRESH_STARTS } else { 0 } {
        let (present, mut opened) = (arena.open(present)?, BTreeMap::new());
        for finalist in finals.iter().flatten() {
            if let Entry::Vacant(entry) = opened.entry(finalist.number) {
                entry.insert(arena.open(&rivals[finalist.number])?);
            }
        }
        for (trial, finalists) in trials.iter().zip(&mut finals) {
            if !finalists.is_empty() {
                let rivals = finalists.iter().map(|finalist| &opened[&finalist.number]);
                let times = arena
                    .times(&trial.finals, &Vec::from_iter([&present].into_iter().chain(rivals)))?;
                for (finalist, time) in finalists.iter_mut().zip(&times[1..]) {
                    finalist.shares.push(time / times[0]);
                }
                finalists.retain(Finalist::may_yet_win);
            }
        }
        bar.inc(open_finals as u64);
    }
    Ok(finals.into_iter().map(winner).collect())
}

/// One context for the present settings, and then one for each rival.
struct Screening {
    teams: Vec<Team>,
    /// By collective and team, if its calls are slow and hopeless: its time over the best at the last
    /// size. Infinite once that has grown, for it then only costs time.
    lags: BTreeMap<(u8, usize), f64>,
}

impl Screening {
    /// The rivals that look faster than the present settings, and the holder.
    fn finalists(&mut self, arena: &Arena, trial: &Trial) -> Result<Vec<Finalist>> {
        let kind = trial.cells[0].kind as u8;
        let mut entrants: Vec<(usize, Served)> = Vec::new();
        for (number, team) in self.teams.iter().enumerate() {
            let served = arena.choices(team, trial.cells)?.swap_remove(0);
            let is_new =
                trial.cells.len() > 1 || entrants.iter().all(|(_, other)| *other != served);
            if number == 0 || (is_new && self.lags.get(&(kind, number)) != Some(&f64::INFINITY)) {
                entrants.push((number, served));
            }
        }
        let teams: Vec<_> = entrants.iter().map(|&(number, _)| &self.teams[number]).collect();
        let times = arena.times(trial.cells, &teams)?;
        let best = times.iter().copied().fold(f64::INFINITY, f64::min);

        let mut rivals: Vec<_> = entrants.into_iter().zip(times.iter().copied()).skip(1).collect();
        rivals.sort_by(|(_, one), (_, other)| one.total_cmp(other));
        let mut finalists = Vec::new();
        for (place, ((number, served), time)) in rivals.into_iter().enumerate() {
            let (lag, last) = (time / best, self.lags.remove(&(kind, number)));
            if time > TURN && lag > HOPELESS {
                let has_grown = last.is_some_and(|last| lag > last);
                self.lags.insert((kind, number), if has_grown { f64::INFINITY } else { lag });
            }
            let is_holder = trial.holder.as_ref() == Some(&served);
            if is_holder || (place < FINALISTS && time < times[0]) {
                finalists.push(Finalist {
                    number: number - 1,
                    served,
                    is_holder,
                    shares: Vec::new(),
                });
            }
        }
        Ok(finalists)
    }
}

impl Finalist {
    fn losses(&self) -> usize {
        self.shares.iter().filter(|&&share| share >= 1.0).count()
    }

    fn may_yet_win(&self) -> bool {
        self.losses() <= if self.is_holder { FRESH_STARTS / 2 } else { 1 }
    }

    /// Whether it is faster beyond the noise. An equal wins every start by chance once in 64 times.
    fn has_won(&self) -> bool {
        let share = median(self.shares.clone());
        match self.losses() {
            _ if self.is_holder => share < 1.0,
            0 => share <= WORTHWHILE,
            1 => share <= CLEAR,
            _ => false,
        }
    }
}

fn winner(finalists: Vec<Finalist>) -> Option<Finalist> {
    let share = |finalist: &Finalist| median(finalist.shares.clone());
    finalists.into_iter().filter(Finalist::has_won).min_by(|a, b| share(a).total_cmp(&share(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn winner_of(finalists: &[(bool, [f64; FRESH_STARTS])]) -> Option<usize> {
        let finalist = |(number, &(is_holder, shares)): (usize, &(bool, [f64; FRESH_STARTS]))| {
            Finalist { number, served: ("shm".into(), "ring"), is_holder, shares: shares.into() }
        };
        winner(finalists.iter().enumerate().map(finalist).collect()).map(|winner| winner.number)
    }

    #[test]
    fn a_gain_counts_only_if_it_is_large_and_repeats() {
        assert_eq!(winner_of(&[(false, [0.9, 0.8, 0.9, 0.99, 0.9, 0.94])]), Some(0));
        assert_eq!(winner_of(&[(false, [0.5, 0.5, 3.0, 0.5, 0.5, 0.5])]), Some(0));
        assert_eq!(winner_of(&[(false, [0.9, 0.9, 1.1, 0.9, 0.9, 0.9])]), None);
        assert_eq!(winner_of(&[(false, [0.97; 6])]), None);
        assert_eq!(winner_of(&[(false, [0.5, 0.5, 1.1, 0.5, 1.1, 0.5])]), None);
    }

    #[test]
    fn the_fastest_finalist_wins_and_a_holder_stays_until_it_is_beaten() {
        assert_eq!(winner_of(&[(false, [0.9; 6]), (false, [0.7; 6])]), Some(1));
        assert_eq!(winner_of(&[(false, [0.96; 6]), (true, [0.97; 6])]), Some(1));
        assert_eq!(winner_of(&[(false, [0.9; 6]), (true, [0.97; 6])]), Some(0));
        assert_eq!(winner_of(&[(true, [1.02; 6])]), None);
    }
}
