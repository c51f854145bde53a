//! `plenum perftest`, also known as `ucc_perftest`: times collectives and checks their results.

mod flags;
mod sizes;
mod table;

use std::{io::ErrorKind, time::Instant};

use anyhow::{Context, Result, ensure};
pub(crate) use flags::Flags;
use plenum::{Kind, Team, launch, raw::Request};
use plenum_cuda_sys::caller::{self, Device};
use sizes::Generator;

use crate::{
    bench::{Counts, Schedule, Spec, Times, Workload},
    chart,
    exit::bad_command_line,
    files::{check_writable, save},
    job::{Choice, Job, choice},
    output::{describe_layout, print_data, say},
    saved::{self, Row},
};

/// The reference's count, when `-b` or `-e` is left out.
const DEFAULT_COUNT: usize = 128;
/// The bytes from the first row to the last, when no count is given.
const SWEEP: (usize, usize) = (8, 4 << 20);

/// `plenum perftest`: a command line without counts runs all of [`SWEEP`].
pub(crate) fn run(flags: Flags) -> Result<()> {
    start(flags, true, true)
}

/// `ucc_perftest`: scripts pick the rows of the reference's table by how many numbers they have. It
/// sweeps only if it is given no argument at all.
pub(crate) fn run_as_reference(mut flags: Flags) -> Result<()> {
    flags.plain = true;
    start(flags, std::env::args_os().len() == 1, false)
}

/// If it `sweeps` for lack of counts, it adds the columns of `-F` if `with_bandwidth`.
fn start(mut flags: Flags, sweeps: bool, with_bandwidth: bool) -> Result<()> {
    flags.check().map_err(|why| bad_command_line(&format!("{why:#}")))?;
    if flags.uses_gpu() {
        caller::start().context("GPU memory cannot be measured here: use -m host")?;
    }
    let size = flags.datatype.size();
    let mut max = flags.end.unwrap_or(DEFAULT_COUNT.max(flags.begin.unwrap_or(0)));
    let mut min = flags.begin.unwrap_or(DEFAULT_COUNT.min(max));
    if sweeps && flags.begin.or(flags.end).is_none() && flags.generator.is_none() {
        (min, max) = (SWEEP.0.div_ceil(size), SWEEP.1 / size);
        flags.bandwidth |= with_bandwidth;
    }
    let generator = flags.generator.take().unwrap_or(Generator::Series { min, max });
    let is_local = flags.operations.iter().all(|operation| operation.kind().is_none());
    let default_ranks = if is_local { 1 } else { launch::cores().len().clamp(2, 8) };
    flags.ranks.run(default_ranks, |job| measure_all(&job, &flags, &generator))
}

fn measure_all(job: &Job, flags: &Flags, generator: &Generator) -> Result<()> {
    let ranks = job.world.size();
    if flags.uses_gpu() {
        job.fail_together(choose_gpu(job.world.rank()))?;
    }
    let files = [&flags.json, &flags.csv].into_iter().flatten().chain([&flags.chart]);
    let files: Vec<_> = files.flatten().collect();
    job.on_rank_0(|| {
        ensure!(flags.root < ranks, "-r {}: the ranks are 0 to {}", flags.root, ranks - 1);
        files.iter().try_for_each(|file| check_writable(file))
    })?;
    let sizes =
        job.fail_together(generator.rows(flags.factor, ranks, flags.datatype.size(), flags.seed))?;
    let has_table = flags.json != Some(None) && flags.csv != Some(None);
    let print = |text: String| {
        job.on_rank_0(|| match if has_table { say!("{text}") } else { Ok(()) } {
            // If the table is piped to `head`, keep measuring for the files.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe && !files.is_empty() => Ok(()),
            outcome => Ok(outcome?),
        })
    };
    let layout = describe_layout(&job.world.layout()?);
    let mut rows = Vec::new();
    let outcome = flags.operations.iter().try_for_each(|&operation| {
        let (spec, start) = (flags.spec(operation), Instant::now());
        let gap = if rows.is_empty() { "" } else { "\n" };
        print(format!("{gap}{}", table::header(flags, &spec, &layout)))?;
        for counts in sizes.iter().take(if operation.moves_data() { usize::MAX } else { 1 }) {
            let row = measure(job, flags, spec, counts)?;
            print(table::line(flags, &row))?;
            rows.push(row);
        }
        print(format!("Total time: {:.2} ms", start.elapsed().as_secs_f64() * 1e3))
    });
    if rows.is_empty() {
        return outcome;
    }
    // Save the finished rows even if a later one failed.
    outcome.and(job.on_rank_0(|| write_outputs(flags, &rows)))
}

fn choose_gpu(rank: usize) -> Result<()> {
    ensure!(plenum_gpu::is_present(), "Plenum is not using the GPU: `plenum info` says why");
    Ok(Device::choose(rank)?)
}

