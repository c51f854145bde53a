//! Mismatches, stalls and `plenum status`, on a communicator that has a name.

use crate::job::{Ended, Job};
use crate::{assert_shows, under};
use plenum_tests::{Install, Mpi};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Asserts that the log and the error handler both got a report of this `kind` about `rows`.
#[track_caller]
fn assert_reported(ended: &Ended, kind: &str) {
    assert!(!ended.passed && !ended.err.contains("the call returned"), "{}", ended.err);
    for text in [ended.file("log"), ended.file("handled")] {
        assert!(text.lines().any(|line| line.contains(kind) && line.contains("(rows)")), "{text}");
    }
    assert_shows(&ended.file("handled"), "the handler of rows got: ");
}

under!(a_mismatch_reaches_the_error_handler: open_mpi, debian, mpich, intel, mpich_abi);
fn a_mismatch_reaches_the_error_handler(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "2", &["mismatch"]) else { return };
    // A launcher that ends a job may drop its last output.
    let ended = job.set("UCC_LOG_FILE=log").run();
    assert_reported(&ended, "mismatch in call");
    assert_shows(&ended.file("log"), "allreduce(128 bytes");
    assert_shows(&ended.file("log"), "allreduce(256 bytes");
}

under!(a_stall_can_be_an_error: open_mpi, mpich);
fn a_stall_can_be_an_error(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "2", &["late_rank"]) else { return };
    let ended =
        job.set("UCC_LOG_FILE=log").set("UCC_STALL_TIME=3s").set("UCC_STALL_ACTION=error").run();
    assert_reported(&ended, "stall");
    assert_shows(&ended.file("log"), "Not arrived: rank 1");
}

#[test]
fn status_shows_the_communicators_name_and_the_job_goes_on() {
    let Some(job) = Job::cases(Mpi::Intel, "3", &["late_rank"]) else { return };
    let tool = Install::plenum().unwrap().prefix.join("bin/plenum");
    let shows_it = |table: &str| table.contains("(rows)") && table.contains("Waited for: rank 1 ");
    let mut table = String::new();
    let ended = job.run_while(|folder| {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !shows_it(&table) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
            let Ok(pid) = fs::read_to_string(folder.join("waiting")) else { continue };
            let printed = Command::new(&tool).args(["status", &pid]).output().unwrap();
            table = String::from_utf8([printed.stdout, printed.stderr].concat()).unwrap();
        }
        fs::write(folder.join("go"), "").unwrap();
    });
    ended.assert_passed();
    assert!(shows_it(&table), "{table}");
    assert_shows(&table, "allreduce(4 bytes, int32, sum)");
}
