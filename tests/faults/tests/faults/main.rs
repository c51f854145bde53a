//! Each fault and each hard place, in real processes. Most jobs run on every transport.

mod death;
mod late;
mod limits;
mod mismatch;
mod places;
mod roomy;
mod wire_up;

use std::{ffi::CStr, process::Command, ptr::null, thread};

use plenum_faults::{Running, Transport};
use plenum_tests::left_out;

/// A rank that plays `part`, behind the `wrapper` command if there is one.
fn rank(transport: Transport, wrapper: &[&str], part: &[&str]) -> Command {
    let words = [wrapper, &[env!("CARGO_BIN_EXE_plenum-faults")], part].concat();
    let mut command = Command::new(words[0]);
    transport.choose(command.args(&words[1..]));
    command
}

fn start(transport: Transport, ranks: usize, part: &[&str]) -> Running {
    start_with(transport, ranks, part, &[])
}

/// As [`start`], with these environment `variables` on every rank.
fn start_with(
    transport: Transport,
    ranks: usize,
    part: &[&str],
    variables: &[(&str, &str)],
) -> Running {
    Running::start(ranks, |_| {
        let mut rank = rank(transport, &[], part);
        rank.envs(variables.iter().copied());
        rank
    })
}

/// Runs `test` on all transports at once, since it mostly waits.
fn on_each_transport(test: impl Fn(Transport) + Sync) {
    thread::scope(|scope| {
        for transport in Transport::all() {
            let (named, test) = (thread::Builder::new().name(format!("{transport:?}")), &test);
            named.spawn_scoped(scope, move || test(transport)).unwrap();
        }
    });
}

/// A wrapper that gives a rank a PID namespace. It is not the first process there, which no signal
/// from inside could kill.
const OWN_PIDS: &[&str] =
    &["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", r#""$@"; exit"#, "sh"];

/// Gives this thread and its children an empty `/dev/shm` with `options`. If this user may not make
/// namespaces, the test is left out.
fn private_dev_shm(options: &CStr) -> bool {
    let (tmpfs, private) = (c"tmpfs".as_ptr(), libc::MS_REC | libc::MS_PRIVATE);
    // SAFETY: all are C strings, and the mounts are made only in the thread's new namespace.
    let made = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), private, null()) == 0
            && libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, 0, options.as_ptr().cast()) == 0
    };
    if !made {
        left_out("mount and PID namespaces need root");
    }
    made
}

#[track_caller]
fn assert_dev_shm_is_empty() {
    let left: Vec<_> = std::fs::read_dir("/dev/shm").unwrap().collect();
    assert!(left.is_empty(), "left behind: {left:?}");
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(message.contains(part), "no {part:?} in: {message}"));
}
