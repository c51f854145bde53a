//! The TUNE grammar: rules joined by `#`, each of fields joined by `:` in any order.

use crate::{
    list::is_name,
    mistakes::suggestion,
    syntax::{Syntax, format_counts, format_size, join, parse_counts, parse_size, parts},
};
use plenum_components::{Error, Kind, Memory, Result, error};
use std::{fmt, str::FromStr};
use strum::VariantArray;

const ALL_SIZES: (u64, u64) = (0, u64::MAX);
/// The most rules in one setting.
const MAX_RULES: usize = 1024;
/// The most items in one comma-separated field.
const MAX_ITEMS: usize = 64;

/// Rules that steer the choice of transport and algorithm, such as `allreduce:0-4k:@ring#bcast:0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tune {
    /// In the order written. A rule with neither score nor algorithm does nothing and is left out.
    pub rules: Vec<Rule>,
}

/// A score or an algorithm for some calls. All ranges are inclusive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The collectives. Empty means all.
    pub kinds: Vec<Kind>,
    /// The kinds of memory. Empty means all.
    pub memories: Vec<Memory>,
    /// Ranges of bytes. Never empty.
    pub sizes: Vec<(u64, u64)>,
    /// Ranges of team sizes. Empty means all.
    pub team_sizes: Vec<(usize, usize)>,
    /// The highest score wins, 0 disables, and `inf` is `u32::MAX`.
    pub score: Option<u32>,
    /// An algorithm's name in lower case, or its number.
    pub algorithm: Option<String>,
}

impl Rule {
    /// Whether the rule applies to such a call, for the message sizes in [`Rule::sizes`].
    pub fn covers(&self, kind: Kind, memory: Memory, team_size: usize) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&kind))
            && (self.memories.is_empty() || self.memories.contains(&memory))
            && (self.team_sizes.is_empty()
                || self.team_sizes.iter().any(|&(low, high)| (low..=high).contains(&team_size)))
    }

    /// One of [`Rule::sizes`] without its lower end, if it would lose that to a range that ends there.
    pub fn inner((low, high): (u64, u64)) -> (u64, u64) {
        (if low == 0 || low == high { low } else { low + 1 }, high)
    }
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            kinds: Vec::new(),
            memories: Vec::new(),
            sizes: vec![ALL_SIZES],
            team_sizes: Vec::new(),
            score: None,
            algorithm: None,
        }
    }
}

impl FromStr for Tune {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = parts(text, '#').count();
        if count > MAX_RULES {
            return Err(error!(Invalid, "{count} rules are more than the limit of {MAX_RULES}"));
        }
        let mut rules = Vec::new();
        for (number, rule) in (1..).zip(parts(text, '#')) {
            let rule = parse_rule(rule).map_err(|why| error!(Invalid, "rule {number}: {why}"))?;
            if rule.score.is_some() || rule.algorithm.is_some() {
                rules.push(rule);
            }
        }
        Ok(Self { rules })
    }
}

/// A field has no label: its first characters say which it is.
fn parse_rule(text: &str) -> Result<Rule> {
    let mut rule = Rule::default();
    let mut seen = Vec::new();
    for field in parts(&text.to_ascii_lowercase(), ':') {
        let numeric = field.starts_with(|c: char| c.is_ascii_digit()) || field.starts_with("inf");
        let what = if let Some(name) = field.strip_prefix('@') {
            rule.algorithm = Some(parse_algorithm(name.trim())?);
            "the algorithm"
        } else if let Some(rest) = field.strip_prefix('[') {
            let inner = rest.strip_suffix(']').ok_or_else(|| error!(Invalid, "a ] is missing"))?;
            rule.team_sizes = parse_list(inner, parse_counts)?;
            "team sizes"
        } else if numeric && field.contains('-') {
            rule.sizes = parse_list(field, parse_sizes)?;
            "message sizes"
        } else if numeric {
            rule.score = Some(parse_score(field)?);
            "the score"
        } else if parts(field, ',').next().is_some_and(|name| parse_name::<Memory>(name).is_ok()) {
            rule.memories = parse_list(field, parse_name)?;
            "memory kinds"
        } else {
            rule.kinds = parse_list(field, parse_name)?;
            "collectives"
        };
        if seen.contains(&what) {
            return Err(error!(Invalid, "{field:?} gives {what} a second time"));
        }
        seen.push(what);
    }
    Ok(rule)
}

fn parse_list<T>(field: &str, parse: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    match parts(field, ',').count() {
        1..=MAX_ITEMS => parts(field, ',').map(parse).collect(),
        count => Err(error!(Invalid, "a list holds 1 to {MAX_ITEMS} items, not {count}")),
    }
}

fn parse_algorithm(name: &str) -> Result<String> {
    is_name(name)
        .then(|| name.into())
        .ok_or_else(|| error!(Invalid, "{name:?} is not an algorithm's name or number"))
}

fn parse_sizes(range: &str) -> Result<(u64, u64)> {
    let ends = range.split_once('-');
    let (low, high) = ends.ok_or_else(|| error!(Invalid, "{range:?} is no range such as 0-4K"))?;
    match (parse_size(low)?, parse_size(high)?) {
        (low, high) if low <= high => Ok((low, high)),
        _ => Err(error!(Invalid, "the range {range} ends before it starts")),
    }
}

fn parse_score(field: &str) -> Result<u32> {
    if field == "inf" {
        return Ok(u32::MAX);
    }
    field.parse().map_err(|_| error!(Invalid, "{field:?} is no score, nor a range such as 0-4K"))
}

/// A collective or a kind of memory. `cuda_managed`, `cuda-managed` and `cudamanaged` are alike.
fn parse_name<T: VariantArray + Copy + Into<&'static str>>(name: &str) -> Result<T> {
    let letters = |name: &str| name.replace(['_', '-'], "");
    let found = T::VARIANTS.iter().copied().find(|&known| letters(known.into()) == letters(name));
    found.ok_or_else(|| {
        let kinds = Kind::VARIANTS.iter().map(<&str>::from);
        let hint = suggestion(name, kinds.chain(Memory::VARIANTS.iter().map(<&str>::from)));
        error!(Invalid, "{name:?} is not a collective or a kind of memory that fits here{hint}")
    })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |&(low, high)| format!("{}-{}", format_size(low), format_size(high));
        let score = |score: u32| if score == u32::MAX { "inf".into() } else { score.to_string() };
        let team_sizes = join(self.team_sizes.iter().map(format_counts), ",");
        let fields = [
            Some(join(&self.kinds, ",")),
            (self.sizes != [ALL_SIZES]).then(|| join(self.sizes.iter().map(size), ",")),
            Some(join(&self.memories, ",")),
            (!team_sizes.is_empty()).then(|| format!("[{team_sizes}]")),
            self.score.map(score),
            self.algorithm.as_ref().map(|name| format!("@{name}")),
        ];
        f.write_str(&join(fields.iter().flatten().filter(|field| !field.is_empty()), ":"))
    }
}

impl fmt::Display for Tune {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.rules, "#"))
    }
}

impl Syntax for Tune {
    type Value = Self;
    fn describe() -> String {
        "rules such as allreduce:0-4K:@knomial#bcast:0".into()
    }
    fn parse(text: &str) -> Result<Self> {
        text.parse()
    }
    fn show(tune: &Self) -> String {
        tune.to_string()
    }
}
