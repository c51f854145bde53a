//! `plenum run`: starts an MPI or OpenSHMEM job on Plenum, or local ranks of a Rust program.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use crate::{
    exit::Reported,
    output::note,
    preload::{component_path, installed_library, preload},
    ranks::RankFlags,
};

const EXAMPLES: &str = "\
Examples:
  plenum run -- mpirun -n 4 ./app            an Open MPI program, unchanged
  plenum run --summary -- oshrun -n 4 ./app  an OpenSHMEM program, with a summary at its end
  plenum run -n 4 -- ./program               a Rust program that calls plenum::init";

/// Run a program on Plenum
///
/// Given mpirun, oshrun or prterun, it preloads Plenum's libucc.so.1 into all ranks, local and
/// remote, switches Open MPI's UCC components on, and passes on the UCC_ variables. Any other
/// command, such as srun, gets the same through its environment. With -n it starts the ranks
/// itself, and ends them all if one fails. Either way a Rust program finds the installed plug-ins.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("ranks", |flag| flag.short('n')))]
pub(crate) struct Flags {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Print a summary of the collectives at the end of the job
    #[arg(long)]
    summary: bool,
    /// The library to preload [default: the one installed with this program]
    #[arg(long, value_name = "FILE", conflicts_with = "ranks")]
    library: Option<PathBuf>,
    #[command(flatten)]
    ranks: RankFlags,
    /// Let the other ranks go on when one fails
    #[arg(long, requires = "ranks")]
    keep_going: bool,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let (program, arguments) = flags.command.split_first().expect("it is required");
    let summary = flags.summary.then_some(("UCC_SUMMARY", "yes"));
    let Some(ranks) = flags.ranks.ranks else {
        let mut command = Command::new(program);
        command.envs(summary);
        preload(&mut command, arguments, flags.library)?;
        return Err(command.exec()).with_context(|| format!("cannot start {}", program.display()));
    };
    let plugins = installed_library().and_then(|library| component_path(&library));
    let job = flags.ranks.launcher(ranks).keep_going(flags.keep_going).start(|rank| {
        let mut command = Command::new(program);
        command.args(arguments).envs(summary).envs(plugins.clone());
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command
    })?;
    let ending = job.wait();
    if !ending.success() {
        note!("{ending}");
        bail!(Reported(ending.exit_code()));
    }
    Ok(())
}
