//! Calls that do not fit together.

use plenum_faults::{Ended, Running, Transport};

use crate::{assert_says, on_each_transport, rank, start};

const SUM: &str = "allreduce(16 bytes, int32, sum)";

/// Each case of the rank's, and what its message must show.
const CASES: &[(&str, &[&str])] = &[
    ("collective", &[SUM, "barrier()"]),
    ("one-way", &[SUM, "bcast(16 bytes, root 0)"]),
    ("size", &[SUM, "allreduce(20 bytes"]),
    ("algorithm", &[SUM, "allreduce(1048576 bytes"]),
    ("long", &["allreduce(1048576 bytes", "allreduce(1048580 bytes"]),
    ("zero", &[SUM, "barrier()"]),
    ("datatype", &[SUM, "float32"]),
    ("operation", &[SUM, "int32, max"]),
    ("two-roots", &["bcast(16 bytes, root 0)", "bcast(16 bytes, root LAST)"]),
    ("two-long-roots", &["bcast(1048576 bytes, root 0)", "bcast(1048576 bytes, root LAST)"]),
    ("no-root", &["called bcast(16 bytes, root"]),
    ("two-sinks", &["sum, root 0)", "sum, root LAST)"]),
    ("no-sink", &["called reduce(16 bytes"]),
    ("scan", &[" scan(16 bytes, int32, sum)", " exscan(16 bytes, int32, sum)"]),
    ("scan-size", &["scan(16 bytes", "scan(1048576 bytes"]),
    ("alltoallv", &["alltoallv", "20", "28 bytes"]),
    ("alltoallv-unsent", &["alltoallv"]),
    ("alltoallv-unwanted", &["alltoallv"]),
    ("gatherv", &["gatherv", "20", "28 bytes"]),
    ("gatherv-unsent", &["gatherv"]),
    ("gatherv-unwanted", &["gatherv"]),
    ("allgatherv", &["allgatherv"]),
    ("allgatherv-unsent", &["allgatherv"]),
];

fn judge(ended: &Ended) {
    let ranks = ended.pids.len();
    ended.assert_finished(ranks);
    for (case, shown) in CASES {
        let outcomes = ended.after(&format!("case {case} "));
        assert_eq!(outcomes.len(), ranks, "{case}:\n{}", ended.log);
        for outcome in outcomes {
            let (succeeded, message) = outcome.split_once(' ').unwrap();
            // A rank remembers only its last 64 calls.
            let is_forgotten = succeeded.parse::<usize>().unwrap() > 32;
            let shown =
                if is_forgotten && message.contains("made a call") { &[][..] } else { shown };
            assert_says(message, &["Mismatch mismatch in call 0 of team", ", but rank"]);
            let last = (ranks - 1).to_string();
            shown.iter().for_each(|part| assert_says(message, &[&part.replace("LAST", &last)]));
        }
    }
    if ranks == 2 {
        assert_says(&ended.complaints().concat(), &["bcast(36 bytes, root 0)"]);
    }
    let printed = ended.complaints().len();
    println!("{ranks} ranks printed {printed} messages for {} mismatches", CASES.len());
    assert!(printed >= CASES.len(), "{}", ended.log);
}

#[test]
fn every_member_learns_of_both_calls() {
    on_each_transport(|transport| {
        for ranks in [2, 5] {
            let ended = start(transport, ranks, &["mismatch"]).wait();
            ended.assert_ready_on(transport.name());
            judge(&ended);
        }
    });
}

#[test]
fn also_when_the_sizes_choose_different_transports() {
    if Transport::all().contains(&Transport::UcxTcp) {
        let split = |_| {
            let mut rank = rank(Transport::UcxTcp, &[], &["mismatch"]);
            rank.env("UCC_TLS", "self,shm,ucp").env("UCC_TL_UCP_TUNE", "4k-inf:inf");
            rank
        };
        let ended = Running::start(3, split).wait();
        ended.assert_ready_on("shm and ucp");
        judge(&ended);
    }
}
