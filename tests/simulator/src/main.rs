//! Prints simulated times as Markdown: the figures in `docs/algorithms.md`, and the comparisons
//! from which the built-in rules follow.

use std::{env, process::ExitCode};

use plenum_collectives::Algorithm;
use plenum_components::Kind;
use plenum_config::{format_size, parse_size};
use plenum_simulator::{Case, Model, Setup};

const USAGE: &str = "\
usage: plenum-simulator                                  the default choices, 64 to 4,096 ranks
       plenum-simulator COLLECTIVE RANKS PER_HOST SIZE...  every algorithm, side by side
A SIZE, such as 64K, is that of the vector or of one block.";

const RANKS: [usize; 4] = [64, 256, 1024, 4096];
const PER_HOST: usize = 32;
/// Beyond this many ranks the direct algorithms take too long to simulate, and to run.
const MAX_DIRECT: usize = 64;
const CALLS: [(Kind, usize); 12] = [
    (Kind::Barrier, 0),
    (Kind::Allreduce, 8),
    (Kind::Allreduce, 16 << 10),
    (Kind::Allreduce, 1 << 20),
    (Kind::Bcast, 8),
    (Kind::Bcast, 1 << 20),
    (Kind::Reduce, 64 << 10),
    (Kind::Allgather, 8),
    (Kind::ReduceScatter, 8),
    (Kind::Alltoall, 8),
    (Kind::Gather, 8),
    (Kind::Scan, 8),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments.is_empty() {
        defaults();
    } else if compare(&arguments).is_none() {
        eprintln!("{USAGE}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn defaults() {
    for per_host in [1, PER_HOST] {
        println!("Simulated microseconds, {per_host} on each host:\n");
        heading("Ranks", RANKS.iter().map(usize::to_string));
        let jobs = RANKS.map(|size| Setup::new(size, |member| member / per_host).job());
        for (kind, bytes) in CALLS {
            let reports = jobs.iter().map(|job| job.measure(Case::of(kind, bytes), Model::CLUSTER));
            let cells = reports.map(|report| format!("{:.1} {}", report.time / 1e3, report.choice));
            let size = if bytes == 0 { String::new() } else { format_size(bytes as u64) };
            row(format!("{kind} {size}").trim_end(), cells);
        }
        println!();
    }
}

fn compare(arguments: &[String]) -> Option<()> {
    let [kind, size, per_host, lengths @ ..] = arguments else { return None };
    let (kind, size) = (kind.parse().ok()?, size.parse().ok().filter(|&size: &usize| size > 1)?);
    let per_host: usize = per_host.parse().ok().filter(|&per_host| per_host > 0)?;
    let length =
        |text: &String| parse_size(text).ok().filter(|bytes| (8..=1 << 30).contains(bytes));
    let lengths: Vec<_> = lengths.iter().map(length).collect::<Option<_>>()?;

    let setup = Setup::new(size, |member| member / per_host);
    let times = |label: &str, setup: Setup| {
        let job = setup.job();
        let time = |&bytes: &u64| job.measure(Case::of(kind, bytes as usize), Model::CLUSTER).time;
        row(label, lengths.iter().map(time).map(|time| format!("{:.1}", time / 1e3)));
    };
    heading("Simulated microseconds", lengths.iter().map(|&bytes| format_size(bytes)));
    times("default", setup.clone());
    for Algorithm { name, hierarchical, .. } in Algorithm::all_for(kind) {
        let tune = match (size <= per_host, hierarchical) {
            (_, true) if per_host == 1 => continue,
            _ if size > MAX_DIRECT && ["direct", "sliced"].contains(name) => continue,
            (true, _) => "TL_SHM_TUNE",
            (false, true) => "CL_HIER_TUNE",
            (false, false) => "TL_UCP_TUNE",
        };
        let forced = setup.clone().set(tune, format!("{kind}:@{name}:inf"));
        times(name, if size <= per_host { forced.domains(|member| member / 8) } else { forced });
    }
    Some(())
}

fn heading(corner: &str, titles: impl ExactSizeIterator<Item = String>) {
    let rule = "---|".repeat(titles.len() + 1);
    row(corner, titles);
    println!("|{rule}");
}

fn row(label: &str, cells: impl Iterator<Item = String>) {
    println!("| {label} | {} |", cells.collect::<Vec<_>>().join(" | "));
}
