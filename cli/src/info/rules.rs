//! Remarks on the TUNE rules that may not do what their author meant.

use std::collections::{BTreeMap, BTreeSet};

use plenum::{Kind, Library};
use plenum_collectives::{
    ScoreMap,
    select::{HIERARCHY, is_onesided},
};
use plenum_components::Memory;
use plenum_config::{Layout, Rule, Tune, shorten};
use strum::VariantArray;

/// The transport that wins some calls without the rules, and the one with them. `None` is a refusal.
type Winners<'a> = [Option<&'a str>; 2];

/// For one collective: the sizes that have each pair of winners, as ascending inclusive ranges.
type Outcomes<'a> = BTreeMap<Winners<'a>, Vec<(u64, u64)>>;

/// A line for each such rule, under a title, or nothing. `maps` are the plans without any rules, and with them.
pub(super) fn remarks(library: &Library, layout: &Layout, maps: [&ScoreMap; 2]) -> String {
    let outcomes: Vec<_> =
        Kind::VARIANTS.iter().map(|&kind| (kind, outcomes(maps, kind))).collect();
    let links = library.components().iter().filter(|one| !one.is_for_gpus());
    let transports: Vec<_> = links.filter_map(|one| one.name()).chain(["shm", "ucp"]).collect();
    let mut text = String::new();
    for entry in library.settings().for_layout(layout).entries() {
        let is_its = |name: &&str| entry.name.eq_ignore_ascii_case(&format!("UCC_TL_{name}_TUNE"));
        let hierarchy = (entry.name == "UCC_CL_HIER_TUNE").then_some(HIERARCHY);
        let Some(owner) = transports.iter().copied().find(is_its).or(hierarchy) else { continue };
        for rule in entry.value.parse::<Tune>().unwrap_or_default().rules {
            let mut calls = Vec::new();
            for (kind, outcomes) in &outcomes {
                if rule.covers(*kind, Memory::Host, layout.team_size) {
                    let covered = outcomes.iter().filter(|(_, sizes)| overlaps(&rule, sizes));
                    calls.extend(covered.map(|(&winners, _)| (*kind, winners)));
                }
            }
            let remark =
                displacement(owner, &rule, &calls).or_else(|| loss(owner, &rule, &calls, layout));
            if let Some(remark) = remark {
                text += &format!("\n  {}={} {remark}.", entry.name, shorten(&rule.to_string(), 80));
            }
        }
    }
    if text.is_empty() { text } else { format!("\n\nRules to check{text}") }
}

fn outcomes(maps: [&ScoreMap; 2], kind: Kind) -> Outcomes<'_> {
    let (mut outcomes, mut rest) = (Outcomes::new(), maps.map(|map| map.ranges(kind)));
    let mut low = 0;
    while let [[usual, ..], [tuned, ..]] = rest {
        let high = usual.up_to.min(tuned.up_to);
        let winners = [usual, tuned].map(|range| range.plan().map(|plan| &*plan.transport));
        outcomes.entry(winners).or_default().push((low, high as u64));
        rest = rest.map(|ranges| &ranges[usize::from(ranges[0].up_to == high)..]);
        low = (high as u64).saturating_add(1);
    }
    outcomes
}

fn overlaps(rule: &Rule, sizes: &[(u64, u64)]) -> bool {
    rule.sizes.iter().copied().map(Rule::inner).any(|(low, high)| {
        let next = sizes.get(sizes.partition_point(|&(_, end)| end < low));
        next.is_some_and(|&(start, _)| start <= high)
    })
}

/// Says so if the rule's score takes `calls` from shared memory, or from the hierarchy that uses it.
fn displacement(owner: &str, rule: &Rule, calls: &[(Kind, Winners)]) -> Option<String> {
    rule.score?;
    [("shm", "shared memory"), (HIERARCHY, "the hierarchy")].into_iter().find_map(|(name, what)| {
        let is_taken = |[usual, tuned]: Winners| {
            usual == Some(name) && tuned != usual && (owner == name || tuned == Some(owner))
        };
        let taken: Vec<_> =
            calls.iter().copied().filter(|&(_, winners)| is_taken(winners)).collect();
        let mut kinds: Vec<&str> = taken.iter().map(|(kind, _)| kind.into()).collect();
        kinds.dedup();
        let kinds = match kinds.len() {
            0 => return None,
            count if count == Kind::VARIANTS.len() => "every collective".into(),
            _ => kinds.join(", "),
        };
        Some(format!("turns {what} off for {kinds}: {}", who_wins(&taken)))
    })
}

/// Says so if `owner` wins none of `calls`, with the rules or without.
fn loss(owner: &str, rule: &Rule, calls: &[(Kind, Winners)], layout: &Layout) -> Option<String> {
    // This name changes what a C caller's arguments mean, whichever transport wins.
    let asks_for_puts = owner == "ucp" && rule.algorithm.as_deref().is_some_and(is_onesided);
    let has_effect = |&(kind, [usual, tuned]): &(Kind, Winners)| {
        tuned == Some(owner)
            || usual == Some(owner) && rule.score.is_some()
            || asks_for_puts && kind == Kind::Alltoallv
    };
    if calls.iter().any(has_effect) || calls.is_empty() || rule.score == Some(0) {
        return None;
    }
    // The stages of the hierarchy are teams of their own, with their own selection.
    let has_stages = calls.iter().any(|(_, [_, tuned])| *tuned == Some(HIERARCHY))
        || owner == "shm" && layout.hosts > 1 && layout.max_ppn > 1;
    let effect = if has_stages { "can affect only the stages of hier" } else { "has no effect" };
    Some(format!("{effect} in this layout: {}", who_wins(calls)))
}

fn who_wins(calls: &[(Kind, Winners)]) -> String {
    let names: BTreeSet<_> = calls.iter().filter_map(|(_, [_, tuned])| *tuned).collect();
    match names.is_empty() {
        true => "those calls are refused".into(),
        false => format!("{} wins those calls", Vec::from_iter(names).join(" or ")),
    }
}
