//! The `plenum` tool. Under the names `ucc_perftest` and `ucc_info` it is those programs.

#![deny(unsafe_code)]

mod bench;
mod chart;
mod compare;
mod exit;
mod files;
mod info;
mod installed;
#[allow(unsafe_code)]
mod job;
mod output;
mod perftest;
mod ranks;
mod run;
mod saved;
mod status;
mod tune;
mod values;

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, Parser, error::ErrorKind};
use exit::{Reported, bad_command_line, report};

const EXAMPLES: &str = "\
Examples:
  plenum info                               what is installed, and what would run
  plenum perftest                           time allreduce on this host
  plenum tune --ranks 8 --output ucc.conf   find the fastest settings for 8 ranks
  plenum run -- mpirun -n 8 ./app           run an MPI program on Plenum
  plenum status                             see who waits for whom";

/// Measure, inspect, tune and launch collective communication
#[derive(Parser)]
#[command(name = "plenum", version, after_help = EXAMPLES)]
enum Command {
    Perftest(Box<perftest::Flags>),
    Compare(compare::Flags),
    Info(info::Flags),
    Tune(tune::Flags),
    Run(run::Flags),
    Status(status::Flags),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(plenum completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
        /// The program to complete
        #[arg(default_value = "plenum", value_parser = ["plenum", "ucc_perftest", "ucc_info"])]
        program: String,
    },
    /// Write the man pages
    #[command(after_help = "Example:\n  plenum man ~/.local/share/man/man1")]
    Man {
        /// The folder to write them to
        folder: PathBuf,
    },
}

fn main() -> ExitCode {
    run().map_or_else(|error| report(&error).into(), |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let program = env::args_os().next().unwrap_or_default();
    match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some("ucc_perftest") => perftest::run_as_reference(parse()?),
        Some("ucc_info") if env::args_os().len() == 1 => {
            info::Flags::command().name("ucc_info").print_help()?;
            // The reference's `ucc_info` exits with this status, and scripts check for it.
            Err(anyhow!(Reported(254)))
        }
        Some("ucc_info") => info::run(parse()?),
        _ => match parse()? {
            Command::Perftest(flags) => perftest::run(*flags),
            Command::Compare(flags) => compare::run(flags),
            Command::Info(flags) => info::run(flags),
            Command::Tune(flags) => tune::run(flags),
            Command::Run(flags) => run::run(flags),
            Command::Status(flags) => status::run(flags),
            Command::Completions { shell, program } => print_completions(shell, &program),
            Command::Man { folder } => write_man_pages(&folder),
        },
    }
}

/// `plenum`, and the two programs that are links to it.
fn programs() -> [clap::Command; 3] {
    let perftest = perftest::Flags::command().name("ucc_perftest");
    [Command::command(), perftest, info::Flags::command().name("ucc_info")]
}

fn print_completions(shell: clap_complete::Shell, program: &str) -> Result<()> {
    let command = programs().into_iter().find(|command| command.get_name() == program);
    let (mut command, mut script) = (command.expect("it is one of them"), Vec::new());
    clap_complete::generate(shell, &mut command, program, &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn write_man_pages(folder: &Path) -> Result<()> {
    let write = |command| clap_mangen::generate_to(command, folder);
    fs::create_dir_all(folder)
        .and_then(|()| programs().into_iter().try_for_each(write))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

/// Reads the command line. A mistake in it is reported in one line, with exit status 2.
fn parse<T: Parser>() -> Result<T> {
    T::try_parse().map_err(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let text = error.to_string();
        let is_advice = |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
        let parts = text.trim_start_matches("error: ").split("\n\n").filter(is_advice);
        let mut parts: Vec<_> =
            parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        if matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument) {
            parts.extend(choices(&T::command()));
        }
        bad_command_line(&parts.join("; "))
    })
}

/// The flags of the command that was named, or else the commands.
fn choices(program: &clap::Command) -> Option<String> {
    let named = env::args_os().nth(1).and_then(|name| program.find_subcommand(name));
    let command = named.unwrap_or(program);
    let (what, names): (_, Vec<_>) = if command.has_subcommands() {
        ("commands", command.get_subcommands().map(|one| one.get_name().into()).collect())
    } else {
        let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
        let name = |flag: &clap::Arg| {
            let long = flag.get_long().map(|long| format!("--{long}"));
            long.or(flag.get_short().map(|short| format!("-{short}")))
        };
        ("flags", shown.filter_map(name).collect())
    };
    (!names.is_empty()).then(|| format!("the {what} are {}", names.join(", ")))
}
