//! Connects the ranks of `perftest` or `tune`, and exchanges results and errors between them.

use anyhow::{Result, anyhow};
use bytemuck::Pod;
use plenum::{Bootstrap, Context, Kind, Library, Settings, Team};
use plenum_collectives::{Plan, SizeRange};

use crate::exit::{Reported, report};

/// One rank's view of the job.
pub(crate) struct Job {
    pub(crate) library: Library,
    pub(crate) world: Team,
    /// The same ranks without the TUNE rules, if those disable the tool's own barrier or allgather.
    untuned: Option<Team>,
}

/// Creates a context, and returns its team of all ranks.
fn connect(library: &Library, settings: Settings, bootstrap: &mut dyn Bootstrap) -> Result<Team> {
    // SAFETY: the tools call the library from one thread, as most MPI programs do.
    Ok(unsafe { Context::with(library, settings, Some(bootstrap), false) }?.world()?)
}

/// The text of some settings, without its TUNE lines.
pub(crate) fn without_rules(settings: &str) -> String {
    settings.split_inclusive('\n').filter(|line| !line.contains("TUNE=")).collect()
}

impl Job {
    pub(crate) fn join(bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        let library = Library::with_settings(Settings::read(Some("PERFTEST"), None)?);
        let world = connect(&library, library.settings().clone(), bootstrap)?;
        let has_gaps = |ranges: &[SizeRange]| ranges.iter().any(|range| range.plan().is_none());
        let refuses = |kind| world.with_selection(|table| has_gaps(table.ranges(kind)));
        let mut untuned = None;
        if world.size() > 1 && (refuses(Kind::Barrier)? || refuses(Kind::Allgather)?) {
            let (mut settings, shared) =
                (library.settings().clone(), world.with_settings(Settings::shared_text)?);
            settings.adopt(&without_rules(&shared));
            settings.summary = false;
            untuned = Some(connect(&library, settings, bootstrap)?);
        }
        Ok(Self { library, world, untuned })
    }

    /// The team for the tool's own barriers and exchanges.
    pub(crate) fn control(&self) -> &Team {
        self.untuned.as_ref().unwrap_or(&self.world)
    }

    /// Another team of all ranks, in a context with `settings`.
    pub(crate) fn connect_again(&self, settings: Settings) -> Result<Team> {
        connect(&self.library, settings, &mut ThroughWorld { job: self, all: None })
    }

    /// Only rank 0 prints and saves.
    pub(crate) fn is_rank_0(&self) -> bool {
        self.world.rank() == 0
    }

    /// Allgathers `mine`.
    pub(crate) fn gather<T: Pod>(&self, mine: &[T]) -> plenum::Result<Vec<T>> {
        let mut all = mine.repeat(self.world.size());
        self.control().allgather(mine, &mut all).run()?;
        Ok(all)
    }

    /// Fails on all ranks if `outcome` is an error on any. The lowest such rank prints its error.
    pub(crate) fn fail_together<T>(&self, outcome: Result<T>) -> Result<T> {
        let Ok(failed) = self.gather(&[u8::from(outcome.is_err())]) else {
            return outcome.and(Err(anyhow!("the ranks can no longer reach each other")));
        };
        let Some(first) = failed.iter().position(|&failed| failed == 1) else { return outcome };
        let own = outcome.err().filter(|_| first == self.world.rank());
        let statuses = self.gather(&[own.map_or(0, |error| report(&error))])?;
        Err(anyhow!(Reported(statuses[first])))
    }

    /// Runs `action` on rank 0. If it fails, this fails on all ranks.
    pub(crate) fn on_rank_0(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.fail_together(if self.is_rank_0() { action() } else { Ok(()) })
    }
}

/// A transport and an algorithm.
pub(crate) type Choice = (String, &'static str);

/// What serves a call on `team`, unless the settings leave nothing.
pub(crate) fn choice(team: &Team, kind: Kind, bytes: usize) -> Result<Option<Choice>> {
    let names = |plan: &Plan| (plan.transport.to_string(), plan.algorithm.name);
    Ok(team.with_selection(|table| table.lookup(kind, bytes).map(|plan| names(plan)))?)
}

/// Wires up a further context through the job's own allgather, which is far quicker than the launcher's.
struct ThroughWorld<'a> {
    job: &'a Job,
    all: Option<Vec<u8>>,
}

impl Bootstrap for ThroughWorld<'_> {
    fn rank(&self) -> usize {
        self.job.world.rank()
    }

    fn size(&self) -> usize {
        self.job.world.size()
    }

    fn start(&mut self, mine: Vec<u8>) -> plenum::Result<()> {
        self.all = Some(self.job.gather(&mine)?);
        Ok(())
    }

    fn poll(&mut self) -> plenum::Result<Option<Vec<u8>>> {
        Ok(self.all.take())
    }
}
