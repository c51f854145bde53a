//! Decides whether any rival beats the present settings.
//!
//! Timings drift, so the contenders take turns in short rounds. Where a context's memory happens to
//! lie can also favour it for as long as it lives. So the best of a first screening must win again,
//! round after round, in contexts that are made afresh.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use plenum::{Datatype, Kind, Op, Settings, Team};
use plenum_components::Memory;

use super::section::Section;
use crate::{
    bench::{Counts, Operation, Schedule, Spec, Workload},
    job::{Job, choice},
    output::note,
};

/// A rival must take at most this share of the present time.
const WORTHWHILE: f64 = 0.95;
/// A contender that takes this many times the best gets no further round.
const HOPELESS: f64 = 2.0;
const ROUNDS: usize = 3;
const FRESH_STARTS: usize = 3;
/// About how long one contender runs in a round, in microseconds.
const TURN: f64 = 2000.0;
const DATATYPE: Datatype = Datatype::Float32;

/// A transport and an algorithm.
pub(super) type Served = (String, &'static str);

/// A collective at one size, which stands for those from half to twice that.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cell {
    pub(super) kind: Kind,
    /// The size that selection goes by.
    pub(super) bytes: usize,
    count: usize,
    is_first: bool,
    is_last: bool,
}

impl Cell {
    /// The cells of `kind` in which no buffer exceeds `largest` bytes.
    pub(super) fn all(kind: Kind, ranks: usize, largest: usize) -> Vec<Self> {
        // How many blocks are in the size that selection goes by, and how many such sizes in a buffer.
        let (blocks, sizes) = match kind {
            Kind::Barrier => {
                return vec![Self { kind, bytes: 0, count: 0, is_first: true, is_last: true }];
            }
            Kind::Bcast | Kind::Allreduce | Kind::Reduce => (1, 1),
            Kind::ReduceScatter => (1, ranks),
            _ => (ranks, 1),
        };
        let series = std::iter::successors(Some(8), |bytes| Some(bytes * 4));
        let series = series.take_while(|bytes| bytes * sizes <= largest);
        let cell = |bytes| Self {
            kind,
            bytes,
            count: bytes / blocks / DATATYPE.size(),
            is_first: false,
            is_last: false,
        };
        let mut cells: Vec<_> = series.map(cell).filter(|cell| cell.count > 0).collect();
        cells.first_mut().into_iter().for_each(|cell| cell.is_first = true);
        // Past the caches, what is best stays best.
        cells.last_mut().into_iter().for_each(|cell| cell.is_last = cell.bytes * sizes >= 8 << 20);
        cells
    }

    pub(super) fn range(&self) -> (u64, u64) {
        let bytes = self.bytes as u64;
        (if self.is_first { 0 } else { bytes / 2 }, if self.is_last { u64::MAX } else { bytes * 2 })
    }
}

/// Where sections are tried out.
pub(super) struct Arena<'a> {
    job: &'a Job,
    /// The settings in force, [`without_overrides`].
    base: String,
}

impl<'a> Arena<'a> {
    pub(super) fn new(job: &'a Job) -> Result<Self> {
        Ok(Self { job, base: job.world.with_settings(without_overrides)? })
    }

    pub(super) fn open(&self, section: &Section) -> Result<Team> {
        let mut settings = self.job.library.settings().clone();
        settings.adopt(&format!("{}{section}\n", self.base));
        settings.summary = false;
        self.job.connect_again(settings)
    }

    pub(super) fn choices(&self, team: &Team, cells: &[Cell]) -> Result<Vec<Served>> {
        let bytes = |cell: &Cell| match cell.kind {
            Kind::Barrier | Kind::Bcast | Kind::Allreduce | Kind::Reduce | Kind::ReduceScatter => {
                cell.bytes
            }
            _ => cell.count * DATATYPE.size() * team.size(),
        };
        let served = |cell: &Cell| {
            Ok(choice(team, cell.kind, bytes(cell))?.unwrap_or(("none".into(), "refused")))
        };
        cells.iter().map(served).collect()
    }

