//! Receivers that give more room than is sent.

use plenum_faults::{Ended, Transport};

use crate::{assert_says, on_each_transport, start_with};

fn run(transport: Transport, ranks: usize, part: &[&str], settings: &[(&str, &str)]) -> Ended {
    let variables = [&[("UCC_ON_ERROR", "return")], settings].concat();
    let ended = start_with(transport, ranks, part, &variables).wait();
    ended.assert_ready_on(transport.name());
    ended.assert_finished(ranks);
    ended
}

fn assert_served(transport: Transport, ranks: usize, settings: &[(&str, &str)]) {
    let ended = run(transport, ranks, &["roomy"], settings);
    let warnings = ended.complaints();
    assert_eq!(warnings.len(), ranks, "each rank warns once:\n{}", ended.log);
    warnings.iter().for_each(|line| assert_says(line, &["WARN", "UCC_STRICT_COUNTS"]));
}

#[test]
fn under_an_mpi_they_get_what_was_sent() {
    on_each_transport(|transport| assert_served(transport, 3, &[]));
    assert_served(Transport::Shm, 2, &[]);
}

#[test]
fn also_when_the_room_would_choose_another_algorithm() {
    let short_by_tree =
        "bcast:0-32k:@knomial#bcast:32k-inf:@circulant#gather,scatter:0-64k:@knomial";
    let long_by_tree =
        "bcast:0-32k:@direct#bcast:32k-inf:@double_tree#gather,scatter:64k-inf:@knomial";
    assert_served(Transport::Shm, 5, &[("UCC_TUNE", short_by_tree)]);
    assert_served(Transport::Shm, 5, &[("UCC_TUNE", long_by_tree)]);
    // The subgroups have 4 and 3 ranks, so the root has no rail.
    let leaders = ("UCC_CL_HIER_TUNE", "gather,scatter:0-inf:inf:@leaders");
    let subgroups = [("UCC_TL_SHM_FLAT_RANKS", "2"), ("UCC_TL_SHM_GROUP_SIZE", "4")];
    assert_served(Transport::Shm, 7, &[subgroups[0], subgroups[1], leaders]);
}

#[test]
fn it_is_an_error_elsewhere_or_when_strict_or_if_data_would_be_lost() {
    let trees = ("UCC_TUNE", "bcast,gather,scatter:0-32k:@knomial");
    for (prefix, room, settings) in [
        ("", "200000", &[][..]),
        ("OMPI", "200000", &[("UCC_STRICT_COUNTS", "yes")]),
        ("OMPI", "99999", &[]),
        ("OMPI", "8", &[trees]),
    ] {
        let ended = run(Transport::Shm, 4, &["roomy", prefix, room], settings);
        assert_eq!(ended.after("case ").len(), 4 * 9, "{}", ended.log);
        for outcome in ended.after("case ") {
            assert_says(outcome, &[outcome.split(' ').next().unwrap(), "00000"]);
            assert!(outcome.contains("mismatch") || outcome.contains("own share"), "{outcome}");
        }
    }
}

#[test]
fn different_amounts_in_a_tree_are_an_error() {
    let job = start_with(
        Transport::Shm,
        4,
        &["roomy", "uneven-tree"],
        &[
            ("UCC_ON_ERROR", "return"),
            ("UCC_TL_SHM_RADIX", "2"),
            ("UCC_TUNE", "gather:0-64k:@knomial#gather:64k-inf:@direct"),
        ],
    );
    let ended = job.wait();
    assert_eq!(ended.after("failed Mismatch").len(), 4, "{}", ended.log);
}
