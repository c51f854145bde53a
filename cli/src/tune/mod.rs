//! `plenum tune`: finds the fastest settings for one layout.
//!
//! Each candidate is a section of `ucc.conf` (`section.rs`), and is timed in a context made from that
//! very text (`harness.rs`). Chunk sizes are chosen first, and then the transport and algorithm of each
//! case (`case.rs`), by the test in `search.rs`. All ranks see the same gathered times, so they agree.

mod case;
mod file;
mod harness;
mod search;
mod section;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use case::Case;
use harness::{Harness, without_overrides};
use plenum::{Kind, Settings, launch};
use plenum_collectives::select::HIERARCHY;
use plenum_config::{Entry, Origin, format_size};
use search::Comparison;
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
/// The collectives and sizes on which chunk sizes are compared.
const CHUNK_CASES: ([Kind; 4], [usize; 2]) =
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
    let cases: Vec<_> =
        KINDS.iter().flat_map(|&kind| Case::all(kind, layout.team_size, flags.max_size)).collect();
    let harness = Harness::new(job)?;
    let earlier = settings_in(job, &flags.output)?;
    let in_force = job.world.with_settings(Settings::clone)?;
    let mut best = Section::new(layout, transports(job, layout.hosts)?, &[&earlier, &in_force]);
    let chunk_cases: Vec<_> = cases
        .iter()
        .filter(|case| CHUNK_CASES.0.contains(&case.kind) && CHUNK_CASES.1.contains(&case.bytes))
        .copied()
        .collect();

    let choices = harness.choices(&harness.open(&best)?, &chunk_cases)?;
    for transport in best.transports() {
        let own = chunk_cases.iter().zip(&choices).filter(|(_, (by, _))| *by == transport);
        let own: Vec<_> = own.map(|(&case, _)| case).collect();
        if !own.is_empty() {
            let candidates = best.with_each_chunk(&transport);
            let title = format!("chunk sizes of {transport}");
            let comparisons = [Comparison { cases: &own, confirm_on: own.clone(), previous: None }];
            if let [Some(faster)] =
                &search::find_faster(&harness, &title, &best, &candidates, &comparisons)?[..]
            {
                best = candidates[faster.number].clone();
            }
        }
    }

    let candidates = best.with_each_algorithm(&KINDS);
    let mut with_earlier_rules = best.clone();
    with_earlier_rules.keep_rules(&earlier, &[]);
    let previous =
        harness.choices(&harness.open(&with_earlier_rules)?, &cases)?.into_iter().map(Some);
    let comparison = |(case, previous): (_, _)| {
        let (own, &Case { kind, .. }) = (std::slice::from_ref(case), case);
        let largest = cases.iter().filter(|case| case.kind == kind).map(|case| case.bytes).max();
        Comparison { cases: own, confirm_on: own[0].with_ends(largest.unwrap_or(0)), previous }
    };
    let comparisons: Vec<_> = cases.iter().zip(previous).map(comparison).collect();
    let faster = search::find_faster(&harness, "algorithms", &best, &candidates, &comparisons)?;
    for (case, faster) in cases.iter().zip(faster) {
        if let Some((transport, algorithm)) = faster.map(|faster| faster.choice) {
            best.add_rule(&transport, case.kind, case.range, algorithm);
        }
    }
    best.keep_rules(&earlier, &cases);

    let changes = compare(job, &harness, &best, &cases, &chunk_cases)?;
    job.on_rank_0(|| {
        file::replace_section(&flags.output, &best)?;
        let unchanged = counted(cases.len() - changes.len(), "case");
        match changes.is_empty() {
            true => say!("Nothing was faster than the settings in force, in {unchanged}.")?,
            false => say!("{}\nUnchanged: {unchanged}.", changes_table(&changes))?,
        }
        say!("\nWrote to {}, for {}:\n{best}", flags.output.display(), describe_layout(&layout))?;
        warn_if_without_effect(job.library.settings(), &flags.output, &best)
    })
}

