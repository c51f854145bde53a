//! Rounds and bytes are those in `docs/algorithms.md`, and memory does not grow with the message.

use plenum_components::Kind::{self, *};
use plenum_simulator::{Case, Job, Model, Setup};

use crate::{FRAGMENT, algorithms, forcing, has_vector, in_small_fragments};

/// Bytes in a block. A vector has one for each member.
const B: usize = 16;
const WINDOW: usize = 8;

enum Rounds {
    Exactly(usize),
    AtMost(usize),
}

/// The least number of rounds that reach `p` members, if each multiplies them by `k`.
fn log(k: usize, p: usize) -> usize {
    (0..).find(|&rounds| k.pow(rounds) >= p).unwrap() as usize
}

/// The children of the root of a k-nomial tree: the numbers below `p` with one non-zero digit.
fn children(k: usize, p: usize) -> usize {
    (1..p).filter(|place| place.is_multiple_of(k.pow(place.ilog(k)))).count()
}

/// The rounds of an algorithm, and the most bytes that a member sends or receives.
fn formula(kind: Kind, name: &str, p: usize, k: usize) -> (Rounds, usize) {
    use Rounds::*;
    let (n, others) = (p * B, (p - 1) * B);
    let tree = if k.pow(p.ilog(k)) == p { Exactly(log(k, p)) } else { AtMost(log(k, p)) };
    match (kind, name) {
        (Barrier | Fanin | Fanout, "direct") => (Exactly(1), 0),
        (Barrier, "dissemination") => (Exactly(log(k, p)), 0),
        (Fanin | Fanout, "knomial") => (tree, 0),
        (Allreduce | Bcast | Reduce, "direct") => (Exactly(1), (p - 1) * n),
        (Allreduce | Reduce, "sliced") => (Exactly(2), 2 * others),
        (Allreduce, "knomial") => {
            let m = p.ilog(k) as usize;
            let (q, has_rest) = (p / k.pow(m as u32), !p.is_multiple_of(k.pow(m as u32)));
            let rounds = m + usize::from(q > 1);
            let rounds = if has_rest { AtMost(rounds + 2) } else { Exactly(rounds) };
            (rounds, (m * (k - 1) + q - 1 + usize::from(has_rest)) * n)
        }
        (Allreduce, "circulant") => (Exactly(2 * log(2, p)), 2 * others),
        (Allreduce, "ring") => (Exactly(2 * (p - 1)), 2 * others),
        (Bcast | Reduce, "knomial") => (tree, children(k, p) * n),
        (Bcast | Reduce, "circulant") => (AtMost(2 * log(2, p)), 2 * others),
        (Bcast | Reduce, "double_tree") => (Exactly(log(2, p)), n),
        (Allgather | ReduceScatter | Gather | Scatter, "direct") => (Exactly(1), others),
        (Gather | Scatter, "knomial") => (tree, others),
        (Allgather | ReduceScatter, "circulant") => (Exactly(log(2, p)), others),
        (Allgather | ReduceScatter, "ring") => (Exactly(p - 1), others),
        (Alltoall, "pairwise") => (Exactly(p.div_ceil(WINDOW)), others),
        (Alltoall, "bruck") => {
            (Exactly(log(2, p)), (0..p).map(|distance| distance.count_ones() as usize * B).sum())
        }
        (Scan, "direct") => (Exactly(1), (p - 1) * n),
        (Scan, "knomial") => (tree, children(k, p) * n),
        (Scan, "doubling") => (AtMost(log(2, p)), log(2, p) * n),
        (Scan, "chain") => (Exactly(p - 1), n),
        (Exscan, _) if p == 2 => (Exactly(1), n),
        (Exscan, _) => {
            // That scan's vector has one block fewer.
            let (Exactly(rounds) | AtMost(rounds), bytes) = formula(Scan, name, p - 1, k);
            (AtMost(rounds + 1), (bytes / others + 1) * n)
        }
        _ => panic!("{kind} {name} has no formula"),
    }
}

