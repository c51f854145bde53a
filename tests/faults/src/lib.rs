//! Starts jobs of the `plenum-faults` program, interferes with their ranks, and reads what they print.

use std::{
    env, fs,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use plenum::{
    Library, Settings,
    launch::{Ending, Job, Launcher},
};
use plenum_tests::left_out;
use tempfile::NamedTempFile;

/// A job that takes longer has hung.
const WATCHDOG: Duration = Duration::from_secs(120);

/// How the ranks of one host talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Plenum's shared memory.
    Shm,
    /// UCX on its own shared memory.
    UcxShm,
    /// UCX on TCP.
    UcxTcp,
}

impl Transport {
    /// Those that this machine has. If UCX is missing, that has been said, or has failed CI.
    pub fn all() -> Vec<Self> {
        let mut settings = Settings::default();
        settings.set("COMPONENT_PATH", &component_path()).unwrap();
        let library = Library::with_settings(settings);
        let plugin = library.components().iter().find(|found| found.name() == Some("ucp"));
        match plugin.map(|plugin| plugin.probe()) {
            Some(Ok(_)) => return vec![Self::Shm, Self::UcxShm, Self::UcxTcp],
            Some(Err(obstacle)) => left_out(&format!("faults on UCX: {obstacle}")),
            None => left_out("faults on UCX: the plug-in has not been built"),
        }
        vec![Self::Shm]
    }

    /// The name that the library knows it by.
    pub fn name(self) -> &'static str {
        if self == Self::Shm { "shm" } else { "ucp" }
    }

    /// Makes `command` use it, on loopback only.
    pub fn choose(self, command: &mut Command) {
        command
            .env("UCC_TLS", format!("self,{}", self.name()))
            .env("UCX_TLS", if self == Self::UcxShm { "sm,self" } else { "tcp,self" })
            .env("UCX_NET_DEVICES", "lo")
            .env("UCC_CONFIG_FILE", "")
            .env("UCC_COMPONENT_PATH", component_path());
    }
}

/// The plug-ins of the staged tree, or else those that Cargo has built beside this test.
fn component_path() -> String {
    let staged = env::var("PLENUM_PREFIX").map(|prefix| PathBuf::from(prefix).join("lib/plenum"));
    let built = || env::current_exe().unwrap().parent().unwrap().into();
    staged.unwrap_or_else(|_| built()).display().to_string()
}

/// A running job, whose ranks all print to one file.
pub struct Running {
    job: Job,
    log: NamedTempFile,
    /// Each rank's process id.
    pub pids: Vec<u32>,
}

/// A job that has ended.
pub struct Ended {
    ending: Ending,
    /// All that the ranks and the library printed.
    pub log: String,
    /// Each rank's process id.
    pub pids: Vec<u32>,
}

impl Running {
    /// Starts `command(rank)` for each rank. A rank's failure does not end the others.
    pub fn start(ranks: usize, mut command: impl FnMut(usize) -> Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let end_of_log = || fs::File::options().append(true).open(&log).unwrap();
        let launcher = Launcher::new(ranks).bind(false).keep_going(true).time_limit(WATCHDOG);
        let logged = |rank| {
            let mut command = command(rank);
            command.stdin(Stdio::null()).stdout(end_of_log()).stderr(end_of_log());
            command
        };
        let mut job = launcher.start(logged).unwrap();
        let pids = job.children().iter().map(|child| child.id()).collect();
        Self { job, log, pids }
    }

    /// Waits until `text` has been printed so many `times`.
    #[track_caller]
    pub fn await_text(&self, text: &str, times: usize) {
        self.await_that(text, |log| log.matches(text).count() >= times);
    }

    /// Waits until a rank has stopped itself.
    #[track_caller]
    pub fn await_stop(&self, rank: usize) {
        let stat = format!("/proc/{}/stat", self.pids[rank]);
        self.await_that("a stop", |_| fs::read_to_string(&stat).unwrap().contains(") T "));
    }

    #[track_caller]
    fn await_that(&self, what: &str, has_happened: impl Fn(&str) -> bool) {
        let began = Instant::now();
        loop {
            let log = fs::read_to_string(&self.log).unwrap();
            if has_happened(&log) {
                return;
            }
            let hopeless = began.elapsed() > WATCHDOG || log.contains("panicked");
            assert!(!hopeless, "waited in vain for {what:?}:\n{log}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Sends `signal` to a rank.
    pub fn signal(&self, rank: usize, signal: i32) {
        // SAFETY: no rank is reaped before `wait`, so the id is still its own.
        unsafe { libc::kill(self.pids[rank] as i32, signal) };
    }

    /// Waits for all ranks. They must end by themselves or by SIGKILL, and not crash.
    #[track_caller]
    pub fn wait(self) -> Ended {
        let ended = self.wait_for_any_end();
        ended.assert_no_crash();
        ended
    }

    /// Waits for all ranks, which may crash but not hang.
    #[track_caller]
    pub fn wait_for_any_end(self) -> Ended {
        let (ending, log) = (self.job.wait(), fs::read_to_string(&self.log).unwrap());
        assert!(!ending.timed_out, "the job hung:\n{log}");
        Ended { ending, log, pids: self.pids }
    }
}

impl Ended {
    /// Checks that no signal but SIGKILL ended a rank.
    #[track_caller]
    pub fn assert_no_crash(&self) {
        let crashed = |status: &ExitStatus| status.signal().is_some_and(|by| by != libc::SIGKILL);
        let statuses = &self.ending.statuses;
        assert!(!statuses.iter().any(crashed), "{statuses:?}:\n{}", self.log);
    }

    /// Checks that so many ranks played their parts to the end, and that none found a fault.
    #[track_caller]
    pub fn assert_finished(&self, ranks: usize) {
        let passed = self.after("finished").len() == ranks && !self.log.contains("panicked");
        assert!(passed, "{}:\n{}", self.ending, self.log);
    }

    /// Checks that `transport` served every rank.
    #[track_caller]
    pub fn assert_ready_on(&self, transport: &str) {
        let ready = self.after(&format!("ready on {transport}"));
        assert_eq!(ready.len(), self.pids.len(), "not all use {transport}:\n{}", self.log);
    }

    /// The rest of each line that starts with `word`.
    pub fn after(&self, word: &str) -> Vec<&str> {
        self.log.lines().filter_map(|line| line.strip_prefix(word)).map(str::trim).collect()
    }

    /// The library's own warnings and errors. After an error, ranks may leave before word of it has
    /// reached them from every side, so UCX's warning about that does not count.
    pub fn complaints(&self) -> Vec<&str> {
        let complains = |line: &&str| line.contains("plenum WARN") || line.contains("plenum ERROR");
        let has_failed = self.log.contains("plenum ERROR");
        let is_aftermath =
            |line: &&str| has_failed && line.contains("has not taken its last messages");
        self.log.lines().filter(complains).filter(|line| !is_aftermath(line)).collect()
    }
}
