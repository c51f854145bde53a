//! The table that `perftest` prints: the reference's header and columns, with ours to their right.

use plenum::Kind;

use super::flags::Flags;
use crate::{
    bench::{Operation, Spec},
    output::capitalised,
    saved::Row,
};

const WIDTH: usize = 12;

pub(super) fn header(flags: &Flags, spec: &Spec, layout: &str) -> String {
    let or_none =
        |applies, value: &dyn ToString| if applies { value.to_string() } else { "N/A".into() };
    let (small, large) = (flags.schedule(0), flags.schedule(usize::MAX));
    let name = match spec.operation {
        Operation::Reducedt => "Reduce DT".into(),
        Operation::ReducedtStrided => "Reduce DT strided".into(),
        operation => capitalised(operation.into()),
    };
    let has_two_buffers =
        spec.operation.kind().is_some_and(|kind| !kind.is_signal() && kind != Kind::Bcast);
    let mut facts = vec![
        ("Collective:", name),
        ("Memory type:", spec.memories().replace('_', "-")),
        ("Datatype:", spec.datatype.to_string()),
        ("Reduction:", or_none(spec.operation.reduces(), &spec.op)),
        ("Inplace:", or_none(has_two_buffers, &u8::from(spec.in_place))),
        ("Warmup:", String::new()),
        ("  small", small.warmup.to_string()),
        ("  large", large.warmup.to_string()),
        ("Iterations:", String::new()),
        ("  small", small.iterations.to_string()),
        ("  large", large.iterations.to_string()),
    ];
    // Each title with the width that it is right-aligned in.
    let mut titles = vec![("Count", WIDTH), ("Size", WIDTH), ("Time, us", 2 * WIDTH)];
    let mut subtitles = vec!["", "", "avg", "min", "max"];
    if flags.bandwidth {
        titles.push(("Bandwidth, GB/s", 42));
        subtitles.extend(["avg", "max", "min"]);
    }
    if !flags.plain {
        facts.insert(1, ("Layout:", layout.into()));
        let used: usize = titles.iter().map(|(_, width)| width).sum();
        titles.push(("Median", (subtitles.len() + 1) * WIDTH - used));
        titles.extend([("99%", WIDTH), ("Transport", WIDTH), ("Algorithm", 14), ("Check", 7)]);
        subtitles.extend(["us", "us"]);
    }
    let facts: String = facts.iter().map(|(name, value)| format!("{name:<24}{value}\n")).collect();
    let titles: String = titles.iter().map(|(title, width)| format!("{title:>width$}")).collect();
    let subtitles: String = subtitles.iter().map(|title| format!("{title:>WIDTH$}")).collect();
    format!("{facts}\n{titles}\n{subtitles}")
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
