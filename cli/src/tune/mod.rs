//! `plenum tune`: finds the fastest settings for one layout.
//!
//! Each set of settings on trial gets a context of its own, made from the very section that would be
//! written. Chunk sizes are settled first, and then the transport and algorithm of each cell. All
//! ranks decide from the same gathered times, so they decide alike.

mod arena;
mod cell;
mod contest;
mod file;
mod section;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use arena::{Arena, without_overrides};
use cell::Cell;
use contest::Trial;
use plenum::{Kind, Settings, launch};
use plenum_collectives::selection::HIERARCHY;
use plenum_config::{Origin, format_size};
use section::Section;

use crate::{
    compare::{Change, changes_table},
    files::check_writable,
    info::usable_links,
    job::Job,
    output::{counted, describe_layout, note, say},
    ranks::RankFlags,
    values::size,
};

const EXAMPLES: &str = "\
Examples:
  plenum tune --ranks 8 --output ~/ucc.conf         8 ranks on this host
  mpirun -n 256 plenum tune --output ~/ucc.conf     the layout of your real job";

/// The collectives that have a choice of algorithm by size.
const KINDS: [Kind; 9] = {
    use Kind::*;
    [
        Barrier,
        Bcast,
        Allreduce,
        Reduce,
        ReduceScatter,
        ReduceScatterv,
        Allgather,
        Allgatherv,
        Alltoall,
    ]
};
/// The calls that chunk sizes are judged by.
const BASKET: ([Kind; 4], [usize; 2]) =
    ([Kind::Bcast, Kind::Allreduce, Kind::Allgather, Kind::Alltoall], [128 << 10, 2 << 20]);

/// Measure transports, algorithms and chunk sizes, and write the best to a settings file
///
/// It writes one section, for this number of ranks and hosts, and keeps the rest of the file. A
/// default is changed only for a gain of 5% that repeats in fresh contexts. Run it on idle hosts,
/// with the launcher and binding of your real job.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// The settings file to write. Plenum reads ~/ucc.conf, or the file in UCC_CONFIG_FILE
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The largest message to measure. Much larger ones keep their settings
    #[arg(long, value_name = "BYTES", default_value = "32M", value_parser = size)]
    max_size: usize,
    #[command(flatten)]
    ranks: RankFlags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    flags.ranks.run(launch::cores().len().max(2), |job| tune(&job, &flags))
}

fn tune(job: &Job, flags: &Flags) -> Result<()> {
    let layout = job.world.layout()?;
    job.on_rank_0(|| {
        ensure!(layout.team_size > 1, "one rank has nothing to tune: give --ranks 2 or more");
        check_writable(&flags.output)?;
        file::read(&flags.output).map(drop)
    })?;
    let cells: Vec<_> =
        KINDS.iter().flat_map(|&kind| Cell::all(kind, layout.team_size, flags.max_size)).collect();
    let arena = Arena::new(job)?;
    let earlier = settings_in(job, &flags.output)?;
    let in_force = job.world.with_settings(Settings::clone)?;
    let mut best = Section::new(layout, transports(job, layout.hosts)?, &[&earlier, &in_force]);
    let basket: Vec<_> = cells
        .iter()
        .filter(|cell| BASKET.0.contains(&cell.kind) && BASKET.1.contains(&cell.bytes))
        .copied()
        .collect();

    let served = arena.choices(&arena.open(&best)?, &basket)?;
    for transport in best.transports() {
        let own = basket.iter().zip(&served).filter(|(_, (by, _))| *by == transport);
        let trial: Vec<_> = own.map(|(&cell, _)| cell).collect();
        if !trial.is_empty() {
            let rivals = best.with_each_chunk(&transport);
            let title = format!("chunk sizes of {transport}");
            let trials = [Trial { cells: &trial, finals: trial.clone(), holder: None }];
            if let [Some(winner)] = &contest::hold(&arena, &title, &best, &rivals, &trials)?[..] {
                best = rivals[winner.number].clone();
            }
        }
    }

    let rivals = best.with_each_algorithm(&KINDS);
    let mut as_it_was = best.clone();
    as_it_was.keep_rules(&earlier, &[]);
    let holders = arena.choices(&arena.open(&as_it_was)?, &cells)?.into_iter().map(Some);
    let trial = |(cell, holder): (_, _)| {
        let (own, &Cell { kind, .. }) = (std::slice::from_ref(cell), cell);
        let largest = cells.iter().filter(|cell| cell.kind == kind).map(|cell| cell.bytes).max();
        Trial { cells: own, finals: own[0].with_ends(largest.unwrap_or(0)), holder }
    };
    let trials: Vec<_> = cells.iter().zip(holders).map(trial).collect();
    let winners = contest::hold(&arena, "algorithms", &best, &rivals, &trials)?;
    for (cell, winner) in cells.iter().zip(winners) {
        if let Some((transport, algorithm)) = winner.map(|winner| winner.served) {
            best.add_rule(&transport, cell.kind, cell.range(), algorithm);
        }
    }
    best.keep_rules(&earlier, &cells);

    let changes = compare(job, &arena, &best, &cells, &basket)?;
    job.on_rank_0(|| {
        file::replace_section(&flags.output, &best)?;
        match changes.is_empty() {
            true => say!(
                "Nothing was faster than the settings in force, in {}.",
                counted(cells.len(), "cell")
            )?,
            false => say!(
                "{}\nUnchanged: {}.",
                changes_table(&changes),
                counted(cells.len() - changes.len(), "cell")
            )?,
        }
        say!("\nWrote to {}, for {}:\n{best}", flags.output.display(), describe_layout(&layout))?;
        warn_if_without_effect(job.library.settings(), &flags.output, &best)
    })
}

