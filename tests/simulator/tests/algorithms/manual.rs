//! The tables of default algorithms in `docs/algorithms.md` are generated from what selection chooses.

use std::{env, fs};

use plenum_collectives::{Communicator, SizeRange};
use plenum_components::Kind;
use plenum_config::format_size;
use plenum_simulator::Setup;
use strum::VariantArray;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/algorithms.md");
const BEGIN: &str = "<!-- Generated from collectives/src/select/defaults.rs. -->\n";
const END: &str = "<!-- End of the generated tables. -->\n";

/// A placement, for any number of ranks.
type Layout = fn(usize) -> Setup;

/// Every team size at which a rule starts or ends is among these, with its neighbours.
fn team_sizes() -> Vec<usize> {
    (2..=65).chain((7..=12).flat_map(|power| (1 << power) - 1..=(1 << power) + 1)).collect()
}

/// The algorithms of `kind`, from the shortest calls to the longest.
fn algorithms(comm: &Communicator, kind: Kind) -> String {
    let describe = |range: &SizeRange| {
        let plan = range.plan().expect("the defaults serve every call");
        let prefix = if &*plan.transport == "hier" { "hier:" } else { "" };
        let limit = match range.up_to as u64 {
            u64::MAX => String::new(),
            end if end % 2 == 1 => format!(" below {}", format_size(end + 1)),
            end => format!(" up to {}", format_size(end)),
        };
        format!("`{prefix}{}`{limit}", plan.algorithm.name)
    };
    Vec::from_iter(comm.score_map().ranges(kind).iter().map(describe)).join(", ")
}

/// Each range of team sizes in which `kind` has the same algorithms.
fn rows(comms: &[Communicator], kind: Kind) -> Vec<(String, String)> {
    let all = Vec::from_iter(comms.iter().map(|comm| (comm.size(), algorithms(comm, kind))));
    let runs = all.chunk_by(|(size, ours), (next, theirs)| {
        assert!(ours == theirs || size + 1 == *next, "{kind}: try the sizes from {size} to {next}");
        ours == theirs
    });
    let row = |run: &[(usize, String)]| {
        let ranks = match (run[0].0, run[run.len() - 1].0) {
            _ if run.len() == all.len() => "any".into(),
            (first, last) if last == all[all.len() - 1].0 => format!("{first} and more"),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        (ranks, run[0].1.clone())
    };
    runs.map(row).collect()
}

/// A table for `layout`, and a second of the collectives whose algorithms differ in its `variant`.
fn tables([layout, variant]: [(&str, Layout); 2]) -> String {
    let rows_by_kind = |layout: Layout| {
        let comms = Vec::from_iter(team_sizes().iter().map(|&size| layout(size).communicator()));
        Vec::from_iter(Kind::VARIANTS.iter().map(|&kind| (kind, rows(&comms, kind))))
    };
    let (all, mut differing) = (rows_by_kind(layout.1), rows_by_kind(variant.1));
    differing.retain(|entry| !all.contains(entry));

    let mut text = String::new();
    for (title, mut left) in [(layout.0, all), (variant.0, differing)] {
        text += &format!("{title}\n\n| Collective | Ranks | Algorithms |\n|---|---|---|\n");
        while let Some((_, rows)) = left.first().cloned() {
            let alike = left.extract_if(.., |(_, theirs)| *theirs == rows);
            let mut label = Vec::from_iter(alike.map(|(kind, _)| kind.to_string())).join(", ");
            for (ranks, algorithms) in &rows {
                text += &format!("| {} | {ranks} | {algorithms} |\n", std::mem::take(&mut label));
            }
        }
        text += "\n";
    }
    text
}

#[test]
fn the_tables_of_defaults_are_current() {
    let network = tables([
        ("On a network, with one rank on each host:", Setup::apart),
        ("With several ranks on each host, these differ:", |size| {
            Setup::new(size, |member| 2 * member / size)
        }),
    ]);
    let one_host = tables([
        ("On one host:", |size| Setup::new(size, |_| 0)),
        ("If its ranks are bound to several cache domains, these differ:", |size| {
            Setup::new(size, |_| 0).domains(|member| member / 8)
        }),
    ]);

    let manual = fs::read_to_string(MANUAL).unwrap();
    let (before, after) = (manual.split_once(BEGIN).unwrap().0, manual.split_once(END).unwrap().1);
    let current = format!("{before}{BEGIN}\n{network}{one_host}{END}{after}");
    if env::var_os("PLENUM_REGENERATE").is_some() {
        return fs::write(MANUAL, current).unwrap();
    }
    assert!(
        manual == current,
        "docs/algorithms.md is stale. Regenerate it with:\n\
         PLENUM_REGENERATE=1 cargo test --profile checked -p plenum-simulator manual"
    );
}