fn write_outputs(flags: &Flags, rows: &[Row]) -> Result<()> {
    let texts = [(&flags.json, saved::to_json(rows)?), (&flags.csv, saved::to_csv(rows)?)];
    // Try every file, even if one of them cannot be saved.
    let mut outcomes = Vec::new();
    for (wanted, text) in &texts {
        if let Some(Some(file)) = wanted {
            outcomes.push(save(file, text.as_bytes()));
        }
    }
    if let Some(file) = &flags.chart {
        outcomes.push(save(file, chart::draw(&[("", rows)])?.as_bytes()));
    }
    outcomes.into_iter().collect::<Result<()>>()?;
    if let Some((_, text)) = texts.iter().find(|(wanted, _)| **wanted == Some(None)) {
        print_data(text.trim_end())?;
    }
    Ok(())
}

fn measure(job: &Job, flags: &Flags, spec: Spec, counts: &Counts) -> Result<Row> {
    let (team, size) = (&job.world, spec.datatype.size());
    let mut workload = job.fail_together(Workload::new(spec, counts, team))?;
    let (src, dst) = workload.bytes();
    // With a matrix, the sides differ from rank to rank.
    let larger = job.gather(&[src.max(dst)])?.into_iter().max().unwrap_or(0);
    let schedule = flags.schedule(larger / size);
    job.fail_together(workload.prepare(0))?;
    let (times, verdict) = job.fail_together(workload.time(team, job.control(), schedule))?;
    job.fail_together(verdict)?;

    let times = job.gather(&[times])?;
    let mean = |of: fn(&Times) -> f64| times.iter().map(of).sum::<f64>() / times.len() as f64;
    let highest = |of: fn(&Times) -> f64| times.iter().map(of).fold(f64::MIN, f64::max);
    let (avg_us, max_us) = (mean(|rank| rank.mean), highest(|rank| rank.mean));
    let min_us = -highest(|rank| -rank.mean);
    let (transport, algorithm) = served_by(team, &mut workload, schedule)?;
    let bytes = match counts {
        Counts::Matrix(_) => larger,
        _ if spec.operation.kind().is_none() => src / spec.inputs,
        _ => src,
    };
    let bytes = spec.operation.moves_data().then_some(bytes);
    let on_bus = bus_bytes(&workload, larger as f64, team.size() as f64);
    let rate = |time: f64| on_bus.map(|bytes| bytes / time.max(1e-3) / 1e3);
    // In these only the root moves all the bytes, so only the slowest rank's bandwidth is meaningful.
    let all_move_them = !matches!(spec.operation.kind(), Some(Kind::Gather | Kind::Scatter));
    Ok(Row {
        collective: <&str>::from(spec.operation).into(),
        ranks: team.size(),
        hosts: team.layout()?.hosts,
        memory: spec.memories(),
        datatype: spec.datatype.to_string(),
        op: spec.operation.reduces().then(|| spec.op.to_string()),
        in_place: spec.in_place,
        persistent: schedule.persistent,
        count: bytes.map(|bytes| bytes / size),
        bytes,
        iterations: schedule.iterations,
        avg_us,
        min_us,
        max_us,
        median_us: mean(|rank| rank.median),
        max_median_us: highest(|rank| rank.median),
        p99_us: highest(|rank| rank.p99),
        avg_gb_per_s: rate(avg_us).filter(|_| all_move_them),
        max_gb_per_s: rate(min_us).filter(|_| all_move_them),
        min_gb_per_s: rate(max_us),
        transport,
        algorithm: algorithm.into(),
        checked: schedule.check && spec.operation.moves_data(),
    })
}

/// The transport and algorithm, as the trace would name them.
fn served_by(team: &Team, workload: &mut Workload, schedule: Schedule) -> Result<Choice> {
    if workload.spec.is_on_gpu() {
        // The ranks vote on a GPU call's transport, so only running one tells which it is.
        return Ok(workload.once(team, schedule.root, schedule.stream, Request::served_by)?);
    }
    let needs_peers = |kind: &Kind| {
        team.size() > 1 && (workload.bytes() != (0, 0) || kind.is_signal() || kind.is_pairwise())
    };
    let kind = workload.spec.operation.kind().filter(needs_peers);
    let choice = kind.map_or(Ok(None), |kind| choice(team, kind, workload.selection_bytes()))?;
    Ok(choice.unwrap_or(("self".into(), "local")))
}

/// The bytes that the best algorithm must move through a rank's busiest link, as the reference counts them.
fn bus_bytes(workload: &Workload, larger: f64, ranks: f64) -> Option<f64> {
    use Kind::*;
    let (src, dst) = (workload.bytes().0 as f64, workload.bytes().1 as f64);
    let Some(kind) = workload.spec.operation.kind() else { return Some(src + dst) };
    match kind {
        Allreduce => Some(src * 2.0 * (ranks - 1.0) / ranks),
        Allgather | Allgatherv | Alltoall | Alltoallv | ReduceScatter | Gather | Scatter => {
            Some(larger * (ranks - 1.0) / ranks)
        }
        Bcast | Reduce | Scan | Exscan => Some(src),
        Barrier | Fanin | Fanout | Gatherv | Scatterv | ReduceScatterv => None,
    }
}