/// Those that rank 0 may use. One that some other rank cannot use is never chosen, and drops out.
fn transports(job: &Job, hosts: usize) -> Result<Vec<String>> {
    let built_in = if hosts == 1 { "shm" } else { HIERARCHY };
    let plugins = usable_links(&job.library).map(|(name, _)| name);
    let names: Vec<_> = [built_in].into_iter().chain(plugins).collect();
    Ok(from_rank_0(job, names.join(" "))?.split_whitespace().map(Into::into).collect())
}

/// What rank 0's `file` says so far, whether it is in force or not.
fn settings_in(job: &Job, file: &Path) -> Result<Settings> {
    let read = || Ok(without_overrides(&Settings::from_variables(None, &[], Some(file))?));
    let text =
        job.together(if job.speaks() && file.exists() { read() } else { Ok(String::new()) })?;
    let mut settings = Settings::default();
    settings.adopt(&from_rank_0(job, text)?);
    Ok(settings)
}

fn from_rank_0(job: &Job, text: String) -> Result<String> {
    let length = job.gather(&[text.len()])?[0];
    let mut bytes = text.into_bytes();
    bytes.resize(length, 0);
    Ok(String::from_utf8_lossy(&job.gather(&bytes)?[..length]).into())
}

/// Times the cells that `best` changes, against the settings in force.
fn compare(
    job: &Job,
    arena: &Arena,
    best: &Section,
    cells: &[Cell],
    basket: &[Cell],
) -> Result<Vec<Change>> {
    let tuned = arena.open(best)?;
    let teams = [&job.world, &tuned];
    let [before, after] = [arena.choices(teams[0], cells)?, arena.choices(teams[1], cells)?];
    let chunks = |team: &plenum::Team, transport: &str| {
        team.with_settings(|settings| best.chunk_in(settings, transport))
    };
    let mut changes = Vec::new();
    for ((cell, old), new) in cells.iter().zip(before).zip(after) {
        let (old_chunk, new_chunk) = (chunks(teams[0], &old.0)?, chunks(teams[1], &new.0)?);
        let shows_chunks = old_chunk != new_chunk && basket.contains(cell);
        if old != new || shows_chunks {
            let times = arena.times(&[*cell], &teams)?;
            let side = |(transport, algorithm), chunk: Option<usize>, time| {
                let chunk = chunk
                    .filter(|_| shows_chunks)
                    .map(|chunk| format!(" by {}", format_size(chunk as u64)));
                (format!("{transport} {algorithm}{}", chunk.unwrap_or_default()), time)
            };
            changes.push(Change {
                what: cell.kind.to_string(),
                bytes: (cell.bytes > 0).then_some(cell.bytes),
                sides: [side(old, old_chunk, times[0]), side(new, new_chunk, times[1])],
            });
        }
    }
    Ok(changes)
}

/// Says what stands between the new section and the next job.
fn warn_if_without_effect(in_force: &Settings, output: &Path, best: &Section) -> Result<()> {
    let with_output = Settings::read(None, Some(output))?;
    for entry in with_output.entries() {
        let is_tune = entry.name.ends_with("TUNE") && !entry.value.is_empty();
        let is_variable = matches!(entry.origin, Origin::Variable(_));
        if is_tune || (is_variable && best.sets(&entry.name)) {
            note!(
                "{} ({}) overrides the new section: remove it to get these times",
                entry.name,
                entry.origin
            );
        }
    }
    let output = output.canonicalize()?;
    let read_by_default = in_force
        .file()
        .map(Path::to_owned)
        .or_else(|| Some(Settings::read(None, None).ok()?.file()?.into()));
    if read_by_default.and_then(|file| file.canonicalize().ok()).as_ref() != Some(&output) {
        note!("to use it, set UCC_CONFIG_FILE={}", output.display());
    }
    Ok(())
}
