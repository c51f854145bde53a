//! The MPI, OpenSHMEM and fault programs in `tests/clients`, launched by its `run` script.

use crate::process::{attempt, in_repository, the_cores};
use crate::{Install, Mpi, Trace};
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::NamedTempFile;

/// One client on Plenum, ready to launch.
#[derive(Debug)]
pub struct Clients {
    command: Command,
}

/// How a launch ended.
#[derive(Debug)]
pub struct Outcome {
    /// Whether every case passed.
    pub passed: bool,
    /// The verdicts, and the last lines of each failure.
    pub summary: String,
    /// All that the ranks printed.
    pub log: String,
}

impl Clients {
    /// Open MPI on `layout`: ranks on this host (`4`), or on each of several made-up hosts (`2,1,2`).
    pub fn mpi(layout: &str) -> Option<Self> {
        Self::under_open_mpi("mpi", layout)
    }

    /// Small programs of the kinds that bug reports describe, on such a layout.
    pub fn reports(layout: &str) -> Option<Self> {
        Self::under_open_mpi("reports", layout)
    }

    fn under_open_mpi(suite: &str, layout: &str) -> Option<Self> {
        Mpi::OpenMpi.can_launch(layout).then_some(())?;
        Some(Self::new(&Install::plenum()?.library(), suite, layout))
    }

    /// The client `mpi`, `layer` or `reports` on such a layout, with the MPI layer preloaded into `mpi`.
    pub fn on_the_layer(mpi: Mpi, suite: &str, layout: &str) -> Option<Self> {
        mpi.can_launch(layout).then_some(())?;
        Some(Self::new(&Install::plenum()?.layer(), suite, layout).env("UNDER", mpi.name()))
    }

    /// OpenSHMEM on this host.
    pub fn shmem(ranks: usize) -> Option<Self> {
        Install::reference()?;
        Some(Self::new(&Install::plenum()?.library(), "shmem", &ranks.to_string()))
    }

    /// Forked ranks, one of which errs or dies.
    pub fn faults(ranks: usize) -> Option<Self> {
        Some(Self::new(&Install::plenum()?.library(), "faults", &ranks.to_string()))
    }

    fn new(library: &Path, suite: &str, layout: &str) -> Self {
        let mut command = Command::new(in_repository("tests/clients/run"));
        command.arg("--together").arg(library).args([suite, layout]);
        command.env("UCC_COLL_TRACE", "info");
        Self { command }
    }

    /// Sets a variable on every rank.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs only these cases, in place of the client's whole list.
    pub fn only(mut self, cases: &[&str]) -> Self {
        self.command.args(cases);
        self
    }

    /// Launches the client.
    pub fn run(mut self) -> Outcome {
        let _cores = the_cores();
        let log = NamedTempFile::new().unwrap();
        let (passed, summary) = attempt(self.command.env("CLIENT_LOG", log.path()));
        Outcome { passed, summary, log: String::from_utf8_lossy(&fs::read(log).unwrap()).into() }
    }

    /// Asserts that every case passes, and that Plenum ran them on exactly `transports`.
    #[track_caller]
    pub fn assert_pass_on(self, transports: &[&str]) -> Trace {
        let outcome = self.run();
        assert!(outcome.passed, "{}", outcome.summary);
        let mut trace = Trace::default();
        trace.read(&outcome.log);
        trace.assert_transports(transports);
        trace
    }
}
