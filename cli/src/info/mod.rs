//! `plenum info`, also known as `ucc_info`: what is installed, and what would run.

mod processor;
mod reference;
mod rules;
mod selection;
mod transports;

use anyhow::{Result, ensure};
use plenum::{Library, MAX_MEMBERS, Settings, launch};
use plenum_config::{Layout, Origin};
pub(crate) use transports::{runs, usable_links};

use crate::{
    installed,
    output::{counted, describe_layout, say, table},
    values::within,
};

const EXAMPLES: &str = "\
Examples:
  plenum info                          components, processor, settings and selection
  plenum info --ranks 256 --hosts 4    what would serve a job of that layout
  ucc_info -caf > ucc.conf             every setting, with its help";

/// Show what is installed, how it is set up, and what would run
///
/// With none of the one-letter flags it shows the components, the processor, the settings that
/// differ from their defaults, and which transport and algorithm serves each call.
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Flags {
    /// Show the selection for this many ranks [default: one for each core here]
    #[arg(long, value_name = "N", value_parser = within(1..=MAX_MEMBERS as u64))]
    ranks: Option<usize>,
    /// Spread those ranks evenly over this many hosts like this one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = within(1..=MAX_MEMBERS as u64))]
    hosts: usize,
    #[command(flatten)]
    reference: reference::Flags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let library = Library::new()?;
    if flags.reference != reference::Flags::default() {
        return reference::run(&flags.reference, &library);
    }
    let (hosts, cores) = (flags.hosts, launch::cores().len());
    let ranks = flags.ranks.unwrap_or((cores * hosts).clamp(2, MAX_MEMBERS));
    ensure!(hosts <= ranks, "{} cannot fill {hosts} hosts", counted(ranks, "rank"));
    let layout = Layout::of((0..ranks).map(|rank| (rank * hosts / ranks) as u64));

    say!("Plenum {}, for the UCC {} API", env!("CARGO_PKG_VERSION"), reference::API_VERSION)?;
    match installed::library() {
        Some(file) => say!("C library: {}", file.display())?,
        None => say!("C library: none beside this program (`make install` adds it)")?,
    }
    say!("{}", crate::run::describe())?;
    say!("\nComponents\n{}", transports::describe(&library))?;
    say!("\nProcessor\n{}", processor::describe())?;
    say!("\n{}", changed_settings(library.settings(), &layout))?;
    let selection = selection::describe(&library, &layout);
    Ok(say!("\nSelection for {}\n{selection}", describe_layout(&layout))?)
}

fn changed_settings(settings: &Settings, layout: &Layout) -> String {
    let entries = settings.for_layout(layout).entries().into_iter();
    let changed = entries
        .filter(|entry| entry.origin != Origin::Default && entry.value != entry.info.default);
    let rows: Vec<_> =
        changed.map(|entry| [entry.name, entry.origin.to_string(), entry.value]).collect();
    let file = settings.file().map_or("none".into(), |file| file.display().to_string());
    match rows.is_empty() {
        true => format!("Settings (file: {file})\n  All have their defaults."),
        false => format!("Settings (file: {file})\n{}", table(["Name", "From", "Value"], rows)),
    }
}
