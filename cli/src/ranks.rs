//! Starting a command's ranks on this host.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use plenum::launch::{self, Launcher};

use crate::{exit::Reported, job::Job, output::note, values::within};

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

    /// Calls `rank` if a launcher started this process. Otherwise runs this command line again as
    /// `--ranks` processes, or else `default_ranks` of them.
    pub(crate) fn run(
        &self,
        default_ranks: usize,
        rank: impl FnOnce(Job) -> Result<()>,
    ) -> Result<()> {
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
        let ranks = self.launcher(self.ranks.unwrap_or(default_ranks)).start(|_| {
            let (mut command, mut line) = (Command::new(&program), env::args_os());
            command.arg0(line.next().unwrap_or_default()).args(line).stdin(Stdio::null());
            command
        })?;
        let ending = ranks.wait();
        // A rank that exits with 1 has already printed its error.
        if ending.exit_code() > 1 {
            note!("{ending}");
        }
        if ending.success() { Ok(()) } else { bail!(Reported(ending.exit_code())) }
    }
}
