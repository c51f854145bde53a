//! Teams of up to 4,096 members. An algorithm goes as far as its number of messages allows.

use plenum_components::Kind;
use plenum_simulator::{Arithmetic, Case, Job, Setup};

use crate::{algorithms, has_vector};

/// The largest team for which the whole team's messages and memory are affordable.
fn limit(kind: Kind, name: &str) -> usize {
    use Kind::*;
    match (kind, name) {
        (Fanin | Fanout | Bcast | Reduce | Gather | Gatherv | Scatter | Scatterv, "direct") => 4096,
        (_, "direct" | "sliced" | "ring" | "pairwise") => 257,
        // The oracle sums `p²` inputs.
        (Scan | Exscan, _) => 1000,
        _ if has_vector(kind) || matches!(kind, Barrier | Fanin | Fanout) => 4096,
        _ => 1000,
    }
}

fn prove_once(job: &Job, kind: Kind, size: usize) -> String {
    let (root, in_place) = (size * 2 / 3, size % 2 == 1);
    let count = if has_vector(kind) { size.min(300) + 1 } else { 1 };
    let arithmetic = if in_place { Arithmetic::Traced } else { Arithmetic::Average };
    job.prove(Case { kind, count, root, in_place, arithmetic }, size as u64).choice
}

/// Making a large team is the costly part, so each job serves one algorithm of every collective.
fn prove_all(setup: &Setup, size: usize, hierarchical: bool) {
    let (transport, tune) =
        if hierarchical { ("hier", "CL_HIER_TUNE") } else { ("ucp", "TL_UCP_TUNE") };
    let mut left: Vec<_> =
        algorithms(hierarchical).filter(|&(kind, name)| size <= limit(kind, name)).collect();
    while !left.is_empty() {
        let mut batch: Vec<(Kind, &str)> = Vec::new();
        left.retain(|&(kind, name)| {
            let must_wait = batch.iter().any(|&(taken, _)| taken == kind);
            batch.extend((!must_wait).then_some((kind, name)));
            must_wait
        });
        let rules: Vec<_> = batch.iter().map(|(kind, name)| format!("{kind}:@{name}")).collect();
        let job = setup.clone().set(tune, rules.join("#")).job();
        for (kind, name) in batch {
            assert_eq!(prove_once(&job, kind, size), format!("{transport}:{name}"));
        }
    }
}

#[test]
fn flat() {
    for size in [257, 1000, 4096] {
        prove_all(&Setup::apart(size).set("CLS", "basic"), size, false);
    }
}

#[test]
fn hierarchical() {
    for (size, per_host) in [(257, 24), (1000, 48), (4096, 64)] {
        let setup = Setup::new(size, |member| member / per_host).domains(|member| member / 8);
        prove_all(&setup, size, true);
    }
}
