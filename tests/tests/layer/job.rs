//! Launching a program on the layer, in a folder of its own.

use crate::build;
use crate::summary_file::Summary;
use plenum_tests::{Install, Mpi, Trace, the_cores};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub(crate) struct Job {
    mpi: Mpi,
    layout: String,
    program: Vec<OsString>,
    layer: PathBuf,
    /// Assignments for `env`, of which the last to a variable counts.
    settings: Vec<String>,
    last_rank: Option<String>,
    folder: TempDir,
}

/// How a job ended.
pub(crate) struct Ended {
    pub(crate) passed: bool,
    pub(crate) out: String,
    pub(crate) err: String,
    folder: TempDir,
}

impl Job {
    /// Some of `tests/layer/cases`, on a number of ranks or on hosts such as `2,1,2`.
    pub(crate) fn cases(mpi: Mpi, layout: &str, cases: &[&str]) -> Option<Self> {
        let cases = cases.iter().map(OsString::from);
        Self::new(mpi, layout, || [build::cases(mpi).into()].into_iter().chain(cases).collect())
    }

    /// `program` builds the program, and gives its command line.
    pub(crate) fn new(
        mpi: Mpi,
        layout: &str,
        program: impl FnOnce() -> Vec<OsString>,
    ) -> Option<Self> {
        let layer = Install::plenum()?.layer();
        mpi.can_launch(layout).then_some(())?;
        let folder = TempDir::new().unwrap();
        let summary = folder.path().join("summary");
        let settings = vec![
            format!("LD_PRELOAD={}", layer.display()),
            format!("UCC_SUMMARY_FILE={}", summary.display()),
        ];
        let (layout, program) = (layout.into(), program());
        Some(Self { mpi, layout, program, layer, settings, last_rank: None, folder })
    }

    /// Gives every rank a `NAME=value`.
    pub(crate) fn set(mut self, assignment: &str) -> Self {
        self.settings.push(assignment.into());
        self
    }

    /// Adds one more rank on this host, which alone has this `NAME=value`.
    pub(crate) fn and_a_rank_with(mut self, assignment: &str) -> Self {
        self.last_rank = Some(assignment.into());
        self
    }

    /// The assignments that preload a stand-in before the layer, and after it.
    pub(crate) fn preloads(&self, stand_in: &str) -> [String; 2] {
        let stand_in = build::stand_in(self.mpi, stand_in);
        let (stand_in, layer) = (stand_in.display(), self.layer.display());
        [format!("LD_PRELOAD={stand_in}:{layer}"), format!("LD_PRELOAD={layer}:{stand_in}")]
    }

    pub(crate) fn run(self) -> Ended {
        self.run_while(|_| ())
    }

    /// Calls `meanwhile` with the job's folder, where `out` and `err` grow, and then waits for the job.
    pub(crate) fn run_while(self, meanwhile: impl FnOnce(&Path)) -> Ended {
        let launcher = self.mpi.command("launch");
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "180"]).arg(launcher.get_program()).args(launcher.get_args());
        command.args([&self.layout, "env"]).args(&self.settings).args(&self.program);
        if let Some(own) = &self.last_rank {
            command.args([":", "-n", "1", "env"]).args(&self.settings).arg(own).args(&self.program);
        }
        let [out, err] = ["out", "err"].map(|name| self.folder.path().join(name));
        command.stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());

        let _cores = the_cores();
        let mut child = command.stdin(Stdio::null()).current_dir(&self.folder).spawn().unwrap();
        meanwhile(self.folder.path());
        let status = child.wait().unwrap();
        let [out, err] =
            [out, err].map(|it| String::from_utf8_lossy(&fs::read(it).unwrap()).into());
        assert!(status.code() != Some(124), "the job hung:\n{out}\n{err}");
        Ended { passed: status.success(), out, err, folder: self.folder }
    }

    /// Runs a job that must succeed.
    #[track_caller]
    pub(crate) fn pass(self) -> Ended {
        let ended = self.run();
        ended.assert_passed();
        ended
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn assert_passed(&self) {
        let err: Vec<_> = self.err.lines().filter(|line| !line.contains(" TRACE ")).collect();
        assert!(self.passed, "the job failed:\n{}\n{}", self.out, err.join("\n"));
    }

    /// A file that the job left in its folder.
    #[track_caller]
    pub(crate) fn file(&self, name: &str) -> String {
        let text = fs::read_to_string(self.folder.path().join(name));
        text.unwrap_or_else(|_| panic!("the job left no {name}:\n{}\n{}", self.out, self.err))
    }

    #[track_caller]
    pub(crate) fn summary(&self) -> Summary {
        Summary::parse(&self.file("summary"))
    }

    pub(crate) fn trace(&self) -> Trace {
        let mut trace = Trace::default();
        trace.read(&self.err);
        trace
    }
}
