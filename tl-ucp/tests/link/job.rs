//! Runs a test's body as several processes, on each UCX and each way of moving data.
//!
//! The test starts itself again once per rank. Ranks synchronize through files, never through the link.
//! If `PLENUM_TEST_ADAPTER` names an RDMA device, every setup runs on that in place of its own transport.

use std::{
    env, fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{self, Child, Command},
    thread,
    time::Duration,
};

use plenum_components::plugin::Plugin;
use plenum_tests::{Install, left_out};
use plenum_tl_ucp::UcpLink;

pub(crate) type Setup = &'static [(&'static str, &'static str)];

pub(crate) const SHM: Setup = &[("UCX_TLS", "sm,self")];
pub(crate) const TCP: Setup = &[("UCX_TLS", "tcp,self")];
/// With rendezvous, which is the default only on RDMA adapters.
pub(crate) const EVERY_SETUP: &[Setup] = &[
    SHM,
    TCP,
    &[("UCX_TLS", "sm,self"), ("UCX_RNDV_THRESH", "8k")],
    &[("UCX_TLS", "tcp,self"), ("UCX_RNDV_THRESH", "8k")],
];

/// Without error handling, as under an MPI.
pub(crate) const UNDER_MPI: &[Setup] = &[
    &[("UCX_TLS", "tcp,self"), ("TEST_HINTS", "failure_ends_job=yes")],
    &[("UCX_TLS", "tcp,self"), ("TEST_HINTS", "failure_ends_job=yes"), ("UCX_RNDV_THRESH", "8k")],
    &[("UCX_TLS", "sm,self"), ("TEST_HINTS", "failure_ends_job=yes"), ("UCX_RNDV_THRESH", "8k")],
];

/// One process's view of its job.
pub(crate) struct Job {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    folder: PathBuf,
}

/// Runs `body` on `size` ranks, `times` over for each setup and UCX. They must print nothing of
/// UCX's, and end well or by SIGKILL.
pub(crate) fn run(size: usize, setups: &[Setup], times: usize, body: impl FnOnce(Job)) {
    if let (Ok(rank), Some(folder)) = (env::var("TEST_RANK"), env::var_os("TEST_FOLDER")) {
        if let Ok(library) = env::var("LD_PRELOAD") {
            UcpLink::probe().unwrap();
            let beside = Path::new(&library).parent().unwrap().to_str().unwrap();
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let mut copies = maps.lines().filter(|line| line.contains("libucp.so"));
            assert!(copies.all(|line| line.contains(beside)), "a second UCX is loaded");
        }
        // SAFETY: it only sets a timer. Its signal ends a rank that hangs.
        unsafe { libc::alarm(60) };
        body(Job { rank: rank.parse().unwrap(), size, folder: folder.into() });
        process::exit(0);
    }
    let system = UcpLink::probe().map_err(|error| left_out(&error.to_string())).ok().map(|_| None);
    let newer =
        Install::reference().map(|it| it.prefix.join("lib/libucp.so.0").canonicalize().ok());
    for library in system.into_iter().chain(newer) {
        for setup in setups {
            (0..times).for_each(|_| launch(size, setup, library.as_deref()));
        }
    }
}

fn launch(size: usize, setup: Setup, library: Option<&Path>) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let output = || fs::File::options().create(true).append(true).open(&log).unwrap();
    let conf = setup.iter().find(|(name, _)| *name == "TEST_RELOCATED_CONF");
    let relocated = conf.map(|(_, text)| relocate(library, folder.path(), text));
    let library = relocated.as_deref().or(library);
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env("TEST_RANK", rank.to_string()).env("TEST_FOLDER", folder.path());
        command.env("UCX_NET_DEVICES", "lo").envs(setup.iter().copied());
        if let Ok(adapter) = env::var("PLENUM_TEST_ADAPTER") {
            command.env("UCX_NET_DEVICES", adapter).env("UCX_TLS", "rc_verbs,ud_verbs:aux");
        }
        command.envs(library.map(|library| ("LD_PRELOAD", library)));
        command.envs(relocated.as_ref().map(|_| ("LD_LIBRARY_PATH", folder.path().join("lib"))));
        command.stdout(output()).stderr(output()).spawn().unwrap()
    };
    let mut ranks: Vec<Child> = (0..size).map(start).collect();
    let mut failure = None;
    while !ranks.is_empty() {
        thread::sleep(Duration::from_millis(1));
        ranks.retain_mut(|rank| {
            if failure.is_some() {
                rank.kill().unwrap();
            }
            let Some(status) = rank.try_wait().unwrap() else { return true };
            if !status.success() && status.signal() != Some(libc::SIGKILL) {
                failure = Some(status);
            }
            false
        });
    }
    let printed = fs::read_to_string(log).unwrap();
    let is_quiet = !printed.contains(" UCX ");
    assert!(failure.is_none() && is_quiet, "{setup:?} on {library:?}: {failure:?}\n{printed}");
}

/// Copies a UCX to `prefix`, gives it a `ucx.conf` with `text`, and gives its `libucp`.
fn relocate(library: Option<&Path>, prefix: &Path, text: &str) -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loaded = maps.split_whitespace().find(|word| word.contains("/libucp.so")).map(Path::new);
    let from = library.or(loaded).unwrap().parent().unwrap();
    let conf = prefix.join(if library.is_some() { "etc/ucx" } else { "etc" });
    [&conf, &prefix.join("lib")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(conf.join("ucx.conf"), text).unwrap();
    for file in ["libucp.so.0", "libuct.so.0", "libucs.so.0", "libucm.so.0"] {
        fs::copy(from.join(file), prefix.join("lib").join(file)).unwrap();
    }
    prefix.join("lib/libucp.so.0")
}

impl Job {
    pub(crate) fn publish(&self, name: &str, bytes: &[u8]) {
        let partial = self.folder.join(format!("partial-{name}-{}", self.rank));
        fs::write(&partial, bytes).unwrap();
        fs::rename(partial, self.folder.join(format!("{name}-{}", self.rank))).unwrap();
    }

    pub(crate) fn has_published(&self, rank: usize, name: &str) -> bool {
        self.folder.join(format!("{name}-{rank}")).exists()
    }

    /// Waits, without calling any link, for what `rank` publishes as `name`.
    pub(crate) fn read(&self, rank: usize, name: &str) -> Vec<u8> {
        while !self.has_published(rank, name) {
            thread::sleep(Duration::from_micros(200));
        }
        fs::read(self.folder.join(format!("{name}-{rank}"))).unwrap()
    }

    /// Sends `signal` to `rank`, which has published its `pid`, and waits until it has stopped or ended.
    pub(crate) fn signal(&self, rank: usize, signal: i32) {
        let pid = i32::from_ne_bytes(self.read(rank, "pid").try_into().unwrap());
        // SAFETY: it touches no memory.
        assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
        // Under load, a thread may run on long after the call.
        let is_running = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat"));
            stat.is_ok_and(|stat| !stat.contains(") T ") && !stat.contains(") Z "))
        };
        let tasks = || fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        while signal != libc::SIGCONT && tasks().any(is_running) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
