//! The checking mode, in which each call also runs on the MPI.

use crate::collectives::{MOVING, REDUCING};
use crate::job::{Ended, Job};
use crate::{assert_shows, under};
use plenum_tests::Mpi;

#[track_caller]
fn assert_checked_without_alarm(ended: &Ended, collectives: &[&str]) {
    assert!(!ended.err.contains("results differ"), "{}", ended.err);
    let summary = ended.summary();
    summary.assert_took_all(collectives);
    for name in collectives {
        let check = &summary.of(name)["check"];
        assert!(
            check["differing"] == 0 && check["mpi_time_s"].as_f64() > Some(0.0),
            "{name}: {check}"
        );
    }
}

under!(correct_reductions_raise_no_alarm: open_mpi, mpich);
fn correct_reductions_raise_no_alarm(mpi: Mpi) {
    let (ranks, case) = if mpi == Mpi::OpenMpi { ("4", "numbers") } else { ("2", "locations") };
    let Some(job) = Job::cases(mpi, ranks, &["cancelling_sums", case]) else { return };
    assert_checked_without_alarm(&job.set("UCC_MPI_CHECK=yes").pass(), REDUCING);
}

#[test]
fn random_datatypes_raise_no_alarm() {
    let Some(job) = Job::cases(Mpi::Mpich, "3", &["datatypes"]) else { return };
    // The rounds with long messages would raise a true alarm about MPICH's allgatherv.
    let job = job.set("ROUNDS=7");
    assert_checked_without_alarm(&job.set("UCC_MPI_CHECK=yes").pass(), MOVING);
}

#[test]
fn a_wrong_result_raises_the_alarm_and_the_program_gets_the_mpis() {
    let Some(job) = Job::cases(Mpi::Mpich, "2", &["printed_results"]) else { return };
    let [_, preload] = job.preloads("spoiler");
    let ended = job.set(&preload).set("UCC_MPI_CHECK=yes").pass();
    assert_shows(&ended.out, "results: 3 2.000000001 1.000000001\n");
    assert_shows(&ended.err, "results differ");
    let summary = ended.summary();
    let differing = ["allreduce", "allgather"].map(|it| &summary.of(it)["check"]["differing"]);
    assert_eq!(differing, [4, 2], "{}", summary.json);
}
