//! The ranks of a command: starting them, and what they tell each other between measurements.

use std::{
    env, fmt,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, bail};
use bytemuck::Pod;
use plenum::{
    Bootstrap, Context, Kind, Library, Settings, Team,
    launch::{self, Launcher},
    raw::{Allgather, Barrier, Blocks, Buf, Collective, Options},
};

use crate::{output::note, values::within};

/// An error that has been printed already, here or by another rank. It holds the exit status.
#[derive(Debug)]
pub(crate) struct Reported(pub(crate) u8);

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

impl std::error::Error for Reported {}

#[derive(clap::Args)]
#[command(next_help_heading = "Local ranks")]
pub(crate) struct RankFlags {
    /// Start N ranks on this host, with no other launcher
    #[arg(long, value_name = "N", value_parser = within(1..=Launcher::MAX_RANKS as u64))]
    pub(crate) ranks: Option<usize>,
    /// Do not bind each rank to a core of its own
    #[arg(long)]
    no_bind: bool,
}

impl RankFlags {
    pub(crate) fn launcher(&self, ranks: usize) -> Launcher {
        Launcher::new(ranks).bind(!self.no_bind)
    }

    /// Runs `rank` if this process is one. Otherwise runs this command line again as the ranks that
    /// were asked for, or as `usual` many.
    pub(crate) fn run(&self, usual: usize, rank: impl FnOnce(Job) -> Result<()>) -> Result<()> {
        if launch::is_rank() {
            let mut bootstrap = launch::bootstrap()?;
            match (self.ranks.filter(|&ranks| ranks != bootstrap.size()), bootstrap.size()) {
                (None, _) => return rank(Job::join(&mut *bootstrap)?),
                // The shell of `srun --pty bash` is a job of one, and may start ranks like any other.
                (Some(_), 1) => {}
                (Some(ranks), size) => {
                    bail!("--ranks {ranks}, but the launcher has started {size}")
                }
            }
        }
        let program = env::current_exe().context("cannot find this program's own file")?;
        let ranks = self.launcher(self.ranks.unwrap_or(usual)).start(|_| {
            let (mut command, mut line) = (Command::new(&program), env::args_os());
            command.arg0(line.next().unwrap_or_default()).args(line).stdin(Stdio::null());
            command
        })?;
        let ending = ranks.wait();
        // A rank that exits with 1 has said why.
        if ending.exit_code() > 1 {
            note!("{ending}");
        }
        if ending.success() { Ok(()) } else { Err(Reported(ending.exit_code()).into()) }
    }
}

/// One rank's view of the job.
pub(crate) struct Job {
    pub(crate) library: Library,
    pub(crate) world: Team,
}

/// The options of a call that is waited for at once, as MPI's blocking ones are.
pub(crate) fn blocking() -> Options {
    Options { blocking: true, ..Options::default() }
}

/// Init, post, wait and finalize.
#[inline]
pub(crate) fn complete(team: &Team, collective: Collective) -> plenum::Result<()> {
    // SAFETY: there is no callback.
    let request = unsafe { team.init(collective, &blocking()) }?;
    let outcome = request.post().and_then(|()| request.wait());
    request.finalize().and(outcome)
}

pub(crate) fn barrier(team: &Team) -> plenum::Result<()> {
    complete(team, Collective::Barrier(Barrier))
}

/// The team of all ranks, in a context of its own.
fn connect(library: &Library, settings: Settings, bootstrap: &mut dyn Bootstrap) -> Result<Team> {
    // SAFETY: the tools call the library from one thread, as most MPI programs do.
    Ok(unsafe { Context::with(library, settings, Some(bootstrap), false) }?.world()?)
}

impl Job {
    fn join(bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        let library = Library::with_settings(Settings::read(Some("PERFTEST"), None)?);
        let world = connect(&library, library.settings().clone(), bootstrap)?;
        Ok(Self { library, world })
    }

    /// Another team of all ranks, in a context with `settings`.
    pub(crate) fn connect_again(&self, settings: Settings) -> Result<Team> {
        connect(&self.library, settings, &mut ThroughWorld { job: self, all: None })
    }

    /// Whether this is the rank that prints and saves.
    pub(crate) fn speaks(&self) -> bool {
        self.world.rank() == 0
    }

    /// Everybody's `mine`, by rank.
    pub(crate) fn gather<T: Pod>(&self, mine: &[T]) -> plenum::Result<Vec<T>> {
        let (stride, mut all) = (size_of_val(mine), mine.repeat(self.world.size()));
        // SAFETY: both outlive the call, and nothing else uses them meanwhile.
        let (src, whole) = unsafe {
            let whole = Buf::new(all.as_mut_ptr().cast(), size_of_val(&*all));
            (Buf::new(mine.as_ptr().cast(), stride), whole)
        };
        let dst = Blocks::Even { whole, stride };
        complete(&self.world, Collective::Allgather(Allgather { src, dst }))?;
        Ok(all)
    }

    /// Makes a failure on any rank one on all. Only the first of those that failed says why.
    pub(crate) fn together<T>(&self, outcome: Result<T>) -> Result<T> {
        let Ok(failed) = self.gather(&[u8::from(outcome.is_err())]) else {
            return outcome.and(Err(anyhow::anyhow!("the ranks can no longer reach each other")));
        };
        let Some(first) = failed.iter().position(|&failed| failed == 1) else { return outcome };
        let own = outcome.err().filter(|_| first == self.world.rank());
        let statuses = self.gather(&[own.map_or(0, |error| crate::report(&error))])?;
        Err(Reported(statuses[first]).into())
    }

    /// Has rank 0 do `action`. If that fails, all ranks do.
    pub(crate) fn on_rank_0(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.together(if self.speaks() { action() } else { Ok(()) })
    }
}

/// The transport and algorithm that serve a call on `team`, unless the settings leave none.
pub(crate) fn choice(
    team: &Team,
    kind: Kind,
    bytes: usize,
) -> Result<Option<(String, &'static str)>> {
    Ok(team.with_selection(|table| {
        table
            .choose(kind, bytes)
            .map(|choice| (choice.transport.to_string(), choice.algorithm.name))
    })?)
}

/// The job's own allgather as a bootstrap, which is far quicker than the launcher's.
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