/// The transports that rank 0 can use. The library never selects one that another rank lacks.
fn transports(job: &Job, hosts: usize) -> Result<Vec<String>> {
    let built_in = if hosts == 1 { "shm" } else { HIERARCHY };
    let plugins = usable_links(&job.library).map(|(name, _)| name);
    let names: Vec<_> = [built_in].into_iter().chain(plugins).collect();
    Ok(from_rank_0(job, names.join(" "))?.split_whitespace().map(Into::into).collect())
}

/// The settings that rank 0's `file` already holds, whether or not this job has read it.
fn settings_in(job: &Job, file: &Path) -> Result<Settings> {
    let read = || Ok(without_overrides(&Settings::from_variables(None, &[], Some(file))?));
    let is_mine = job.is_rank_0() && file.exists();
    let text = job.fail_together(if is_mine { read() } else { Ok(String::new()) })?;
    let mut settings = Settings::default();
    settings.adopt(&from_rank_0(job, text)?);
    Ok(settings)
}

/// Broadcasts rank 0's `text`.
fn from_rank_0(job: &Job, text: String) -> Result<String> {
    let length = job.gather(&[text.len()])?[0];
    let mut bytes = text.into_bytes();
    bytes.resize(length, 0);
    Ok(String::from_utf8_lossy(&job.gather(&bytes)?[..length]).into())
}

/// Times the cases that `best` changes, against the settings in force.
fn compare(
    job: &Job,
    harness: &Harness,
    best: &Section,
    cases: &[Case],
    chunk_cases: &[Case],
) -> Result<Vec<Change>> {
    let tuned = harness.open(best)?;
    let teams = [&job.world, &tuned];
    let [before, after] = [harness.choices(teams[0], cases)?, harness.choices(teams[1], cases)?];
    let chunks = |team: &plenum::Team, transport: &str| {
        team.with_settings(|settings| best.chunk_in(settings, transport))
    };
    let mut changes = Vec::new();
    for ((case, old), new) in cases.iter().zip(before).zip(after) {
        let (old_chunk, new_chunk) = (chunks(teams[0], &old.0)?, chunks(teams[1], &new.0)?);
        let shows_chunks = old_chunk != new_chunk && chunk_cases.contains(case);
        if old != new || shows_chunks {
            let times = harness.times(&[*case], &teams)?;
            let side = |(transport, algorithm), chunk: Option<usize>, time| {
                let chunk = chunk
                    .filter(|_| shows_chunks)
                    .map(|chunk| format!(" by {}", format_size(chunk as u64)));
                (format!("{transport} {algorithm}{}", chunk.unwrap_or_default()), time)
            };
            changes.push(Change {
                collective: case.kind.to_string(),
                bytes: (case.bytes > 0).then_some(case.bytes),
                sides: [side(old, old_chunk, times[0]), side(new, new_chunk, times[1])],
            });
        }
    }
    Ok(changes)
}

/// Warns of anything that would keep the next job from using the new section.
fn warn_if_without_effect(in_force: &Settings, output: &Path, best: &Section) -> Result<()> {
    let with_output = Settings::read(None, Some(output))?;
    for Entry { name, value, origin, .. } in with_output.entries() {
        let is_tune = name.ends_with("TUNE") && !value.is_empty();
        if is_tune || (matches!(origin, Origin::Variable(_)) && best.sets(&name)) {
            note!("{name} ({origin}) overrides the new section: remove it to get these times");
        }
    }
    let output = output.canonicalize()?;
    let is_output = |file: &Path| file.canonicalize().is_ok_and(|file| file == output);
    let by_default = || Settings::read(None, None).is_ok_and(|it| it.file().is_some_and(is_output));
    if !in_force.file().map_or_else(by_default, is_output) {
        note!("to use it, set UCC_CONFIG_FILE={}", output.display());
    }
    Ok(())
}
