//! The section of `ucc.conf` that tuning builds up.

use std::{collections::BTreeMap, fmt};

use plenum::{Kind, Settings};
use plenum_collectives::{Algorithm, select::HIERARCHY};
use plenum_components::Memory;
use plenum_config::{Layout, Rule, Tune, format_size};
use strum::VariantArray;

use super::case::Case;
use crate::info::runs;

/// The comment on each line that `tune` writes, and may later replace.
pub(super) const MARK: &str = "# plenum tune";

const CHUNKS: [usize; 6] = [16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 1 << 20];
const SEGMENTS: [usize; 4] = [128 << 10, 256 << 10, 1 << 20, 4 << 20];

/// It states every value, even a default, so that it overrides all earlier sections of the file.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) layout: Layout,
    /// By transport: its chunk size, unless that is the default, and its rules.
    choices: BTreeMap<String, (Option<usize>, Tune)>,
}

/// The settings for the chunk size and the rules of `transport`. The hierarchy's chunks are its segments.
fn names(transport: &str) -> [String; 2] {
    match transport {
        HIERARCHY => ["UCC_CL_HIER_SEGMENT_SIZE".into(), "UCC_CL_HIER_TUNE".into()],
        _ => {
            ["CHUNK_SIZE", "TUNE"].map(|name| format!("UCC_TL_{}_{name}", transport.to_uppercase()))
        }
    }
}

impl Section {
    /// No rules, and for each transport the chunk size from the first of `sources` that sets one.
    pub(super) fn new(layout: Layout, transports: Vec<String>, sources: &[&Settings]) -> Self {
        let mut section = Self { layout, choices: BTreeMap::new() };
        for name in transports {
            let usual = section.chunk_in(&Settings::default(), &name);
            let mut chunks = sources.iter().map(|settings| section.chunk_in(settings, &name));
            let chunk = chunks.find(|&chunk| chunk != usual).flatten();
            section.choices.insert(name, (chunk, Tune::default()));
        }
        section
    }

    pub(super) fn transports(&self) -> Vec<String> {
        self.choices.keys().cloned().collect()
    }

    pub(super) fn sets(&self, setting: &str) -> bool {
        self.choices.keys().flat_map(|transport| names(transport)).any(|name| name == setting)
    }

    /// The chunk size that `settings` give `transport` in this layout.
    pub(super) fn chunk_in(&self, settings: &Settings, transport: &str) -> Option<usize> {
        let settings = settings.for_layout(&self.layout);
        match transport {
            HIERARCHY => Some(settings.cl_hier_segment_size),
            _ => settings.transport(transport).chunk_size,
        }
    }

    /// One section for each other chunk size of `transport`, including the default.
    pub(super) fn with_each_chunk(&self, transport: &str) -> Vec<Self> {
        let with = |chunk| {
            let mut section = self.clone();
            section.choices.entry(transport.into()).or_default().0 = chunk;
            section
        };
        let sizes = if transport == HIERARCHY { &SEGMENTS[..] } else { &CHUNKS };
        let chunks = [None].into_iter().chain(sizes.iter().copied().map(Some));
        chunks.filter(|&chunk| chunk != self.choices[transport].0).map(with).collect()
    }

    /// For each transport: one section with the first algorithm of each of `kinds`, one with the
    /// second, and so on.
    pub(super) fn with_each_algorithm(&self, kinds: &[Kind]) -> Vec<Self> {
        let nth = |transport: &str, number| {
            let mut section = None;
            for &kind in kinds {
                let mut own = Algorithm::all_for(kind).filter(|one| runs(transport, one));
                if let Some(algorithm) = own.nth(number) {
                    let section = section.get_or_insert_with(|| self.clone());
                    section.add_rule(transport, kind, (0, u64::MAX), algorithm.name);
                }
            }
            section
        };
        self.choices
            .keys()
            .flat_map(|name| (0..).map_while(move |number| nth(name, number)))
            .collect()
    }

    /// Selects `algorithm` on `transport` for a range of sizes. Ranges must come in ascending order.
    pub(super) fn add_rule(
        &mut self,
        transport: &str,
        kind: Kind,
        sizes: (u64, u64),
        algorithm: &str,
    ) {
        let rule = Rule {
            kinds: vec![kind],
            memories: vec![Memory::Host],
            sizes: vec![sizes],
            // Shared memory wins anyway, and any score would make every job start the plug-ins.
            score: (transport != "shm").then_some(u32::MAX),
            algorithm: Some(algorithm.into()),
            ..Rule::default()
        };
        let rules = &mut self.choices.entry(transport.into()).or_default().1.rules;
        match rules.last_mut() {
            Some(last)
                if (&last.kinds, &last.algorithm, last.sizes[0].1)
                    == (&rule.kinds, &rule.algorithm, sizes.0) =>
            {
                last.sizes[0].1 = sizes.1;
            }
            _ => rules.push(rule),
        }
    }

