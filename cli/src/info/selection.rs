//! The selection table of a job that is not running, from the planner that a real one would use.

use plenum::{Kind, Library, Machine, launch};
use plenum_components::{
    Place, Shape,
    link::Sizes,
    selection::{Offer, Planner, SHM_SCORE},
    settings::{Crowded, Layout, format_size},
};
use strum::VariantArray;

use super::{L3_CACHE, about_cpu};
use crate::output::table;

pub(super) fn describe(library: &Library, layout: &Layout) -> String {
    let Layout { team_size: ranks, hosts, max_ppn, .. } = *layout;
    let offers = offers(library, layout);
    if ranks == 1 {
        return "  Every call is a local copy.".into();
    } else if offers.iter().all(|offer| offer.one_host && hosts > 1) {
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
        let seat = rank - (host * ranks).div_ceil(hosts);
        let cache = caches.get(seat).filter(|_| max_ppn <= caches.len());
        let domain = caches.iter().position(|other| Some(other) == cache).unwrap_or(0);
        Place { host: host as u64, domain: domain as u32, crowded }
    };
    let planner = Planner::new(library.settings().clone(), offers);
    let shape = Shape::new(&planner, (0..ranks).collect(), 0, &place);

    let mut rows = Vec::new();
    for &kind in Kind::VARIANTS {
        let mut above = None;
        for range in shape.table().ranges(kind) {
            let end = (range.up_to != usize::MAX).then(|| format_size(range.up_to as u64));
            let name = if above.is_none() { kind.to_string() } else { String::new() };
            let sizes = match (std::mem::replace(&mut above, end.clone()), end) {
                (None, None) => "any".into(),
                (Some(start), None) => format!("over {start}"),
                (_, Some(end)) => format!("up to {end}"),
            };
            let (transport, algorithm) = match &range.choice {
                Some(choice) => (&*choice.transport, choice.algorithm.name),
                None => ("none", "refused"),
            };
            rows.push([name, sizes, transport.into(), algorithm.into()]);
        }
    }
    let remark = if crowded {
        "\n  The ranks outnumber the cores, so each yields while it waits."
    } else {
        ""
    };
    table(["Collective", "Bytes", "Transport", "Algorithm"], rows) + remark
}

fn offers(library: &Library, layout: &Layout) -> Vec<Offer> {
    let usable = library.components().iter().filter(|component| component.probe().is_ok());
    let plugins = usable.filter_map(|component| component.name().zip(component.score()));
    let shm = (layout.max_ppn > 1).then_some(("shm", SHM_SCORE));
    let allowed =
        shm.into_iter().chain(plugins).filter(|(name, _)| library.settings().tls.allows(name));
    // How a link cuts its transfers has no bearing on the choice.
    let sizes = Sizes { least: 1024, usual: 1024, largest: 1024 };
    let offer = |(link, (name, score)): (usize, (&str, u32))| Offer {
        name: name.into(),
        link,
        sizes,
        score,
        one_host: name == "shm",
    };
    allowed.enumerate().map(offer).collect()
}
