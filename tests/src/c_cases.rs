//! The C program in `tests/c`, whose ranks are forked and need no MPI.

use crate::process::{attempt, in_repository, output_of, the_cores};
use crate::{Install, Trace};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The cases, compiled with one set of headers and linked to one library.
#[derive(Debug)]
pub struct CCases {
    folder: TempDir,
    library: PathBuf,
    ranks: usize,
    env: Vec<(String, String)>,
    wrapper: Vec<String>,
}

impl CCases {
    /// Compiles the cases, to run on 4 ranks.
    pub fn build(headers: &Path, install: &Install) -> Self {
        let (folder, library) = (TempDir::new().unwrap(), install.library());
        let sources = ["tests/c/harness", "tests/c/cases"]
            .iter()
            .flat_map(|folder| fs::read_dir(in_repository(folder)).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "c"));
        let flags = "-std=gnu11 -O1 -g -Wall -Wextra -Wno-missing-field-initializers -pthread";
        output_of(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-I"])
                .args([headers, &in_repository("tests/c/mpich/stand_in.c")])
                .arg("-o")
                .arg(folder.path().join("libmpich_stand_in.so")),
        );
        output_of(
            Command::new("cc")
                .args(flags.split(' '))
                .arg("-I")
                .arg(headers)
                .args(sources)
                .arg(&library)
                // An RPATH, unlike a RUNPATH, wins over the LD_LIBRARY_PATH that Cargo sets.
                .arg(format!("-Wl,--disable-new-dtags,-rpath,{}/lib", install.prefix.display()))
                .args(["-Wl,-rpath,$ORIGIN", "-lm", "-ldl", "-o"])
                .arg(folder.path().join("cases")),
        );
        Self { folder, library, ranks: 4, env: Vec::new(), wrapper: Vec::new() }
    }

    /// Sets the number of ranks, from 4 to 8.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Sets a variable on every rank.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs each case under a command line, such as valgrind's.
    pub fn under(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.split(' ').map(Into::into).collect(), ..self }
    }

    /// The names of all cases.
    pub fn all(&self) -> Vec<String> {
        self.names(|_| true)
    }

    /// The names of those that the reference UCC passes too.
    pub fn portable(&self) -> Vec<String> {
        self.names(str::is_empty)
    }

    fn names(&self, keep: impl Fn(&str) -> bool) -> Vec<String> {
        let list = output_of(Command::new(self.folder.path().join("cases")).arg("--list"));
        let cases = list.lines().map(|line| line.split_once('\t').unwrap());
        cases.filter(|(_, why_not)| keep(why_not)).map(|(name, _)| name.into()).collect()
    }

    /// Runs all of `names`, then asserts that each passed, on the library it was linked to.
    #[track_caller]
    pub fn assert_pass(&self, names: &[impl AsRef<str>]) -> Trace {
        assert!(!names.is_empty());
        let _cores = the_cores();
        let loaded = format!("library: {}\n", self.library.display());
        let (mut trace, mut failures) = (Trace::default(), String::new());
        for name in names.iter().map(AsRef::as_ref) {
            let (passed, output) = attempt(&mut self.command(name));
            trace.read(&output);
            if !passed || !output.contains(&loaded) {
                let lines: Vec<_> = output.lines().filter(|l| !l.contains(" TRACE ")).collect();
                let last = &lines[lines.len().saturating_sub(40)..];
                failures += &format!("\n---- {name} ----\n{}", last.join("\n"));
            }
        }
        assert!(failures.is_empty(), "cases failed, or lack the line {loaded}{failures}");
        trace
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new("env");
        command.args(&self.wrapper).arg(self.folder.path().join("cases"));
        command.arg(name).arg(self.ranks.to_string());
        command.env("UCX_NET_DEVICES", "lo").env("UCC_COLL_TRACE", "info");
        command.envs(self.env.iter().cloned());
        command
    }
}