    /// For each trial, the number of the rival that has beaten `present` over its cells, if any,
    /// and what served the first of them. With one cell, only another algorithm is a rival.
    pub(super) fn contest(
        &self,
        title: &str,
        present: &Section,
        rivals: &[Section],
        trials: &[&[Cell]],
    ) -> Result<Vec<Option<(usize, Served)>>> {
        let bar = self.progress_bar(format!("Measuring {title}"), trials.len());
        let teams: Vec<_> =
            [present].into_iter().chain(rivals).map(|one| self.open(one)).collect::<Result<_>>()?;
        let mut winners = Vec::new();
        for trial in trials {
            winners.push(self.screen(trial, &teams)?);
            bar.inc(1);
        }
        drop((teams, bar));

        let hopes = winners.iter().flatten().count();
        let bar = self.progress_bar(format!("Confirming {title}"), hopes * FRESH_STARTS);
        let mut ratios = vec![Vec::new(); trials.len()];
        for _ in 0..if hopes > 0 { FRESH_STARTS } else { 0 } {
            let (present, mut opened) = (self.open(present)?, BTreeMap::new());
            for ((trial, winner), ratios) in trials.iter().zip(&winners).zip(&mut ratios) {
                let Some((number, _)) = winner else { continue };
                if !opened.contains_key(number) {
                    opened.insert(number, self.open(&rivals[*number])?);
                }
                let times = self.rounds(trial, &[&present, &opened[number]])?;
                ratios
                    .extend(times[1].iter().zip(&times[0]).map(|(rival, present)| rival / present));
                bar.inc(1);
            }
        }
        Ok(winners
            .into_iter()
            .zip(ratios)
            .map(|(winner, ratios)| winner.filter(|_| repeats(ratios)))
            .collect())
    }

    /// The best of the rivals, which follow the present settings in `teams`, if it looks worthwhile.
    fn screen(&self, trial: &[Cell], teams: &[Team]) -> Result<Option<(usize, Served)>> {
        let mut entrants: Vec<(usize, Served)> = Vec::new();
        for (number, team) in teams.iter().enumerate() {
            let served = self.choices(team, trial)?.swap_remove(0);
            if trial.len() > 1 || entrants.iter().all(|(_, other)| *other != served) {
                entrants.push((number, served));
            }
        }
        let teams: Vec<_> = entrants.iter().map(|&(number, _)| &teams[number]).collect();
        let times: Vec<_> = self.rounds(trial, &teams)?.into_iter().map(median).collect();
        let best = (1..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b]));
        let best = best.filter(|&best| times[best] <= times[0] * WORTHWHILE);
        Ok(best.map(|best| (entrants[best].0 - 1, entrants[best].1.clone())))
    }

    /// Each team's time for `cell`. It is infinite for one that refuses the call.
    pub(super) fn medians(&self, cell: &Cell, teams: &[&Team]) -> Result<Vec<f64>> {
        Ok(self.rounds(&[*cell], teams)?.into_iter().map(median).collect())
    }

    /// For each team and round, the geometric mean of the slowest rank's median time in each cell.
    fn rounds(&self, cells: &[Cell], teams: &[&Team]) -> Result<Vec<Vec<f64>>> {
        let mut times = vec![vec![1.0; teams.len()]; ROUNDS];
        for cell in cells {
            let mut workload = self.job.together(workload(cell, &self.job.world))?;
            // The first calls fault pages in and connect endpoints. They also give a first idea.
            let mut latest = Vec::new();
            for team in teams {
                let is_refused = self.choices(team, &[*cell])?[0].0 == "none";
                latest.push(if is_refused {
                    f64::INFINITY
                } else {
                    self.turn(&mut workload, team, 2, 3, true)?
                });
            }
            let best = latest.iter().copied().fold(f64::INFINITY, f64::min);
            for (round, times) in times.iter_mut().enumerate() {
                for number in (0..teams.len()).map(|number| (number + round) % teams.len()) {
                    let is_hopeless =
                        latest[number] > HOPELESS * best && (round > 0 || latest[number] > TURN);
                    if latest[number].is_finite() && !(is_hopeless && teams.len() > 2) {
                        let iterations = (TURN / latest[number]).clamp(3.0, 300.0) as usize;
                        latest[number] = self.turn(
                            &mut workload,
                            teams[number],
                            iterations / 4,
                            iterations,
                            false,
                        )?;
                    }
                    times[number] *= latest[number].powf(1.0 / cells.len() as f64);
                }
            }
        }
        Ok((0..teams.len())
            .map(|number| times.iter().map(|round| round[number]).collect())
            .collect())
    }

    fn turn(
        &self,
        workload: &mut Workload,
        team: &Team,
        warmup: usize,
        iterations: usize,
        check: bool,
    ) -> Result<f64> {
        let schedule = Schedule { warmup, iterations, check, ..Schedule::default() };
        let (times, verdict) = workload.time(team, schedule)?;
        if check {
            self.job.together(verdict)?;
        }
        Ok(self.job.gather(&[times.median])?.into_iter().fold(1e-3, f64::max))
    }

    /// A bar on a terminal, and otherwise a line. It is cleared when it is dropped.
    fn progress_bar(&self, title: String, steps: usize) -> ProgressBar {
        if !self.job.speaks() || steps == 0 {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}/{len}")
            .expect("it is well formed");
        let bar = ProgressBar::new(steps as u64).with_style(style.progress_chars("=> "));
        if bar.is_hidden() {
            note!("{}", title.to_lowercase());
        }
        bar.set_message(title);
        bar
    }
}

