//! Where this process runs: its host, its cores and its CPU quota.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use plenum_components::with_default_floats;
use plenum_config::host_name;

use crate::text::digest;

/// Where this process runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// The host's name.
    pub host: String,
    /// The CPUs that it may run on.
    pub cpus: Vec<usize>,
    /// The CPUs of the L3 cache, or else of the NUMA node, that it is bound within.
    pub(crate) domain: Option<Vec<usize>>,
    /// The KiB in its L2 and L3 caches, or zeroes, and how many CPUs share the second.
    pub(crate) caches: [u32; 3],
    /// How many cores' worth of time its control group may use.
    pub quota: Option<f64>,
    /// Equal for processes that share that quota.
    pub(crate) control_group: u64,
    /// Equal for processes under one kernel, whatever their host names.
    pub(crate) kernel: u64,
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
    /// Reads `/proc` and `/sys`. What cannot be read is taken to be unrestricted.
    pub fn detect() -> Self {
        let status = read("/proc/thread-self/status").unwrap_or_default();
        let cpus =
            status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).map(cpu_list);
        let cpus = cpus.unwrap_or_else(|| {
            (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
        });
        let host = host_name();
        let kernel = kernel().unwrap_or_else(|| digest(&host));
        let memberships = read("/proc/self/cgroup").unwrap_or_default();
        let (quota, group) =
            with_default_floats(|| quota(&memberships, Path::new("/sys/fs/cgroup"))).unzip();
        Self {
            host,
            domain: domain(&cpus),
            caches: caches(&cpus),
            cpus,
            quota,
            control_group: group.unwrap_or(0),
            kernel,
        }
    }
}

/// Equal for processes under one running kernel.
pub(super) fn kernel() -> Option<u64> {
    Some(digest(&read("/proc/sys/kernel/random/boot_id")?))
}

fn caches(cpus: &[usize]) -> [u32; 3] {
    let about = |file| read(format!("/sys/devices/system/cpu/cpu{}/cache/{file}", cpus.first()?));
    let kib = |file| about(file).and_then(|size| size.strip_suffix('K')?.parse().ok()).unwrap_or(0);
    let sharing = about("index3/shared_cpu_list").map_or(0, |list| cpu_list(&list).len());
    [kib("index2/size"), kib("index3/size"), sharing as u32]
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

/// The tightest CPU quota on the way up from this process's control group, and the group that sets it.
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
        let read = |name| read(group.join(name));
        let version_1 = || Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?);
        let text = read("cpu.max").or_else(version_1)?;
        let (time, period) = text.split_once(' ')?;
        let cores = time.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?;
        Some((cores, fs::metadata(&group).ok()?.ino()))
    };
    groups.flatten().filter_map(limit).min_by(|a, b| a.0.total_cmp(&b.0))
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
