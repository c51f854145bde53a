//! Where sections are tried out: each gets a context of its own, and they are timed in turns.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use plenum::{Settings, Team};

use super::{cell::Cell, section::Section};
use crate::{
    bench::{Schedule, Workload},
    job::{Job, choice, without_rules},
    output::note,
};

/// A contender that takes this many times the best gets no further round.
pub(super) const HOPELESS: f64 = 2.0;
/// About how long one contender runs in a round, in microseconds.
pub(super) const TURN: f64 = 2000.0;
const ROUNDS: usize = 3;

/// A transport and an algorithm.
pub(super) type Served = (String, &'static str);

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
        let served = |cell: &Cell| {
            let choice = choice(team, cell.kind, cell.bytes_among(team.size()))?;
            Ok(choice.unwrap_or(("none".into(), "refused")))
        };
        cells.iter().map(served).collect()
    }

    /// Each team's geometric mean over `cells`. It is infinite for one that refuses a call.
    pub(super) fn times(&self, cells: &[Cell], teams: &[&Team]) -> Result<Vec<f64>> {
        let mut means = vec![1.0; teams.len()];
        for cell in cells {
            for (mean, time) in means.iter_mut().zip(self.take_turns(cell, teams)?) {
                *mean *= time.powf(1.0 / cells.len() as f64);
            }
        }
        Ok(means)
    }

    /// Timings drift, so the teams take turns in short rounds. Gives the median of each one's turns.
    fn take_turns(&self, cell: &Cell, teams: &[&Team]) -> Result<Vec<f64>> {
        let mut workload = self.job.together(cell.workload(&self.job.world))?;
        // The first calls fault pages in and connect endpoints. They also give a first idea.
        let mut lowest = Vec::new();
        for team in teams {
            let is_refused = self.choices(team, &[*cell])?[0].0 == "none";
            lowest.push(if is_refused {
                f64::INFINITY
            } else {
                self.turn(&mut workload, team, 2, 3, true)?
            });
        }
        let mut turns = vec![Vec::new(); teams.len()];
        for round in 0..ROUNDS {
            let best = lowest.iter().copied().fold(f64::INFINITY, f64::min);
            for number in (0..teams.len()).map(|number| (number + round) % teams.len()) {
                let time = lowest[number];
                if time.is_finite() && (time <= HOPELESS * best || (round == 0 && time <= TURN)) {
                    let calls = (TURN / time).clamp(3.0, 300.0) as usize;
                    let time = self.turn(&mut workload, teams[number], calls / 4, calls, false)?;
                    turns[number].push(time);
                    lowest[number] = lowest[number].min(time);
                }
            }
        }
        let time = |(turns, lowest): (Vec<f64>, f64)| {
            if turns.len() == ROUNDS { median(turns) } else { lowest }
        };
        Ok(turns.into_iter().zip(lowest).map(time).collect())
    }

    /// The slowest rank's median time.
    fn turn(
        &self,
        workload: &mut Workload,
        team: &Team,
        warmup: usize,
        iterations: usize,
        check: bool,
    ) -> Result<f64> {
        let schedule = Schedule { warmup, iterations, check, ..Schedule::default() };
        let (times, verdict) = workload.time(team, self.job.control(), schedule)?;
        if check {
            self.job.together(verdict)?;
        }
        Ok(self.job.gather(&[times.median])?.into_iter().fold(1e-3, f64::max))
    }

    /// A bar on a terminal, and otherwise a line. It is cleared when it is dropped.
    pub(super) fn progress_bar(&self, title: String, steps: usize) -> ProgressBar {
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
    without_rules(top) + sections
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
