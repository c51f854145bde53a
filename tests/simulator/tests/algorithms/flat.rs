//! The flat algorithms are right for every team size, on links that do their worst.

use plenum_components::Kind;
use plenum_simulator::{Arithmetic, Case, Setup};

use crate::{FRAGMENT, algorithms, forcing, has_vector, in_small_fragments, prove};

/// Proves each algorithm of `kinds` for 2 to 64 members. The core runs a team of one itself.
fn prove_all_sizes(kinds: &[Kind]) {
    for (kind, name) in algorithms(false).filter(|(kind, _)| kinds.contains(kind)) {
        for size in 2..=64 {
            let radix = [2, 3, 4, 8, 64][size % 5];
            let job =
                in_small_fragments(forcing(kind, name, size)).set("TL_UCP_RADIX", radix).job();
            // Fewer elements than members; several fragments; and enough for credits and slices.
            let lengths = match (has_vector(kind), size) {
                (true, ..=9) => [8, 24 * size + 8, 3 * FRAGMENT, 9 * FRAGMENT * size + 8].to_vec(),
                (true, _) => [8, 24 * size + 8, 6 * FRAGMENT + 8].to_vec(),
                (false, ..=9) => [8, 3 * FRAGMENT, 20 * FRAGMENT + 8].to_vec(),
                (false, _) => [8, FRAGMENT + 8].to_vec(),
            };
            for bytes in lengths {
                prove(&job, &format!("ucp:{name}"), kind, size, bytes, 0);
            }
        }
    }
}

#[test]
fn signals() {
    prove_all_sizes(&[Kind::Barrier, Kind::Fanin, Kind::Fanout]);
}

#[test]
fn bcast() {
    prove_all_sizes(&[Kind::Bcast]);
}

#[test]
fn allreduce() {
    prove_all_sizes(&[Kind::Allreduce]);
}

#[test]
fn reduce() {
    prove_all_sizes(&[Kind::Reduce]);
}

#[test]
fn scan() {
    prove_all_sizes(&[Kind::Scan, Kind::Exscan]);
}

#[test]
fn reduce_scatter() {
    prove_all_sizes(&[Kind::ReduceScatter, Kind::ReduceScatterv]);
}

#[test]
fn allgather() {
    prove_all_sizes(&[Kind::Allgather, Kind::Allgatherv]);
}

#[test]
fn gather_and_scatter() {
    prove_all_sizes(&[Kind::Gather, Kind::Gatherv, Kind::Scatter, Kind::Scatterv]);
}

#[test]
fn alltoall() {
    prove_all_sizes(&[Kind::Alltoall, Kind::Alltoallv]);
}

#[test]
fn alltoall_on_a_crowded_host_where_it_sends_no_fragment_ahead() {
    for size in [2, 3, 8, 9, 17] {
        let job = in_small_fragments(Setup::new(size, |_| 0).crowded()).job();
        for kind in [Kind::Alltoall, Kind::Alltoallv] {
            prove(&job, "shm:pairwise", kind, size, 9 * FRAGMENT + 8, 0);
        }
    }
}

#[test]
fn the_order_of_arrivals_does_not_change_the_bits() {
    let kinds = [Kind::Allreduce, Kind::Scan, Kind::Exscan];
    for (kind, name) in algorithms(false).filter(|(kind, _)| kinds.contains(kind)) {
        let job = in_small_fragments(forcing(kind, name, 23)).job();
        let case = Case { arithmetic: Arithmetic::Traced, ..Case::of(kind, 2000) };
        let first = job.prove(case, 0).result;
        assert!((1..6).all(|seed| job.prove(case, seed << 32).result == first), "{kind} {name}");
    }
}