    /// Takes over what the rules of `earlier` say about calls outside the `measured` cases.
    pub(super) fn keep_rules(&mut self, earlier: &Settings, measured: &[Case]) {
        let earlier = earlier.for_layout(&self.layout);
        for (transport, (_, tune)) in &mut self.choices {
            let old = match transport.as_str() {
                HIERARCHY => earlier.cl_hier_tune.clone(),
                _ => earlier.transport(transport).tune,
            };
            tune.rules.extend(old.rules.iter().flat_map(|rule| unmeasured_parts(rule, measured)));
        }
    }
}

/// The parts of `rule` that were not measured: other memory types, other collectives and larger sizes.
fn unmeasured_parts(rule: &Rule, measured: &[Case]) -> Vec<Rule> {
    let memories = if rule.memories.is_empty() { Memory::VARIANTS } else { &rule.memories };
    if !memories.contains(&Memory::Host) {
        return vec![rule.clone()];
    }
    let others: Vec<_> = memories.iter().copied().filter(|&one| one != Memory::Host).collect();
    let elsewhere = (!others.is_empty()).then(|| Rule { memories: others, ..rule.clone() });

    // The cases of a collective cover the sizes from 0 to some end.
    let mut kinds_by_end: BTreeMap<Option<u64>, Vec<Kind>> = BTreeMap::new();
    for &kind in if rule.kinds.is_empty() { Kind::VARIANTS } else { &rule.kinds } {
        let end = measured.iter().filter(|case| case.kind == kind).map(|case| case.range.1).max();
        kinds_by_end.entry(end).or_default().push(kind);
    }
    let on_host = kinds_by_end.into_iter().map(|(end, kinds)| {
        let beyond = rule.sizes.iter().filter(|&&(_, high)| Some(high) > end);
        let sizes = beyond.map(|&(low, high)| (low.max(end.unwrap_or(0)), high)).collect();
        Rule { kinds, sizes, memories: vec![Memory::Host], ..rule.clone() }
    });
    on_host.filter(|part| !part.sizes.is_empty()).chain(elsewhere).collect()
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {MARK}", self.layout.header())?;
        for (transport, (chunk, tune)) in &self.choices {
            let [chunk_name, tune_name] = names(transport);
            let chunk = chunk.or_else(|| self.chunk_in(&Settings::default(), transport));
            let chunk = chunk.map_or("auto".into(), |chunk| format_size(chunk as u64));
            write!(f, "\n{chunk_name}={chunk} {MARK}\n{tune_name}=\"{tune}\" {MARK}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_a_candidate_against_the_chunk_size_in_force() {
        let mut in_force = Settings::default();
        in_force.adopt("UCC_TL_SHM_CHUNK_SIZE=48K\n");
        let sources = [&Settings::default(), &in_force];
        let baseline = Section::new(Layout::of([0, 0]), vec!["shm".into()], &sources);
        assert!(baseline.to_string().contains("CHUNK_SIZE=48K"), "{baseline}");
        let candidates = baseline.with_each_chunk("shm");
        assert!(
            candidates.iter().any(|candidate| candidate.to_string().contains("CHUNK_SIZE=auto"))
        );
    }

    #[test]
    fn a_rule_keeps_only_what_was_not_measured() {
        let cases = [Case::all(Kind::Bcast, 2, 32), Case::all(Kind::Reduce, 2, 32 << 20)].concat();
        for (rule, kept) in [
            ("bcast:0-64:host:@a", ""),
            ("bcast:16-1K,1M-inf:host:@a", "bcast:64-1K,1M-inf:host:@a"),
            ("reduce,gather:host:0", "gather:host:0"),
            ("reduce:host,cuda:@a", "reduce:cuda:@a"),
        ] {
            let parts = unmeasured_parts(&rule.parse::<Tune>().unwrap().rules[0], &cases);
            assert_eq!(parts, kept.parse::<Tune>().unwrap().rules, "{rule}");
        }
    }
}