/// The shared `settings` as text, less any TUNE outside the sections, which would override them.
pub(super) fn without_overrides(settings: &Settings) -> String {
    let text = settings.shared_text();
    let (top, sections) = text.split_at(format!("\n{text}").find("\n[").unwrap_or(text.len()));
    top.split_inclusive('\n').filter(|line| !line.contains("TUNE=")).chain([sections]).collect()
}

fn workload(cell: &Cell, team: &Team) -> Result<Workload> {
    let (operation, memory) = (Operation::Collective(cell.kind), Memory::Host);
    let spec = Spec {
        operation,
        datatype: DATATYPE,
        op: Op::Sum,
        memory,
        dst_memory: memory,
        in_place: false,
        inputs: 1,
        seed: 0,
    };
    let mut workload = Workload::new(spec, &Counts::Each(cell.count), team)?;
    workload.prepare(0)?;
    Ok(workload)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Whether a rival whose times were these shares of the present ones is faster beyond the noise: by
/// a worthwhile margin, and in all rounds but one. Two equals get that far by chance under 2% of the time.
fn repeats(ratios: Vec<f64>) -> bool {
    ratios.iter().filter(|&&ratio| ratio >= 1.0).count() <= 1 && median(ratios) <= WORTHWHILE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_counts_only_if_it_is_large_and_repeats() {
        assert!(repeats(vec![0.9, 0.8, 0.9, 3.0, 0.9, 0.9, 0.94, 0.9, 0.9]));
        assert!(!repeats(vec![0.97; 9]));
        assert!(!repeats(vec![0.5, 0.5, 1.1, 0.5, 0.5, 1.1, 0.5, 0.5, 0.5]));
    }

    #[test]
    fn the_cells_of_a_collective_cover_every_size_once() {
        for (kind, ranks) in [(Kind::Allreduce, 2), (Kind::Alltoall, 48), (Kind::ReduceScatter, 5)]
        {
            let ranges: Vec<_> = Cell::all(kind, ranks, 32 << 20).iter().map(Cell::range).collect();
            assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (0, u64::MAX));
            assert!(ranges.windows(2).all(|pair| pair[0].1 == pair[1].0));
        }
    }
}
