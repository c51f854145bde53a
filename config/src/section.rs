//! Sections of `ucc.conf`: values for the teams whose layout fits a header.

use crate::{
    Origin,
    mistakes::suggestion,
    processor::PROCESSOR,
    syntax::{format_counts, parse_counts},
};
use plenum_components::{Result, error};
use std::{collections::BTreeMap, fmt};

/// How a team's ranks are spread over hosts. `ppn` is the number of its ranks on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The number of ranks.
    pub team_size: usize,
    /// The number of hosts.
    pub hosts: usize,
    /// The fewest ranks on one host.
    pub min_ppn: usize,
    /// The most ranks on one host.
    pub max_ppn: usize,
}

impl Layout {
    /// The layout of ranks that run on `hosts`, one entry for each rank.
    pub fn of(hosts: impl IntoIterator<Item = u64>) -> Self {
        let mut ppn = BTreeMap::new();
        hosts.into_iter().for_each(|host| *ppn.entry(host).or_insert(0) += 1);
        let counts = || ppn.values().copied();
        Self {
            team_size: counts().sum(),
            hosts: ppn.len(),
            min_ppn: counts().min().unwrap_or(0),
            max_ppn: counts().max().unwrap_or(0),
        }
    }

    /// The header of a section for exactly this layout, such as `[team_size=8 ppn=4 nnodes=2]`.
    pub fn header(&self) -> String {
        let (team_size, hosts) = ((self.team_size, self.team_size), (self.hosts, self.hosts));
        Header { team_size, ppn: (self.min_ppn, self.max_ppn), hosts }.to_string()
    }
}

const ANY: (usize, usize) = (0, usize::MAX);

/// The inclusive ranges that a layout must lie in.
#[derive(Clone, Debug)]
pub(super) struct Header {
    team_size: (usize, usize),
    ppn: (usize, usize),
    hosts: (usize, usize),
}

#[derive(Clone, Debug)]
pub(super) struct Section {
    pub(super) header: Header,
    /// By the setting's full name.
    pub(super) values: BTreeMap<String, Value>,
}

/// A value that is known to be good, in its canonical spelling.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl Header {
    /// Reads the terms between the brackets. Those about the processor are evaluated at once, so that
    /// the sections that rank 0 sends mean the same on every host. `None` is for another processor.
    pub(super) fn parse(terms: &str) -> Result<Option<Self>> {
        let terms = terms.to_ascii_lowercase().replace(['"', '\''], "");
        let terms = terms.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut header = Self { team_size: ANY, ppn: ANY, hosts: ANY };
        let mut fits = true;
        for term in terms.split_whitespace() {
            let (name, value) = term.split_once('=').unwrap_or((term, ""));
            match name {
                "vendor" => fits &= value == PROCESSOR.vendor,
                "model" => fits &= value == PROCESSOR.model,
                "sock" => {
                    // This assumes that a host's ranks are spread evenly over its sockets.
                    let ((low, high), sockets) = (parse_counts(value)?, PROCESSOR.sockets);
                    header.limit_ppn((low.saturating_mul(sockets), high.saturating_mul(sockets)));
                }
                "team_size" => header.team_size = parse_counts(value)?,
                "ppn" => header.limit_ppn(parse_counts(value)?),
                "nnodes" => header.hosts = parse_counts(value)?,
                _ => {
                    let known = ["vendor", "model", "sock", "team_size", "ppn", "nnodes"];
                    let (hint, known) = (suggestion(name, known), known.join(", "));
                    return Err(error!(Invalid, "{name:?} is not one of {known}{hint}"));
                }
            }
        }
        Ok((fits && header.ppn.0 <= header.ppn.1).then_some(header))
    }

    fn limit_ppn(&mut self, (low, high): (usize, usize)) {
        self.ppn = (self.ppn.0.max(low), self.ppn.1.min(high));
    }

    pub(super) fn fits(&self, layout: &Layout) -> bool {
        let holds = |(low, high), count: usize| (low..=high).contains(&count);
        holds(self.team_size, layout.team_size)
            && holds(self.hosts, layout.hosts)
            && holds(self.ppn, layout.min_ppn)
            && holds(self.ppn, layout.max_ppn)
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = [("team_size", self.team_size), ("ppn", self.ppn), ("nnodes", self.hosts)];
        let terms = terms.iter().filter(|(_, range)| *range != ANY);
        let terms: Vec<_> =
            terms.map(|(name, range)| format!("{name}={}", format_counts(range))).collect();
        write!(f, "[{}]", terms.join(" "))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.header)?;
        self.values.iter().try_for_each(|(name, value)| writeln!(f, "{name}={}", value.text))
    }
}
