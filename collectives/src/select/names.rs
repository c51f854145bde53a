//! What an algorithm's name or number in a TUNE rule stands for. Rules that were written for the
//! reference UCC get the nearest algorithm here.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::rules::{BySize, Calls};
use crate::Algorithm;
use plenum_components::{Kind, Memory};
use plenum_config::{Layout, Settings, Tune, nearest, warn_once};

/// The name of the hierarchy across hosts, in TUNE rules and traces.
pub const HIERARCHY: &str = "hier";

/// The algorithms of one of the reference's components in the order of their numbers, each with
/// ours. Where that is empty, the built-in choice stands.
fn of_reference(component: &str, kind: Kind) -> &'static [(&'static str, &'static str)] {
    use Kind::*;
    match (component, kind) {
        ("ucp", Allgather) => &[
            ("knomial", "circulant"),
            ("ring", "ring"),
            ("neighbor", "ring"),
            ("bruck", "circulant"),
            ("sparbit", "circulant"),
            ("linear", "direct"),
            ("batched", "direct"),
        ],
        ("ucp", Allgatherv | ReduceScatter | ReduceScatterv) => {
            &[("ring", "ring"), ("knomial", "circulant")]
        }
        ("ucp", Allreduce) => &[
            ("knomial", "knomial"),
            ("sra_knomial", "circulant"),
            ("sliding_window", "sliced"),
            ("dbt", "circulant"),
            ("ring", "ring"),
        ],
        ("ucp", Alltoall) => {
            &[("pairwise", "pairwise"), ("bruck", "bruck"), ("onesided", "pairwise")]
        }
        ("ucp", Alltoallv) => {
            &[("pairwise", "pairwise"), ("hybrid", "pairwise"), ("onesided", "pairwise")]
        }
        ("ucp", Barrier) => &[("knomial", "dissemination")],
        ("ucp", Bcast) => {
            &[("knomial", "knomial"), ("sag_knomial", "circulant"), ("dbt", "double_tree")]
        }
        ("ucp", Fanin | Fanout | Gather | Scatter) => &[("knomial", "knomial")],

        ("ucp", Gatherv | Scatterv) => &[("linear", "direct")],
        ("ucp", Reduce) => &[("knomial", "knomial"), ("dbt", "double_tree"), ("srg", "circulant")],
        (HIERARCHY, Allgatherv) => &[("gab", "")],
        (HIERARCHY, Allreduce) => &[("rab", "leaders"), ("split_rail", "rails")],
        (HIERARCHY, Alltoall | Alltoallv) => &[("node_split", "")],
        (HIERARCHY, Bcast | Reduce) => &[("2step", "leaders")],
        _ => &[],
    }
}

/// The reference's names for `kind`, whichever component has them.
fn aliases(kind: Kind) -> impl Iterator<Item = (&'static str, &'static str)> {
    ["ucp", HIERARCHY].into_iter().flat_map(move |component| of_reference(component, kind)).copied()
}

/// Our name for what a rule of `transport` calls `name`, or `None` if it means nothing for `kind`.
fn translate(transport: &str, kind: Kind, name: &str) -> Option<&'static str> {
    let mut ours = Algorithm::all_for(kind).map(|algorithm| algorithm.name);
    match (name.parse::<usize>(), of_reference(transport, kind)) {
        (Ok(number), []) => ours.nth(number),
        (Ok(number), theirs) => theirs.get(number).map(|&(_, ours)| ours),
        (Err(_), _) => ours
            .find(|&ours| ours == name)
            .or_else(|| aliases(kind).find(|&(theirs, _)| theirs == name).map(|(_, ours)| ours)),
    }
}

/// The algorithm for `kind` that a rule of `transport` calls `name`.
pub fn resolve(transport: &str, kind: Kind, name: &str) -> Option<&'static Algorithm> {
    let name = translate(transport, kind, name)?;
    Algorithm::all_for(kind).find(|algorithm| algorithm.name == name)
}

/// Whether a rule of `ucp` for alltoallv names `onesided`, or gives its number.
pub fn is_onesided(name: &str) -> bool {
    let theirs = of_reference("ucp", Kind::Alltoallv);
    let numbered = name.parse().ok().and_then(|number: usize| theirs.get(number));
    numbered.map_or(name, |&(name, _)| name) == "onesided"
}

/// Whether the reference would run a team's alltoallv by `onesided`, in which a destination's
/// displacements have another meaning. That holds whichever transport runs the call here.
pub fn asks_for_puts(settings: &Settings, layout: &Layout, memory: Memory) -> bool {
    let (kind, tune) = (Kind::Alltoallv, settings.for_layout(layout).transport("ucp").tune);
    let calls = Calls { kind, memory, team_size: layout.team_size };
    let ruling = BySize::new(calls, [&tune], |rule| {
        let name = rule.algorithm.as_deref()?;
        translate("ucp", kind, name)?;
        Some(is_onesided(name))
    });
    ruling.at(0) == Some(true)
}

/// Warns, once in a process, of each algorithm in `tune` that none of its rule's collectives has.
pub(super) fn warn_of_unknown(transport: &str, tune: &Tune) {
    for rule in &tune.rules {
        let Some(name) = &rule.algorithm else { continue };
        let kinds = if rule.kinds.is_empty() { Kind::VARIANTS } else { &rule.kinds };
        if kinds.iter().any(|&kind| translate(transport, kind, name).is_some()) {
            continue;
        }
        let algorithms = kinds.iter().flat_map(|&kind| Algorithm::all_for(kind));
        let known: BTreeSet<_> = algorithms.map(|algorithm| algorithm.name).collect();
        let hint = match nearest(name, known.iter().copied()) {
            Some(near) => format!("Did you mean {near}?"),
            None => format!("There are: {}.", Vec::from_iter(known).join(", ")),
        };
        warn_once(&format!("the TUNE rule {rule} names no algorithm, so the default runs. {hint}"));
    }
}
