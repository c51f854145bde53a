//! The flags of the reference's `ucc_info`, in its formats.

use anyhow::Result;
use plenum::{Kind, Library};
use plenum_collectives::{
    Algorithm,
    select::{HIERARCHY, HIERARCHY_SCORE, SHM_SCORE, resolve},
};
use plenum_config::{PRINT_CONFIG, PRINT_DOC, PRINT_HEADER, PRINT_HIDDEN};
use strum::VariantArray;

use super::transports::runs;
use crate::output::{capitalised, say};

pub(super) const API_VERSION: &str = "1.8.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// No collective has more numbered algorithms than this.
const MAX_NUMBERS: usize = 32;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "reference")]
#[command(next_help_heading = "As in the reference's ucc_info")]
pub(super) struct Flags {
    /// Show the version
    #[arg(short = 'v')]
    api_version: bool,
    /// Show how it was built, as C macros
    #[arg(short = 'b')]
    build: bool,
    /// Show every setting as NAME=value
    #[arg(short = 'c')]
    settings: bool,
    /// With -c, also show the reference's names that have no effect
    #[arg(short = 'a')]
    hidden: bool,
    /// With -c, add headings, help and syntax
    #[arg(short = 'f')]
    decorated: bool,
    /// Show the default scores
    #[arg(short = 's')]
    scores: bool,
    /// Show the algorithms, with the names and numbers that TUNE rules take
    #[arg(short = 'A')]
    algorithms: bool,
}

pub(super) fn run(flags: &Flags, library: &Library) -> Result<()> {
    let plugins = library.components().iter().filter_map(|one| one.name().zip(one.score()));
    let transports: Vec<_> = [("shm", SHM_SCORE)].into_iter().chain(plugins).collect();
    if flags.api_version {
        let names: Vec<_> = transports.iter().map(|&(name, _)| name).collect();
        say!("# UCC version={API_VERSION} revision plenum-{VERSION}")?;
        say!("# Configured with: transports {}, found at run time", names.join(","))?;
    }
    if flags.build {
        let define = |name: &str, value: &str| say!("#define {name:<25} {value}");
        define("PACKAGE_NAME", "\"plenum\"")?;
        define("PACKAGE_VERSION", &format!("{VERSION:?}"))?;
        define("UCC_VERSION_STRING", &format!("{API_VERSION:?}"))?;
        define("TARGET_ARCH", &format!("{:?}", std::env::consts::ARCH))?;
        define("ENABLE_DEBUG", if cfg!(debug_assertions) { "1" } else { "0" })?;
        for (name, _) in &transports {
            define(&format!("HAVE_TL_{}", name.to_uppercase()), "1")?;
        }
    }
    if flags.settings || flags.hidden || flags.decorated {
        let decoration = if flags.decorated { PRINT_HEADER | PRINT_DOC } else { 0 };
        let parts = PRINT_CONFIG | decoration | if flags.hidden { PRINT_HIDDEN } else { 0 };
        say!("{}", library.settings().print(None, "UCC configuration", parts).trim_end())?;
    }
    if flags.scores {
        let scores = Vec::from_iter(transports.iter().map(|(name, to)| format!("{name}={to}")));
        say!("Default CLs scores: hier={HIERARCHY_SCORE}")?;
        say!("Default TLs scores: {}", scores.join(" "))?;
    }
    if flags.algorithms {
        list_algorithms("cl", HIERARCHY)?;
        for &(name, _) in &transports {
            list_algorithms("tl", name)?;
        }
    }
    Ok(())
}

/// A component that the reference also has uses the reference's numbers, so some algorithms have none.
fn list_algorithms(layer: &str, name: &str) -> Result<()> {
    say!("{layer}/{name} algorithms:")?;
    for &kind in Kind::VARIANTS {
        let numbered =
            |number: usize| Some((number.to_string(), resolve(name, kind, &number.to_string())?));
        let mut lines: Vec<_> = (0..MAX_NUMBERS).filter_map(numbered).collect();
        for algorithm in Algorithm::all_for(kind) {
            if lines.iter().all(|(_, listed)| listed.name != algorithm.name) {
                lines.push(("-".into(), algorithm));
            }
        }
        lines.retain(|(_, algorithm)| runs(name, algorithm));
        if !lines.is_empty() {
            say!("  {}", capitalised(kind.into()))?;
        }
        for (number, algorithm) in lines {
            say!("{number:>5} : {:>16} : {}", algorithm.name, algorithm.about)?;
        }
    }
    Ok(say!("")?)
}
