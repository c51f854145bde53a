//! What the operating system says about this process: its host, its cores, and who else still lives.

use std::{fs, io::ErrorKind, os::unix::fs::MetadataExt, path::Path};

use bytemuck::{Pod, Zeroable};

use super::digest;

/// Where this process runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// The host's name.
    pub host: String,
    /// The CPUs that it may run on.
    pub cpus: Vec<usize>,
    /// The CPUs of the L3 cache, or else of the NUMA node, that it is bound within.
    pub domain: Option<Vec<usize>>,
    /// How many cores' worth of time its control group may use.
    pub quota: Option<f64>,
    /// Equal for processes that share that quota.
    pub(super) control_group: u64,
    /// Equal for processes under one kernel, whatever their host names.
    pub(super) kernel: u64,
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// Parses `0-3,8`.
fn cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (low, high) = part.split_once('-').unwrap_or((part, part));
        Some(low.trim().parse().ok()?..=high.trim().parse().ok()?)
    };
    text.split(',').filter_map(range).flatten().collect()
}

impl Machine {
    /// Reads the facts. What cannot be read is taken to be unrestricted.
    pub fn detect() -> Self {
        let status = read("/proc/thread-self/status").unwrap_or_default();
        let cpus =
            status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).map(cpu_list);
        let cpus = cpus.unwrap_or_else(|| {
            (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
        });
        let host = host_name();
        let kernel =
            digest(read("/proc/sys/kernel/random/boot_id").as_ref().unwrap_or(&host).as_bytes());
        let (quota, control_group) =
            quota(&read("/proc/self/cgroup").unwrap_or_default(), Path::new("/sys/fs/cgroup"))
                .unzip();
        Self {
            host,
            domain: domain(&cpus),
            cpus,
            quota,
            control_group: control_group.unwrap_or(0),
            kernel,
        }
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: it writes at most the given length, which leaves the last byte zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}

fn domain(cpus: &[usize]) -> Option<Vec<usize>> {
    let cpu = format!("/sys/devices/system/cpu/cpu{}", cpus.first()?);
    let nodes = glob::glob(&format!("{cpu}/node*/cpulist")).ok()?.flatten();
    let lists = [format!("{cpu}/cache/index3/shared_cpu_list").into()].into_iter().chain(nodes);
    lists
        .filter_map(read)
        .map(|text| cpu_list(&text))
        .find(|domain| cpus.iter().all(|cpu| domain.contains(cpu)))
}

/// The tightest CPU quota on the way up from this process's control group, and whose it is.
fn quota(memberships: &str, root: &Path) -> Option<(f64, u64)> {
    let groups = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let tree = if controllers.is_empty() {
            root.into()
        } else {
            root.join(controllers.split(',').find(|&name| name == "cpu")?)
        };
        Some(Path::new(path.trim_start_matches('/')).ancestors().map(move |group| tree.join(group)))
    });
    let limit = |group: std::path::PathBuf| {
        let version_1 = || {
            Some(format!(
                "{} {}",
                read(group.join("cpu.cfs_quota_us"))?,
                read(group.join("cpu.cfs_period_us"))?
            ))
        };
        let text = read(group.join("cpu.max")).or_else(version_1)?;
        let (time, period) = text.split_once(' ')?;
        Some((
            time.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?,
            fs::metadata(&group).ok()?.ino(),
        ))
    };
    groups.flatten().filter_map(limit).min_by(|a, b| a.0.total_cmp(&b.0))
}

/// A process, told apart from any later one with the same number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Process {
    /// Its kernel and PID namespace, or zero if `/proc` does not show this process by its number.
    pub(crate) namespace: u64,
    started: u64,
    pub(crate) pid: u32,
    padding: u32,
}

/// The state, the start time and the number of threads in `/proc/PID/stat`.
fn state_and_start(stat: &str) -> Option<(&str, u64, u32)> {
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    Some((fields.first()?, fields.get(19)?.parse().ok()?, fields.get(17)?.parse().ok()?))
}

impl Process {
    pub(crate) fn current() -> Self {
        let pid = std::process::id();
        let seen = || {
            (fs::read_link("/proc/self").ok()? == Path::new(&pid.to_string())).then_some(())?;
            let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
            let kernel = digest(read("/proc/sys/kernel/random/boot_id")?.as_bytes());
            Some((
                plenum_components::mix(kernel, namespace),
                state_and_start(&read("/proc/self/stat")?)?.1,
            ))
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
            && match fs::read_to_string(format!("/proc/{}/stat", other.pid)) {
                // A zombie with other threads is a process whose main thread alone has ended.
                Ok(stat) => state_and_start(&stat).is_some_and(|(state, started, threads)| {
                    started != other.started || (matches!(state, "Z" | "X") && threads <= 1)
                }),
                // With `hidepid`, another user's process is hidden, but can still be told from none.
                Err(cause) => {
                    cause.kind() == ErrorKind::NotFound
                        // SAFETY: signal 0 is never delivered.
                        && unsafe { libc::kill(other.pid as i32, 0) } < 0
                        && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_on_the_way_up_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/cpu.max", "150000 100000"),
            ("job/step/cpu.max", "max 100000"),
            ("job/step/task/cpu.max", "400000 100000"),
            ("cpu/old/cpu.cfs_quota_us", "50000"),
            ("cpu/old/cpu.cfs_period_us", "100000"),
            ("cpu/free/cpu.cfs_quota_us", "-1"),
            ("cpu/free/cpu.cfs_period_us", "100000"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let cores = |memberships| quota(memberships, root.path()).map(|(cores, _)| cores);
        assert_eq!(cores("0::/job/step/task"), Some(1.5));
        assert_eq!(cores("3:memory:/job\n2:cpu,cpuacct:/old"), Some(0.5));
        assert_eq!(cores("2:cpu,cpuacct:/free"), None);
    }

    #[test]
    fn cpu_lists_are_read() {
        assert_eq!(cpu_list("\t0-2,8,10-11"), [0, 1, 2, 8, 10, 11]);
    }
}
