//! The processor that this process runs on, for the headers of sections.

use std::{collections::BTreeSet, fs, sync::LazyLock};

/// The processor, under the names that section headers use.
pub(super) struct Processor {
    pub(super) vendor: &'static str,
    pub(super) model: &'static str,
    pub(super) sockets: usize,
}

pub(super) static PROCESSOR: LazyLock<Processor> = LazyLock::new(|| {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (vendor, model) = identify(&read("/proc/cpuinfo"), &read("/sys/devices/soc0/soc_id"));
    let cpus = fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let packages = cpus.flat_map(|cpu| fs::read(cpu.path().join("topology/physical_package_id")));
    Processor { vendor, model, sockets: BTreeSet::from_iter(packages).len().max(1) }
});

/// Grace's cores are Arm's own, so only the chip's id tells it from other Arm processors.
const GRACE: &str = "jep106:036b:0241";

fn identify(cpuinfo: &str, soc: &str) -> (&'static str, &'static str) {
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    };
    let vendor = match (field("vendor_id"), field("CPU implementer")) {
        ("GenuineIntel", _) => "intel",
        ("AuthenticAMD", _) => "amd",
        ("CentaurHauls" | "Shanghai", _) => "zhaoxin",
        (_, "0x46") => "fujitsu",
        _ if soc.starts_with(GRACE) => "nvidia",
        _ if field("cpu").starts_with("POWER") => "ppc",
        (_, "") => "unknown",
        _ => "arm",
    };
    let number = |name| field(name).parse::<u32>().unwrap_or(0);
    let model = match (vendor, number("cpu family"), number("model")) {
        ("intel", 6, 0x1a | 0x1e | 0x1f | 0x2e) => "nehalem",
        ("intel", 6, 0x25 | 0x2c | 0x2f) => "westmere",
        ("intel", 6, 0x2a | 0x2d) => "sandybridge",
        ("intel", 6, 0x3a | 0x3e) => "ivybridge",
        ("intel", 6, 0x3c | 0x3f | 0x45 | 0x46) => "haswell",
        ("intel", 6, 0x3d | 0x47 | 0x4f | 0x56) => "broadwell",
        ("intel", 6, 0x4e | 0x55 | 0x5e) => "skylake",
        ("amd", 0x17, ..0x30) => "naples",
        ("amd", 0x17, _) => "rome",
        ("amd", 0x19, ..0x10) => "milan",
        ("amd", 0x19, 0x10..0x20 | 0xa0..0xb0) => "genoa",
        ("arm" | "fujitsu", ..) => "aarch64",
        ("nvidia", ..) => "grace",
        _ => "unknown",
    };
    (vendor, model)
}

#[cfg(test)]
mod tests {
    use super::identify;

    #[test]
    fn processors_get_the_names_that_headers_use() {
        let x86 = |vendor, family, model| {
            let start = format!("vendor_id\t: {vendor}\ncpu family\t: {family}\n");
            identify(&format!("{start}model name\t: x\nmodel\t\t: {model}"), "")
        };
        assert_eq!(x86("GenuineIntel", 6, 85), ("intel", "skylake"));
        assert_eq!(x86("GenuineIntel", 6, 143), ("intel", "unknown"));
        assert_eq!(x86("AuthenticAMD", 23, 49), ("amd", "rome"));
        assert_eq!(x86("AuthenticAMD", 25, 17), ("amd", "genoa"));
        let arm = "CPU implementer\t: 0x41\n";
        assert_eq!(identify(arm, ""), ("arm", "aarch64"));
        assert_eq!(identify(arm, "jep106:036b:0241\n"), ("nvidia", "grace"));
        assert_eq!(identify("", ""), ("unknown", "unknown"));
    }
}
