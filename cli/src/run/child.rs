//! Waiting for a command so that signals and the exit status behave as if this process had become it.

use std::{
    io, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command, ExitStatus},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use libc::{
    SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_SETMASK, SIG_UNBLOCK, SIGCHLD, SIGCONT, SIGHUP, SIGINT,
    SIGKILL, SIGPIPE, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, c_int, pid_t, sigset_t,
};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees what was inherited.
#[used]
#[unsafe(link_section = ".init_array")]
static READ_SIGPIPE: extern "C" fn() = {
    extern "C" fn read() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(SIGPIPE, true), Relaxed);
    }
    read
};

/// Runs `command` to its end, and passes on the signals that this process gets meanwhile. They stay
/// blocked afterwards, so that a late one cannot replace the command's exit status.
pub(super) fn run(mut command: Command) -> io::Result<ExitStatus> {
    let all = signal_set(None);
    let inherited_mask = change_mask(SIG_BLOCK, &all);
    // While SIGCHLD is ignored, the kernel discards exit statuses.
    let sigchld_was_ignored = set_ignored(SIGCHLD, false);
    let parent = process::id();
    let restore = move || {
        // SAFETY: The call takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong) };
        if std::os::unix::process::parent_id() != parent {
            send(own_id(), SIGKILL);
        }
        set_ignored(SIGCHLD, sigchld_was_ignored);
        set_ignored(SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed));
        change_mask(SIG_SETMASK, &inherited_mask);
        Ok(())
    };
    // SAFETY: The closure makes only system calls, which are safe after a fork.
    let mut child = unsafe { command.pre_exec(restore) }.spawn()?;
    let pid = child.id() as pid_t;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let Some((signal, sender)) = next_signal(&all) else { continue };
        if signal != SIGCHLD && !has_reached(pid, signal, sender) {
            send(pid, signal);
        }
        // A shell sees that a job has stopped only if this process does.
        if matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU) {
            suffer(signal);
        }
    }
}

/// Ends this process in the way that `status` describes.
pub(super) fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: The call takes no pointer. It keeps our core dump from replacing the command's.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) };
        set_ignored(signal, false);
        suffer(signal);
    }
    // The first process of a container survives its own signals.
    process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or_default()))
}

/// Whether the child needs no copy of a signal: it is the sender, or the terminal has sent the
/// signal to the whole process group. A second SIGINT would make `mpirun` skip its clean-up.
fn has_reached(child: pid_t, signal: c_int, sender: Option<pid_t>) -> bool {
    match (sender, signal) {
        (Some(sender), _) => sender == child,
        (None, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH) => true,
        // SAFETY: The call takes no pointer. A hang-up goes to the session's leader alone.
        (None, SIGHUP | SIGCONT) => (unsafe { libc::getsid(0) }) != own_id(),
        (None, _) => false,
    }
}

/// Waits for one of the blocked `signals`. Gives its sender too, unless that is the kernel.
fn next_signal(signals: &sigset_t) -> Option<(c_int, Option<pid_t>)> {
    // SAFETY: Zeros are a valid `siginfo_t`, both pointers are to live values, and the process id is
    // a plain integer in any case.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigwaitinfo(signals, &mut info);
        (signal > 0).then(|| (signal, (info.si_code <= 0).then(|| info.si_pid())))
    }
}

/// Lets a blocked signal take its effect on this process.
fn suffer(signal: c_int) {
    send(own_id(), signal);
    let blocked = change_mask(SIG_UNBLOCK, &signal_set(Some(signal)));
    change_mask(SIG_SETMASK, &blocked);
}

fn own_id() -> pid_t {
    process::id() as pid_t
}

fn send(pid: pid_t, signal: c_int) {
    // SAFETY: The call takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// Ignores `signal` or gives it its default action, and tells whether it was ignored before.
fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: Neither action runs any code of ours.
    unsafe { libc::signal(signal, if ignored { SIG_IGN } else { SIG_DFL }) == SIG_IGN }
}

/// The set of one signal, or else of all.
fn signal_set(only: Option<c_int>) -> sigset_t {
    // SAFETY: Zeros are the empty set, and the pointer is to a live one.
    unsafe {
        let mut set = mem::zeroed();
        match only {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        set
    }
}

/// Changes this thread's mask of signals, and gives the earlier one.
fn change_mask(how: c_int, signals: &sigset_t) -> sigset_t {
    let mut earlier = *signals;
    // SAFETY: Both pointers are to live sets.
    unsafe { libc::sigprocmask(how, signals, &mut earlier) };
    earlier
}
