//! The selection table of a job that is not running, from the planner that a real one would use.

use plenum::{Kind, Library, Machine, Settings, launch};
use plenum_collectives::{
    Communicator, Locality,
    select::{SHM_SCORE, Selector, TransportInfo},
};
use plenum_components::link::Sizes;
use plenum_config::{Crowded, Layout, format_size};
use strum::VariantArray;

use super::{
    processor::{L3_CACHE, about_cpu},
    rules,
    transports::usable_links,
};
use crate::{job::without_rules, output::table};

pub(super) fn describe(library: &Library, layout: &Layout) -> String {
    let Layout { team_size: ranks, hosts, max_ppn, .. } = *layout;
    let transports = transports(library, layout);
    if ranks == 1 {
        return "  Every call is a local copy.".into();
    } else if transports.iter().all(|one| one.one_host && hosts > 1) {
        return "  No transport here can connect these ranks.".into();
    }
    let machine = Machine::detect();
    let crowded = match library.settings().crowded {
        Crowded::Auto => {
            max_ppn as f64 > machine.quota.unwrap_or(f64::MAX).min(machine.cpus.len() as f64)
        }
        setting => setting == Crowded::Yes,
    };
    let caches: Vec<_> = launch::cores().iter().map(|core| about_cpu(core[0], L3_CACHE)).collect();
    let place = |rank: usize| {
        let host = rank * hosts / ranks;
        let local_rank = rank - (host * ranks).div_ceil(hosts);
        let cache = caches.get(local_rank).filter(|_| max_ppn <= caches.len());
        let domain = caches.iter().position(|other| Some(other) == cache).unwrap_or(0);
        Locality { host: host as u64, domain: domain as u32, crowded, caches: Default::default() }
    };
    let places = Vec::from_iter((0..ranks).map(place));
    let select = |settings: Settings| -> Communicator {
        let selector = Selector::new(settings, transports.clone(), Vec::new(), &places);
        selector.communicator((0..ranks).collect(), 0, &place)
    };
    let mut untuned = library.settings().clone();
    untuned.adopt(&without_rules(&library.settings().shared_text()));
    let (comm, untuned) = (select(library.settings().clone()), select(untuned));

    let mut rows = Vec::new();
    for &kind in Kind::VARIANTS {
        let mut above = None;
        for range in comm.score_map().ranges(kind) {
            let name = if above.is_none() { kind.to_string() } else { String::new() };
            let sizes = match (above.replace(range.up_to), range.up_to) {
                (None, usize::MAX) => "any".into(),
                (Some(last), usize::MAX) => bound(last, "over", "from"),
                (_, last) => bound(last, "up to", "below"),
            };
            let (transport, algorithm) = match range.plan() {
                Some(choice) => (&*choice.transport, choice.algorithm.name),
                None => ("none", "refused"),
            };
            rows.push([name, sizes, transport.into(), algorithm.into()]);
        }
    }
    let remark = "\n  The ranks outnumber the cores, so each yields while it waits.";
    table(["Collective", "Bytes", "Transport", "Algorithm"], rows)
        + if crowded { remark } else { "" }
        + &rules::remarks(library, layout, [untuned.score_map(), comm.score_map()])
}

/// The boundary after size `last`, by whichever of its two sides is the rounder number.
fn bound(last: usize, by_last: &str, by_next: &str) -> String {
    match last % 2 {
        0 => format!("{by_last} {}", format_size(last as u64)),
        _ => format!("{by_next} {}", format_size(last as u64 + 1)),
    }
}

fn transports(library: &Library, layout: &Layout) -> Vec<TransportInfo> {
    let has_shm = layout.max_ppn > 1 && library.settings().tls.allows("shm");
    let allowed = has_shm.then_some(("shm", SHM_SCORE)).into_iter().chain(usable_links(library));
    // How a link cuts its transfers has no bearing on the choice.
    let sizes = Sizes::all(1024);
    let info = |(link, (name, score)): (usize, (&str, u32))| TransportInfo {
        name: name.into(),
        link,
        sizes,
        score,
        one_host: name == "shm",
        kernel_copy: plenum_components::link::KernelCopy::NEVER,
        peers_may_write: false,
    };
    allowed.enumerate().map(info).collect()
}
