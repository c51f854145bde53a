//! Shell completions and man pages, from the definitions that `--help` shows.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{info, perftest};

/// `plenum`, and the two programs that are links to it.
fn programs() -> [Command; 3] {
    [
        crate::Command::command(),
        perftest::Flags::command().name("ucc_perftest"),
        info::Flags::command().name("ucc_info"),
    ]
}

pub(crate) fn print_completions(shell: Shell, program: &str) -> Result<()> {
    let mut command = programs().into_iter().find(|command| command.get_name() == program);
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        command.as_mut().expect("it is one of them"),
        program,
        &mut script,
    );
    Ok(std::io::stdout().write_all(&script)?)
}

pub(crate) fn write_pages(folder: &Path) -> Result<()> {
    let write = || {
        fs::create_dir_all(folder)?;
        programs().into_iter().try_for_each(|command| clap_mangen::generate_to(command, folder))
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
