//! Lists that choose components: `all`, `a,b` or `^a,b`.

use crate::syntax::{Syntax, join, parts};
use plenum_components::Result;
use std::collections::BTreeSet;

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

/// A list of any names, since plug-ins bring their own.
pub(super) struct Transports;

impl Syntax for Transports {
    type Value = NameList;
    fn describe() -> String {
        "all, a list such as shm,ucp, or ^ and a list to leave out".into()
    }
    fn parse(text: &str) -> Result<NameList> {
        let text = text.to_ascii_lowercase();
        let (only, list) = text.strip_prefix('^').map_or((true, &*text), |rest| (false, rest));
        let names: BTreeSet<_> = parts(list, ',').map(String::from).collect();
        let well_formed = !names.is_empty() && names.iter().all(|name| is_name(name));
        Self::or_expected(match (well_formed, names.contains("all")) {
            (true, false) => Some(NameList { only, names }),
            (true, true) if only => Some(NameList::default()),
            _ => None,
        })
    }
    fn show(list: &NameList) -> String {
        match (list.only, join(&list.names, ",")) {
            (true, names) => names,
            (false, names) if names.is_empty() => "all".into(),
            (false, names) => format!("^{names}"),
        }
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
        Self::or_expected(Transports::parse(text).ok().filter(|list| list.names.iter().all(known)))
    }
    fn show(list: &NameList) -> String {
        Transports::show(list)
    }
}
