//! Which process a member is, and whether it still lives.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use bytemuck::{Pod, Zeroable};
use plenum_components::mix;

use super::machine::kernel;

/// A process, told apart from any later one with the same number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Process {
    /// Its kernel and PID namespace, or zero if `/proc` does not show this process by its number.
    pub(super) namespace: u64,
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

    /// Whether `/proc` shows `other` to this process.
    pub(crate) fn can_see(self, other: Self) -> bool {
        self.namespace != 0 && self.namespace == other.namespace
    }

    /// Whether `other` has certainly ended.
    pub(crate) fn has_outlived(self, other: Self) -> bool {
        self.can_see(other)
            && match Stat::of(other.pid) {
                Ok(stat) => stat.started != other.started || stat.has_ended,
                // With `hidepid`, another user's process is hidden, but can still be told from none.
                Err(cause) => {
                    cause.kind() == ErrorKind::NotFound
                        // SAFETY: signal 0 is never delivered.
                        && unsafe { libc::kill(other.pid as i32, 0) } < 0
                        && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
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
}

impl Stat {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        let line = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(&String::from_utf8_lossy(&line)).ok_or(ErrorKind::InvalidData.into())
    }

    fn parse(line: &str) -> Option<Self> {
        // The name comes before these, and may hold anything.
        let fields: Vec<_> = line.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads, started) = (*fields.first()?, fields.get(17)?, fields.get(19)?);
        // A zombie with other threads is a process whose main thread alone has ended.
        let has_ended = matches!(state, "Z" | "X") && threads.parse::<u32>().ok()? <= 1;
        Some(Self { started: started.parse().ok()?, has_ended })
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
}
