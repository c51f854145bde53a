//! Lists that choose components: `all`, `a,b` or `^a,b`.

use crate::syntax::{Syntax, join};
use plenum_components::{Error, Result};
use std::{collections::BTreeSet, fmt, str::FromStr};

/// Everything, only the names given, or (after `^`) everything but them. Letter case is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameList {
    /// Whether `names` are the ones allowed, not the ones left out.
    only: bool,
    pub(super) names: BTreeSet<String>,
}

impl NameList {
    /// Whether `name` may be used.
    pub fn allows(&self, name: &str) -> bool {
        self.only == self.names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }

    /// Whether the user asked for `name` by name, so that its absence deserves a message.
    pub fn names_explicitly(&self, name: &str) -> bool {
        self.only && self.allows(name)
    }
}

/// Whether `text` can be the name of a component or an algorithm.
pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

impl FromStr for NameList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (only, list) = text.strip_prefix('^').map_or((true, &*text), |rest| (false, rest));
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: BTreeSet<_> = names.map(String::from).collect();
        let well_formed = !names.is_empty() && names.iter().all(|name| is_name(name));
        Transports::or_expected(match (well_formed, names.contains("all")) {
            (true, false) => Some(Self { only, names }),
            (true, true) if only => Some(Self::default()),
            _ => None,
        })
    }
}

impl fmt::Display for NameList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.only, join(&self.names, ",")) {
            (true, names) => f.write_str(&names),
            (false, names) if names.is_empty() => f.write_str("all"),
            (false, names) => write!(f, "^{names}"),
        }
    }
}

/// A list of any names, since plug-ins bring their own.
pub(super) struct Transports;

impl Syntax for Transports {
    type Value = NameList;
    fn describe() -> String {
        "all, a list such as shm,ucp, or ^ and a list to leave out".into()
    }
    fn parse(text: &str) -> Result<NameList> {
        text.parse()
    }
    fn show(list: &NameList) -> String {
        list.to_string()
    }
}

/// A list of the reference's collective layers.
pub(super) struct Layers;

impl Syntax for Layers {
    type Value = NameList;
    fn describe() -> String {
        "all, a list of basic, hier and doca_urom, or ^ and a list to leave out".into()
    }
    fn parse(text: &str) -> Result<NameList> {
        let known = |name: &String| matches!(&**name, "basic" | "hier" | "doca_urom");
        Self::or_expected(text.parse().ok().filter(|list: &NameList| list.names.iter().all(known)))
    }
    fn show(list: &NameList) -> String {
        list.to_string()
    }
}
