//! The hierarchical algorithms are right however the members are placed.

use plenum_components::{Kind, mix};
use plenum_simulator::{Case, Model, Setup};

use crate::{FRAGMENT, algorithms, has_vector, in_small_fragments, prove};

/// Proves each hierarchical algorithm on `setup`, as `transport` runs it under the setting `tune`.
fn prove_all(setup: &Setup, size: usize, transport: &str, tune: &str) {
    for (kind, name) in algorithms(true) {
        let job = in_small_fragments(setup.clone()).set(tune, format!("{kind}:@{name}")).job();
        // One segment; several; and on small teams more than the senders may run ahead.
        let longest = if size <= 9 { 40 * FRAGMENT } else { 7 * FRAGMENT };
        for bytes in if has_vector(kind) { [8, 700, longest + 8] } else { [8, 24, longest / size] }
        {
            prove(&job, &format!("{transport}:{name}"), kind, size, bytes, 1);
        }
    }
}

fn prove_across_hosts(size: usize, host: impl Fn(usize) -> usize) {
    prove_all(&Setup::new(size, host), size, "hier", "CL_HIER_TUNE");
}

#[test]
fn consecutive_ranks_on_each_host() {
    for size in 3..=64 {
        let per_host = 2 + size * 7 % (size / 2);
        prove_across_hosts(size, |member| member / per_host);
    }
}

#[test]
fn ranks_dealt_out_to_the_hosts() {
    for (size, hosts) in [(3, 2), (4, 2), (7, 3), (12, 4), (17, 16), (40, 3), (64, 8)] {
        prove_across_hosts(size, |member| member % hosts);
    }
}

#[test]
fn ranks_placed_at_random() {
    for size in (4..=64).step_by(3) {
        let hosts = 2 + size % 4 * size / 16;
        let host = |member| mix(mix(size as u64, member as u64), 0) as usize % hosts;
        prove_across_hosts(size, |member| if member < 2 { member } else { host(member) });
    }
}

#[test]
fn every_root_of_uneven_hosts() {
    let hosts = [0, 1, 1, 2, 0, 1, 2, 1, 1, 2];
    let job =
        in_small_fragments(Setup::new(10, |member| hosts[member])).set("CL_HIER_TUNE", "inf").job();
    for (kind, root) in [Kind::Bcast, Kind::Reduce, Kind::Gather, Kind::Scatter]
        .into_iter()
        .flat_map(|kind| (0..10).map(move |root| (kind, root)))
    {
        for (bytes, in_place) in
            [(8, false), (8, true), (9 * FRAGMENT, false), (9 * FRAGMENT, true)]
        {
            let report = job.prove(Case { root, in_place, ..Case::of(kind, bytes) }, root as u64);
            assert_eq!(report.choice, "hier:leaders");
        }
    }
}

#[test]
fn cache_domains_of_one_host() {
    let host = Setup::new(64, |_| 0);
    for setup in [
        host.clone().set("TL_SHM_GROUP_SIZE", 8),
        host.clone().set("TL_SHM_GROUP_SIZE", 5),
        host.clone().domains(|member| member / 16),
        host.domains(|member| member * member % 7),
    ] {
        prove_all(&setup, 64, "shm", "TL_SHM_TUNE");
    }
}

#[test]
fn hosts_that_are_split_again() {
    let setup = Setup::new(61, |member| member / 24).domains(|member| member / 6);
    prove_all(&setup, 61, "hier", "CL_HIER_TUNE");
    let within = "barrier,bcast,reduce,allgather,gather,scatter:@leaders";
    prove_all(&setup.set("TL_SHM_TUNE", within), 61, "hier", "CL_HIER_TUNE");
}

#[test]
fn without_shared_memory() {
    prove_all(&Setup::new(7, |member| member % 2).set("TLS", "ucp"), 7, "hier", "CL_HIER_TUNE");
}

#[test]
fn rails_share_the_network_among_as_many_as_the_smallest_host_has() {
    let (bytes, hosts) = (3 << 18, [0, 0, 0, 0, 0, 1, 1, 1]);
    let job = Setup::new(8, |member| hosts[member]).job();
    let report = job.measure(Case::of(Kind::Allreduce, bytes), Model::CLUSTER);
    assert_eq!(report.choice, "hier:rails");
    // Segments are cut into whole elements, so a share is not exactly a third.
    let thirds = report.traffic.iter().map(|traffic| (traffic.sent_off_host + 64) * 3 / bytes);
    assert_eq!(thirds.collect::<Vec<_>>(), [1, 1, 1, 0, 0, 1, 1, 1]);
    assert!(report.traffic.iter().all(|traffic| traffic.shared_messages > 0));
}

#[test]
fn thin_rails_of_a_long_vector_save_bytes_and_not_rounds() {
    let (bytes, job) = (128 << 10, Setup::new(32 * 8, |member| member / 8).job());
    let report = job.measure(Case::of(Kind::Allreduce, bytes), Model::CLUSTER);
    let from_first_host = report.traffic[..8].iter().map(|traffic| traffic.sent_off_host);
    assert_eq!(from_first_host.sum::<usize>(), 2 * bytes * 31 / 32);
}
