//! The table that `perftest` prints: the reference's header and columns, with ours to their right.

use super::flags::Flags;
use crate::{bench::Spec, output::capitalised, saved::Row};

const WIDTH: usize = 12;

pub(super) fn header(flags: &Flags, spec: &Spec, layout: &str) -> String {
    let or_none =
        |applies, value: &dyn ToString| if applies { value.to_string() } else { "N/A".into() };
    let (small, large) = (flags.schedule(0), flags.schedule(usize::MAX));
    let mut facts = vec![
        ("Collective:", capitalised(spec.operation.into())),
        ("Memory type:", spec.memories()),
        ("Datatype:", spec.datatype.to_string()),
        ("Reduction:", or_none(spec.operation.reduces(), &spec.op)),
        ("Inplace:", or_none(spec.operation.moves_data(), &u8::from(spec.in_place))),
        ("Warmup:", String::new()),
        ("  small", small.warmup.to_string()),
        ("  large", large.warmup.to_string()),
        ("Iterations:", String::new()),
        ("  small", small.iterations.to_string()),
        ("  large", large.iterations.to_string()),
    ];
    let mut titles = vec!["Count", "Size", "", "Time, us", ""];
    let mut subtitles = vec!["", "", "avg", "min", "max"];
    if flags.bandwidth {
        titles.extend(["", "Bandwidth,", " GB/s       "]);
        subtitles.extend(["avg", "max", "min"]);
    }
    if !flags.plain {
        facts.insert(1, ("Layout:", layout.into()));
        titles.extend(["Median", "99%", "Transport", "     Algorithm", "  Check"]);
        subtitles.extend(["us", "us"]);
    }
    let facts = facts.iter().map(|(name, value)| format!("{name:<24}{value}"));
    let titles = [titles, subtitles].map(|cells| {
        let cell = |text: &&str| {
            if text.starts_with(' ') { (*text).into() } else { format!("{text:>WIDTH$}") }
        };
        cells.iter().map(cell).collect()
    });
    let lines = facts.chain([String::new()]).chain(titles);
    lines.map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

pub(super) fn line(flags: &Flags, row: &Row) -> String {
    // The space keeps a number that fills its column apart from its neighbour.
    let cell =
        |text: Option<String>| format!(" {:>1$}", text.as_deref().unwrap_or("N/A"), WIDTH - 1);
    let whole = |number: Option<usize>| cell(number.map(|number| number.to_string()));
    let decimal = |number: Option<f64>| cell(number.map(|number| format!("{number:.2}")));
    let mut line = whole(row.count) + &whole(row.bytes);
    line.extend([row.avg_us, row.min_us, row.max_us].map(Some).map(decimal));
    if flags.bandwidth {
        line.extend([row.avg_gb_per_s, row.max_gb_per_s, row.min_gb_per_s].map(decimal));
    }
    if !flags.plain {
        line.extend([row.median_us, row.p99_us].map(Some).map(decimal));
        let check = if row.checked { "ok" } else { "-" };
        line += &format!("{:>WIDTH$}{:>14}{check:>7}", row.transport, row.algorithm);
    }
    line
}
