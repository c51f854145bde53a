//! The section of `ucc.conf` that tuning builds up.

use std::{collections::BTreeMap, fmt};

use plenum::{Kind, Settings};
use plenum_components::{
    Algorithm, Memory,
    settings::{Layout, Rule, Tune, format_size},
};

/// The hierarchy across hosts, which is tuned like a transport whose chunks are its segments.
pub(super) const HIERARCHY: &str = "hier";
/// The remark on each line that `tune` writes, and may later replace.
pub(super) const MARK: &str = "# plenum tune";

const CHUNKS: [usize; 6] = [16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 1 << 20];
const SEGMENTS: [usize; 4] = [128 << 10, 256 << 10, 1 << 20, 4 << 20];

/// It states every value, defaults too, so that no earlier section shows through.
#[derive(Clone)]
pub(super) struct Section {
    layout: Layout,
    /// By transport: its chunk size, unless that is the default, and its rules.
    choices: BTreeMap<String, (Option<usize>, Tune)>,
}

/// The names of the settings for the chunk size and the rules of `transport`.
fn names(transport: &str) -> [String; 2] {
    match transport {
        HIERARCHY => ["UCC_CL_HIER_SEGMENT_SIZE".into(), "UCC_CL_HIER_TUNE".into()],
        _ => {
            ["CHUNK_SIZE", "TUNE"].map(|name| format!("UCC_TL_{}_{name}", transport.to_uppercase()))
        }
    }
}

impl Section {
    /// The built-in defaults.
    pub(super) fn new(layout: Layout, transports: Vec<String>) -> Self {
        Self {
            layout,
            choices: transports.into_iter().map(|name| (name, Default::default())).collect(),
        }
    }

    pub(super) fn header(&self) -> String {
        self.layout.header()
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

    pub(super) fn with_each_chunk(&self, transport: &str) -> Vec<Self> {
        let with = |&chunk: &usize| {
            let mut section = self.clone();
            section.choices.entry(transport.into()).or_default().0 = Some(chunk);
            section
        };
        if transport == HIERARCHY { &SEGMENTS[..] } else { &CHUNKS }.iter().map(with).collect()
    }

    /// For each transport: one section with the first algorithm of each of `kinds`, one with the
    /// second, and so on.
    pub(super) fn with_each_algorithm(&self, kinds: &[Kind]) -> Vec<Self> {
        let nth = |transport: &str, number| {
            let mut section = None;
            for &kind in kinds {
                let runs = |algorithm: &&Algorithm| {
                    transport == "shm" || algorithm.hierarchical == (transport == HIERARCHY)
                };
                if let Some(algorithm) = Algorithm::all_for(kind).filter(runs).nth(number) {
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

    /// Gives a range of sizes to `transport`. Ranges must come in ascending order.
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
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {MARK}", self.header())?;
        for (transport, (chunk, tune)) in &self.choices {
            let [chunk_name, tune_name] = names(transport);
            let chunk = chunk.or_else(|| self.chunk_in(&Settings::default(), transport));
            let chunk = chunk.map_or("auto".into(), |chunk| format_size(chunk as u64));
            write!(f, "\n{chunk_name}={chunk} {MARK}\n{tune_name}=\"{tune}\" {MARK}")?;
        }
        Ok(())
    }
}
