//! `plenum compare`: two saved runs, side by side.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Result, ensure};
use plenum_config::format_size;

use crate::{
    chart,
    files::save,
    output::{counted, note, say, table},
    saved::{self, Row},
};

const EXAMPLES: &str = "\
Example:
  plenum perftest --json before.json
  UCC_TUNE=@ring plenum perftest --json after.json
  plenum compare before.json after.json --chart both.svg";

/// Compare two saved runs of perftest
///
/// Rows with the same collective and size are paired, and their medians compared.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// A file from perftest --json or --csv
    before: PathBuf,
    /// Another such file
    after: PathBuf,
    /// Draw both runs as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let (before, after) = (saved::load(&flags.before)?, saved::load(&flags.after)?);
    let mut unpaired = HashMap::<_, Vec<_>>::new();
    for new in after.iter().rev() {
        unpaired.entry((&new.collective, new.bytes)).or_default().push(new);
    }
    let pairs: Vec<_> = before
        .iter()
        .filter_map(|old| Some((old, unpaired.get_mut(&(&old.collective, old.bytes))?.pop()?)))
        .collect();
    ensure!(!pairs.is_empty(), "the two runs have no collective and size in common");
    if let Some(file) = &flags.chart {
        let [old, new] = [&flags.before, &flags.after].map(|path| format!("({})", path.display()));
        save(file, chart::draw(&[(&old, &before), (&new, &after)])?.as_bytes())?;
    }
    let left_out = before.len() + after.len() - 2 * pairs.len();
    if left_out > 0 {
        note!("left out {} that only one run has", counted(left_out, "row"));
    }
    if let Some((old, new)) = pairs.iter().find(|(old, new)| conditions(old) != conditions(new)) {
        note!("the runs differ: {}, against {}", conditions(old), conditions(new));
    }
    let changes = pairs.iter().map(|(old, new)| Change {
        collective: old.collective.clone(),
        bytes: old.bytes,
        sides: [old, new]
            .map(|row| (format!("{} {}", row.transport, row.algorithm), row.median_us)),
    });
    Ok(say!("{}", changes_table(&changes.collect::<Vec<_>>()))?)
}

fn conditions(row: &Row) -> String {
    let mut facts = vec![counted(row.ranks, "rank"), counted(row.hosts, "host")];
    facts.extend(
        [Some(&row.memory), Some(&row.datatype), row.op.as_ref()].into_iter().flatten().cloned(),
    );
    facts.extend(row.in_place.then(|| "in place".into()));
    facts.extend(row.persistent.then(|| "persistent".into()));
    facts.join(" ")
}

/// One call before and after. Each side has the transport and algorithm, and the microseconds.
pub(crate) struct Change {
    pub(crate) collective: String,
    pub(crate) bytes: Option<usize>,
    pub(crate) sides: [(String, f64); 2],
}

/// A table of `changes`, and the geometric mean of their speed-ups.
pub(crate) fn changes_table(changes: &[Change]) -> String {
    let speed_up = |change: &Change| change.sides[0].1.max(1e-3) / change.sides[1].1.max(1e-3);
    let rows = changes.iter().map(|change| {
        let [(old, old_time), (new, new_time)] = change.sides.clone();
        let size = change.bytes.map_or("-".into(), |bytes| format_size(bytes as u64));
        let [old_time, new_time] = [old_time, new_time].map(|time| format!("{time:.2}"));
        let speed_up = format!("{:.2}x", speed_up(change));
        [change.collective.clone(), size, old, old_time, new, new_time, speed_up]
    });
    let headings = ["Collective", ">Size", "Before", ">us", "After", ">us", ">Speed-up"];
    let mean =
        (changes.iter().map(speed_up).map(f64::ln).sum::<f64>() / changes.len() as f64).exp();
    format!("{}\nGeometric mean of the speed-ups: {mean:.2}x", table(headings, rows))
}
