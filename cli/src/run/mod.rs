//! `plenum run`: starts an MPI or OpenSHMEM job on Plenum, or local ranks of a Rust program.

#[allow(unsafe_code)]
mod child;
mod describe;
mod export;
mod launcher;
mod mpi_program;
mod preload;
mod report;
mod route;

use std::{
    env,
    ffi::OsString,
    fs::File,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
pub(crate) use describe::describe;
use launcher::Launcher;
use preload::Preload;
use report::Report;
use route::Route;

use crate::{
    exit::{Reported, bad_command_line},
    files::check_writable,
    installed,
    output::note,
    ranks::RankFlags,
};

const EXAMPLES: &str = "\
Examples:
  plenum run -- mpirun -n 4 ./app            an MPI program, unchanged
  plenum run --check -- ./job.sh             compare results and times with the MPI's own
  plenum run --summary -- oshrun -n 4 ./app  an OpenSHMEM program, with a summary at its end
  plenum run -n 4 -- ./program               a Rust program that calls plenum::init";

/// Run a program on Plenum
///
/// Given a launcher of Open MPI, MPICH or Intel MPI, srun, or a job script, it preloads Plenum's MPI
/// layer and libucc.so.1 into all ranks, local and remote, and passes on the UCC_ variables. It says
/// so if no rank used Plenum. With -n it starts the ranks itself, and ends them all if one fails.
/// Either way a Rust program finds the installed plug-ins.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("ranks", |flag| flag.short('n')))]
pub(crate) struct Flags {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Print a summary of the collectives at the end of the job
    #[arg(long)]
    summary: bool,
    /// Run each call on the MPI too, and compare the results and the times
    #[arg(long, conflicts_with = "ranks")]
    check: bool,
    /// Append the job's summary to FILE, as one line of JSON
    #[arg(long, value_name = "FILE", conflicts_with = "ranks")]
    json: Option<PathBuf>,
    /// How MPI's calls reach Plenum [default: mpi, but ucc for oshrun]
    #[arg(long, value_name = "ROUTE", conflicts_with = "ranks")]
    via: Option<Route>,
    /// The libucc.so.1 to preload, which implies --via ucc [default: the one installed with this program]
    #[arg(long, value_name = "FILE", conflicts_with = "ranks")]
    library: Option<PathBuf>,
    #[command(flatten)]
    ranks: RankFlags,
    /// Let the other ranks go on when one fails
    #[arg(long, requires = "ranks")]
    keep_going: bool,
}

impl Flags {
    fn route(&self, launcher: &Launcher) -> Result<Route> {
        let route = match (self.via, &self.library) {
            (Some(Route::Mpi), Some(_)) => {
                bail!(bad_command_line(
                    "--library names a libucc.so.1, so it cannot go with --via mpi"
                ))
            }
            (_, Some(_)) => Route::Ucc,
            (via, None) => via.unwrap_or(Route::default_for(launcher, &self.command)),
        };
        if route == Route::Ucc && (self.check || self.json.is_some()) {
            bail!(bad_command_line(
                "--check and --json need the MPI layer, which --via ucc, --library and oshrun do not use"
            ));
        }
        Ok(route)
    }

    /// The settings that the flags stand for.
    fn settings(&self) -> Result<Vec<(&'static str, OsString)>> {
        let switches = [("UCC_SUMMARY", self.summary), ("UCC_MPI_CHECK", self.check)];
        let switches = switches.into_iter().filter(|it| it.1).map(|it| (it.0, "yes".into()));
        let json = self.json.as_deref().map(summary_file).transpose()?;
        Ok(switches.chain(json.map(|file| ("UCC_SUMMARY_FILE", file.into()))).collect())
    }
}

/// The absolute path of `file`, since ranks may work in another folder. Fails now if rank 0 would
/// fail at the end of the job.
fn summary_file(file: &Path) -> Result<PathBuf> {
    let cannot = || format!("cannot write {}", file.display());
    // A site's file for accounting may be writable though its folder is not.
    if file.is_file() {
        File::options().append(true).open(file).with_context(cannot)?;
    } else if !file.parent().is_some_and(|folder| folder.to_string_lossy().contains('%')) {
        check_writable(file)?;
    }
    path::absolute(file).with_context(cannot)
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let (program, arguments) = flags.command.split_first().expect("it is required");
    match flags.ranks.ranks {
        Some(ranks) => start_ranks(&flags, ranks, program.as_ref(), arguments),
        None => start_launcher(&flags, program.as_ref(), arguments),
    }
}

fn start_launcher(flags: &Flags, program: &Path, arguments: &[OsString]) -> Result<()> {
    let launcher = Launcher::identify(program)?;
    let route = flags.route(&launcher)?;
    let libraries = route.libraries(flags.library.clone())?;
    let preload = Preload::new(&libraries)?;
    if route == Route::Ucc {
        route::check_has_ucc(&launcher, &libraries[0])?;
    }
    let mut command = Command::new(program);
    for (name, value) in flags.settings()? {
        // Under MPI the name with this prefix wins, and a flag must win over the environment.
        let prefixed = Some(format!("OMPI_{name}")).filter(|it| env::var_os(it).is_some());
        command.env(name, &value).envs(prefixed.map(|name| (name, &value)));
    }
    command.envs(route.switches(arguments)).envs(installed::component_path(&libraries[0]));

    let report = if is_a_later_rank() { None } else { Report::new() };
    command.envs(report.as_ref().map(Report::variable));
    export::export(&mut command, &launcher, arguments, &preload);
    let cannot_start = || format!("cannot start {}", program.display());
    let Some(report) = report else { return Err(command.exec()).with_context(cannot_start) };
    let status = child::run(command).with_context(cannot_start)?;
    report.conclude(route, status);
    child::end_like(status)
}

/// In `mpirun plenum run -- ./app` every rank runs this program, and only rank 0 gets a report.
fn is_a_later_rank() -> bool {
    let names = ["PMIX_RANK", "PMI_RANK", "PLENUM_RANK", "SLURM_PROCID"];
    names.iter().find_map(env::var_os).is_some_and(|rank| rank != "0")
}

fn start_ranks(flags: &Flags, ranks: usize, program: &Path, arguments: &[OsString]) -> Result<()> {
    if ranks > 1
        && let Some(evidence) = mpi_program::evidence(program, arguments)
    {
        note!(
            "{} {evidence}, so --ranks {ranks} starts {ranks} separate jobs. For one job, use \
             `plenum run -- mpirun -n {ranks} PROGRAM`",
            program.display()
        );
    }
    let settings = flags.settings()?;
    let plugins = installed::library().and_then(|library| installed::component_path(&library));
    let job = flags.ranks.launcher(ranks).keep_going(flags.keep_going).start(|rank| {
        let mut command = Command::new(program);
        command.args(arguments).envs(settings.clone()).envs(plugins.clone());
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
