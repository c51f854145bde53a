//! `plenum info`, also known as `ucc_info`.

mod reference;
mod selection;

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use plenum::{Library, MAX_MEMBERS, Machine, Settings, launch};
use plenum_collectives::{
    Algorithm,
    selection::{HIERARCHY, SHM_SCORE},
};
use plenum_config::{Layout, Origin};
use plenum_kernels::vector_level;

use crate::{
    output::{counted, describe_layout, say, table},
    preload::installed_library,
    values::within,
};

const EXAMPLES: &str = "\
Examples:
  plenum info                          components, processor, settings and selection
  plenum info --ranks 256 --hosts 4    what would serve a job of that layout
  ucc_info -caf > ucc.conf             every setting, with its help";

/// Show what is installed, how it is set up, and what would run
///
/// With none of the one-letter flags it shows the components, the processor, the settings that
/// differ from their defaults, and which transport and algorithm serves each call.
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Flags {
    /// Show the selection for this many ranks [default: one for each core here]
    #[arg(long, value_name = "N", value_parser = within(1..=MAX_MEMBERS as u64))]
    ranks: Option<usize>,
    /// Spread those ranks evenly over this many hosts like this one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1..=MAX_MEMBERS as u64))]
    hosts: usize,
    #[command(flatten)]
    reference: reference::Flags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let library = Library::new()?;
    if flags.reference != reference::Flags::default() {
        return reference::run(&flags.reference, &library);
    }
    let (hosts, cores) = (flags.hosts, launch::cores().len());
    let ranks = flags.ranks.unwrap_or((cores * hosts).clamp(2, MAX_MEMBERS));
    ensure!(hosts <= ranks, "{} cannot fill {hosts} hosts", counted(ranks, "rank"));
    let layout = Layout::of((0..ranks).map(|rank| (rank * hosts / ranks) as u64));

    say!("Plenum {}, for the UCC {} API", env!("CARGO_PKG_VERSION"), reference::API_VERSION)?;
    match installed_library() {
        Some(file) => say!("C library: {}", file.display())?,
        None => say!("C library: none beside this program (`make install` adds it)")?,
    }
    say!("\nComponents\n{}", components(&library))?;
    say!("\nProcessor\n{}", processor())?;
    say!("\n{}", changed_settings(library.settings(), &layout))?;
    let selection = selection::describe(&library, &layout);
    Ok(say!("\nSelection for {}\n{selection}", describe_layout(&layout))?)
}

fn components(library: &Library) -> String {
    let allowed = |name: &str, state: String| match library.settings().tls.allows(name) {
        true => state,
        false => format!("switched off by UCC_TLS; otherwise {state}"),
    };
    let built_in =
        |name: &str, score: String, state| [name.into(), score, "built in".into(), state];
    let mut rows = vec![
        built_in("self", "-".into(), "ready: teams of one".into()),
        built_in("shm", SHM_SCORE.to_string(), allowed("shm", "ready: shared memory".into())),
    ];
    for component in library.components() {
        let state = match (component.name(), component.probe()) {
            (Some(name), Ok(about)) => allowed(name, format!("ready: {about}")),
            (Some(_), Err(reason)) => format!("cannot run: {reason}"),
            (None, outcome) => {
                format!("skipped: {}", outcome.unwrap_or_else(|why| why.to_string()))
            }
        };
        let score = component.score().map_or("-".into(), |score| score.to_string());
        let name = component.name().unwrap_or("-").into();
        rows.push([name, score, component.path().display().to_string(), state]);
    }
    let hint = match library.components() {
        [] => "\n  No plug-in was found, so jobs stay on one host. `make install` adds them.",
        _ => "",
    };
    table(["Name", ">Score", "File", "State"], rows) + hint
}

/// The name and score of each plug-in for host memory that can run here, and may.
pub(crate) fn usable_links(library: &Library) -> impl Iterator<Item = (&str, u32)> {
    let usable =
        library.components().iter().filter(|one| !one.is_for_gpus() && one.probe().is_ok());
    let named = usable.filter_map(|one| one.name().zip(one.score()));
    named.filter(|(name, _)| library.settings().tls.allows(name))
}

/// Whether a rule of `transport` may choose `algorithm`. Shared memory has a hierarchy of its own.
pub(crate) fn runs(transport: &str, algorithm: &Algorithm) -> bool {
    transport == "shm" || algorithm.hierarchical == (transport == HIERARCHY)
}

/// A file of the kernel's about `cpu`, or nothing.
fn about_cpu(cpu: usize, file: &str) -> String {
    let path = glob::glob(&format!("/sys/devices/system/cpu/cpu{cpu}/{file}")).ok();
    path.and_then(|mut paths| fs::read_to_string(paths.next()?.ok()?).ok()).unwrap_or_default()
}

const L3_CACHE: &str = "cache/index3/shared_cpu_list";

fn processor() -> String {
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

fn changed_settings(settings: &Settings, layout: &Layout) -> String {
    let entries = settings.for_layout(layout).entries().into_iter();
    let changed =
        entries.filter(|entry| entry.origin != Origin::Default && entry.value != entry.default);
    let rows: Vec<_> =
        changed.map(|entry| [entry.name, entry.origin.to_string(), entry.value]).collect();
    let file = settings.file().map_or("none".into(), |file| file.display().to_string());
    match rows.is_empty() {
        true => format!("Settings (file: {file})\n  All have their defaults."),
        false => format!("Settings (file: {file})\n{}", table(["Name", "From", "Value"], rows)),
    }
}