#[test]
fn rounds_and_bytes_follow_the_formulas() {
    for (kind, name) in algorithms(false).filter(|(kind, _)| !kind.to_string().ends_with('v')) {
        for (p, k) in (2..=64).flat_map(|p| [(p, 2 + p % 3), (p, 8)]) {
            let job = forcing(kind, name, p).set("TL_UCP_RADIX", k).job();
            let case =
                Case { root: p / 3, ..Case::of(kind, if has_vector(kind) { p * B } else { B }) };
            let report = job.measure(case, Model::ROUNDS);
            let busiest =
                report.traffic.iter().map(|member| member.sent.max(member.received)).max();
            let (rounds, bytes) = formula(kind, name, p, k);
            let what = format!("{kind} {name}, p = {p}, k = {k}: {} rounds", report.time);
            assert_eq!(busiest, Some(bytes), "{what}");
            match rounds {
                Rounds::Exactly(rounds) => assert_eq!(report.time as usize, rounds, "{what}"),
                Rounds::AtMost(rounds) => assert!(report.time as usize <= rounds, "{what}"),
            }
        }
    }
}

#[test]
fn the_hierarchy_sends_nothing_twice_between_two_hosts() {
    let (per_host, n) = (4, 64 * B);
    for (kind, name) in algorithms(true) {
        let setup = Setup::new(2 * per_host, |member| member % 2);
        let job = setup.set("CL_HIER_TUNE", format!("{kind}:@{name}")).job();
        let report = job.measure(Case::of(kind, n), Model::ROUNDS);
        let expected = match kind {
            Barrier => (3.0, 0),
            Bcast | Reduce => (2.0, n),
            Gather | Scatter => (2.0, per_host * n),
            Allreduce => (3.0, 2 * n),
            Allgather => (3.0, 2 * per_host * n),
            Alltoall => (3.0, 2 * per_host * per_host * n),
            _ => panic!("{kind} {name} has no formula"),
        };
        let crossed = report.traffic.iter().map(|member| member.sent_off_host).sum();
        assert_eq!((report.time, crossed), expected, "{kind} {name}");
    }
}

#[test]
fn empty_blocks_of_an_alltoallv_cost_no_message() {
    let report = Setup::apart(40).job().measure(Case::of(Alltoallv, 8), Model::ROUNDS);
    let messages: usize = report.traffic.iter().map(|member| member.messages).sum();
    // A third of the simulator's varied blocks are empty.
    assert!((40 * 39 * 6 / 10..40 * 39 * 7 / 10).contains(&messages), "{messages}");
}

/// Every algorithm, forced on six members.
fn jobs() -> impl Iterator<Item = (Kind, &'static str, Job)> {
    let flat = algorithms(false).map(|(kind, name)| (kind, name, forcing(kind, name, 6)));
    let split = algorithms(true).flat_map(|(kind, name)| {
        [[0, 0, 0, 1, 1, 1], [0, 1, 1, 0, 1, 1]].map(|hosts| {
            let setup = Setup::new(6, |member| hosts[member]);
            (kind, name, setup.set("CL_HIER_TUNE", format!("{kind}:@{name}")))
        })
    });
    flat.chain(split).map(|(kind, name, setup)| (kind, name, in_small_fragments(setup).job()))
}

/// This counts early messages, futures and tables as well as scratch.
#[test]
fn memory_is_bounded_by_the_pipeline_and_not_the_message() {
    const BOUND: usize = 160 * FRAGMENT;
    for (kind, name, job) in jobs() {
        let bytes = if has_vector(kind) { 12 * BOUND } else { 3 * BOUND };
        // In about half of the runs, a member comes only when the others can get no further.
        let peak =
            (0..4).map(|seed| job.prove(Case { root: 5, ..Case::of(kind, bytes) }, seed << 32));
        let peak = peak.map(|report| report.allocated).max().unwrap();
        assert!(peak <= BOUND, "{kind} {name} allocated {peak} bytes");
    }
}

#[test]
fn the_steady_state_allocates_nothing() {
    for (kind, name, job) in jobs() {
        for bytes in [8, 40 * FRAGMENT] {
            let allocated = || job.measure(Case::of(kind, bytes), Model::CLUSTER).allocated;
            let calls: Vec<_> = (0..8).map(|_| allocated()).collect();
            assert_eq!(calls[4..], [0; 4], "{kind} {name} of {bytes} bytes: {calls:?}");
        }
    }
}
