//! Which process a member is, and whether it still lives.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use bytemuck::{Pod, Zeroable};
use plenum_components::mix;
use plenum_config::StandardDescriptors;

use super::machine::kernel;
use crate::sys;

/// A process, told apart from any later one with the same number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Process {
    /// Its kernel and PID namespace, or zero if `/proc` does not show this process by its number.
    namespace: u64,
    started: u64,
    pub(crate) pid: u32,
    padding: u32,
}

impl Process {
    pub(super) fn current() -> Self {
        let pid = std::process::id();
        let seen = || {
            (fs::read_link("/proc/self").ok()? == Path::new(&pid.to_string())).then_some(())?;
            let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
            Some((mix(kernel()?, namespace), Stat::of(pid).ok()?.started))
        };
        let (namespace, started) = seen().unwrap_or((0, 0));
        Self { namespace, started, pid, padding: 0 }
    }

    /// A number that no other process draws, and that is not zero.
    pub(crate) fn random(self) -> u64 {
        // The hasher's keys alone would repeat in forked children.
        RandomState::new().hash_one((self.pid, std::time::SystemTime::now(), self.namespace)) | 1
    }

    /// Whether `/proc` shows `other` to this process.
    pub(crate) fn can_see(self, other: Self) -> bool {
        self.namespace != 0 && self.namespace == other.namespace
    }

    /// Whether `other` is seen to be stopped, by a signal or a debugger.
    pub(crate) fn sees_stopped(self, other: Self) -> bool {
        self.can_see(other) && Stat::of(other.pid).is_ok_and(|stat| stat.is_stopped)
    }

    /// Whether `other` is seen to have begun its exit, which closes its sockets before it has ended.
    pub(crate) fn sees_exiting(self, other: Self) -> bool {
        self.can_see(other) && Stat::of(other.pid).is_ok_and(|stat| stat.is_exiting)
    }

    /// Whether `other` has certainly ended.
    pub(crate) fn has_outlived(self, other: Self) -> bool {
        self.can_see(other)
            && match Stat::of(other.pid) {
                Ok(stat) => stat.started != other.started || stat.has_ended,
                // With `hidepid`, another user's process is missing from `/proc`, but `kill` finds it.
                Err(cause) => {
                    cause.kind() == ErrorKind::NotFound
                        && sys::kill(other.pid, 0)
                            .is_err_and(|cause| cause.raw_os_error() == Some(libc::ESRCH))
                }
            }
    }
}

/// What `/proc/PID/stat` says.
pub(crate) struct Stat {
    /// In clock ticks since boot.
    pub(crate) started: u64,
    /// Whether it only waits to be reaped.
    pub(crate) has_ended: bool,
    is_stopped: bool,
    /// Whether its main thread has begun to exit.
    is_exiting: bool,
}

impl Stat {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        let _reserved = StandardDescriptors::reserve();
        let line = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(&String::from_utf8_lossy(&line)).ok_or(ErrorKind::InvalidData.into())
    }

    fn parse(line: &str) -> Option<Self> {
        // The name comes before these, and may hold anything.
        let fields: Vec<_> = line.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads, started) = (*fields.first()?, fields.get(17)?, fields.get(19)?);
        // A zombie with other threads is a process whose main thread alone has ended.
        let has_ended = matches!(state, "Z" | "X") && threads.parse::<u32>().ok()? <= 1;
        let is_exiting = fields.get(6)?.parse::<u32>().ok()? & libc::PF_EXITING as u32 != 0;
        let is_stopped = matches!(state, "T" | "t");
        Some(Self { started: started.parse().ok()?, has_ended, is_stopped, is_exiting })
    }
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_zombie_has_ended_only_once_its_threads_have() {
        for (state, threads, has_ended) in [("S", 1, false), ("Z", 3, false), ("Z", 1, true)] {
            let line =
                format!("7 (a) b) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4711 0");
            let stat = Stat::parse(&line).unwrap();
            assert_eq!((stat.started, stat.has_ended), (4711, has_ended), "{line}");
        }
    }

    #[test]
    fn a_real_process_shows_its_stop_and_its_exit() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pid = child.id();
        for (signal, awaited, expected) in [
            (libc::SIGSTOP, libc::WSTOPPED, (true, false)),
            (libc::SIGKILL, libc::WEXITED, (false, true)),
        ] {
            crate::sys::kill(pid, signal).unwrap();
            crate::sys::wait_for_child(pid, awaited);
            let stat = Stat::of(pid).unwrap();
            assert_eq!((stat.is_stopped, stat.is_exiting), expected);
        }
        child.wait().unwrap();
    }
}
