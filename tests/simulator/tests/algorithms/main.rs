//! Every algorithm, run by the simulator.

mod costs;
mod flat;
mod hierarchy;
mod large;
mod manual;
mod memory;
mod selection;

use plenum_collectives::ALGORITHMS;
use plenum_components::{Kind, mix};
use plenum_simulator::{Arithmetic, Case, Job, Setup};

/// The smallest fragment that the settings allow, so that short messages have many.
const FRAGMENT: usize = 1024;

/// Each collective with the name of each of its algorithms that is `hierarchical`, or is not.
fn algorithms(hierarchical: bool) -> impl Iterator<Item = (Kind, &'static str)> {
    let all = ALGORITHMS.iter().filter(move |algorithm| algorithm.hierarchical == hierarchical);
    all.flat_map(|algorithm| algorithm.kinds.iter().map(|&kind| (kind, algorithm.name)))
}

/// Whether `kind` has one vector, and not a block for each member.
fn has_vector(kind: Kind) -> bool {
    matches!(kind, Kind::Allreduce | Kind::Bcast | Kind::Reduce | Kind::Scan | Kind::Exscan)
}

fn in_small_fragments(setup: Setup) -> Setup {
    let setup = setup.set("TL_UCP_CHUNK_SIZE", FRAGMENT).set("TL_SHM_CHUNK_SIZE", FRAGMENT);
    setup.set("CL_HIER_SEGMENT_SIZE", 2 * FRAGMENT)
}

/// Members on a host each, on which `name` serves `kind`.
fn forcing(kind: Kind, name: &str, size: usize) -> Setup {
    Setup::apart(size).set("TL_UCP_TUNE", format!("{kind}:@{name}"))
}

/// Proves a call of about `bytes` in place and not, with roots and arithmetic that follow from
/// `seed`, and checks that `choice` served it.
fn prove(job: &Job, choice: &str, kind: Kind, size: usize, bytes: usize, seed: u64) {
    for in_place in [false, true] {
        let seed = mix(mix(seed, bytes as u64), size as u64 * 2 + u64::from(in_place));
        let arithmetic = [Arithmetic::Average, Arithmetic::Traced][(seed >> 8) as usize % 2];
        let (count, root) = (bytes.div_ceil(arithmetic.unit()), (seed >> 16) as usize % size);
        let report = job.prove(Case { kind, count, root, in_place, arithmetic }, seed);
        assert_eq!(report.choice, choice, "{kind} of {bytes} bytes among {size}");
    }
}
