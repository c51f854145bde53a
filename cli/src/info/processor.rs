//! This host's processor and topology, as Linux reports them.

use std::{collections::BTreeSet, fs};

use plenum::{Machine, launch};
use plenum_kernels::vector_level;

use crate::output::counted;

/// The text of the sysfs `file` (a glob) of `cpu`. It is empty if there is none.
pub(super) fn about_cpu(cpu: usize, file: &str) -> String {
    let path = glob::glob(&format!("/sys/devices/system/cpu/cpu{cpu}/{file}")).ok();
    path.and_then(|mut paths| fs::read_to_string(paths.next()?.ok()?).ok()).unwrap_or_default()
}

pub(super) const L3_CACHE: &str = "cache/index3/shared_cpu_list";

pub(super) fn describe() -> String {
    let machine = Machine::detect();
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let distinct = |file, noun| {
        let values: BTreeSet<_> = machine.cpus.iter().map(|&cpu| about_cpu(cpu, file)).collect();
        (!values.contains("")).then(|| counted(values.len(), noun))
    };
    let topology = [
        distinct("topology/physical_package_id", "socket"),
        distinct("node*/cpulist", "NUMA node"),
        distinct(L3_CACHE, "L3 cache"),
        Some(counted(launch::cores().len(), "core")),
        Some(counted(machine.cpus.len(), "hardware thread")),
    ];
    let mut lines = vec![
        format!("  Model    {}", model.map_or(std::env::consts::ARCH, |(_, model)| model)),
        format!("  Vectors  {}", vector_level()),
        format!("  Usable   {}", topology.into_iter().flatten().collect::<Vec<_>>().join(", ")),
    ];
    lines.extend(machine.quota.map(|cores| format!("  Quota    the time of {cores} cores")));
    lines.join("\n")
}
