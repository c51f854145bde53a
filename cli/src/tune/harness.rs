//! Times candidate sections against each other, each in a context of its own.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use plenum::{Settings, Team};

use super::{case::Case, section::Section};
use crate::{
    bench::{Schedule, Workload},
    job::{Choice, Job, choice, without_rules},
    output::note,
};

/// A team that takes this many times as long as the fastest is not timed again.
pub(super) const TOO_SLOW: f64 = 2.0;
/// About how long one team's batch of calls takes in each round.
pub(super) const BATCH_MICROS: f64 = 2000.0;
const ROUNDS: usize = 3;

pub(super) struct Harness<'a> {
    job: &'a Job,
    /// The settings in force, [`without_overrides`].
    base: String,
}

impl<'a> Harness<'a> {
    pub(super) fn new(job: &'a Job) -> Result<Self> {
        Ok(Self { job, base: job.world.with_settings(without_overrides)? })
    }

    /// A team of all ranks, in a new context with `section` added to the settings.
    pub(super) fn open(&self, section: &Section) -> Result<Team> {
        let mut settings = self.job.library.settings().clone();
        settings.adopt(&format!("{}{section}\n", self.base));
        settings.summary = false;
        self.job.connect_again(settings)
    }

    /// What `team` selects for each of `cases`.
    pub(super) fn choices(&self, team: &Team, cases: &[Case]) -> Result<Vec<Choice>> {
        let choice_for = |case: &Case| {
            let choice = choice(team, case.kind, case.bytes_among(team.size()))?;
            Ok(choice.unwrap_or(("none".into(), "refused")))
        };
        cases.iter().map(choice_for).collect()
    }

    /// Each team's geometric mean over `cases`. It is infinite for one that refuses a call.
    pub(super) fn times(&self, cases: &[Case], teams: &[&Team]) -> Result<Vec<f64>> {
        let mut means = vec![1.0; teams.len()];
        for case in cases {
            for (mean, time) in means.iter_mut().zip(self.interleave(case, teams)?) {
                *mean *= time.powf(1.0 / cases.len() as f64);
            }
        }
        Ok(means)
    }

    /// Each team's median time over its batches. Timings drift, so the teams alternate in short rounds.
    fn interleave(&self, case: &Case, teams: &[&Team]) -> Result<Vec<f64>> {
        let mut workload = self.job.fail_together(case.workload(&self.job.world))?;
        // The first calls fault pages in and connect endpoints. Their time also sizes the batches.
        let mut lowest = Vec::new();
        for team in teams {
            let is_refused = self.choices(team, &[*case])?[0].0 == "none";
            let time = (!is_refused).then(|| self.batch(&mut workload, team, 2, 3, true));
            lowest.push(time.unwrap_or(Ok(f64::INFINITY))?);
        }
        let mut batches = vec![Vec::new(); teams.len()];
        for round in 0..ROUNDS {
            let best = lowest.iter().copied().fold(f64::INFINITY, f64::min);
            for number in (0..teams.len()).map(|number| (number + round) % teams.len()) {
                let time = lowest[number];
                if time.is_finite()
                    && (time <= TOO_SLOW * best || (round == 0 && time <= BATCH_MICROS))
                {
                    let calls = (BATCH_MICROS / time).clamp(3.0, 300.0) as usize;
                    let time = self.batch(&mut workload, teams[number], calls / 4, calls, false)?;
                    batches[number].push(time);
                    lowest[number] = lowest[number].min(time);
                }
            }
        }
        let time = |(batches, lowest): (Vec<f64>, f64)| {
            if batches.len() == ROUNDS { median(batches) } else { lowest }
        };
        Ok(batches.into_iter().zip(lowest).map(time).collect())
    }

    /// Runs a batch of calls, and returns the slowest rank's median time.
    fn batch(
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
            self.job.fail_together(verdict)?;
        }
        Ok(self.job.gather(&[times.median])?.into_iter().fold(1e-3, f64::max))
    }

    /// A progress bar, which is cleared when it is dropped. Without a terminal, prints `title` instead.
    pub(super) fn progress_bar(&self, title: String, steps: usize) -> ProgressBar {
        if !self.job.is_rank_0() || steps == 0 {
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

/// The shared `settings` as text, without any TUNE outside the sections, which would override them.
pub(super) fn without_overrides(settings: &Settings) -> String {
    let text = settings.shared_text();
    let (top, sections) = text.split_at(format!("\n{text}").find("\n[").unwrap_or(text.len()));
    without_rules(top) + sections
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
