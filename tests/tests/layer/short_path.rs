//! The short path, which a call takes only in a job with neither summary nor trace. Nothing counts such a
//! call, so each test shows in another way that Plenum ran it.

use crate::job::Job;
use crate::{assert_shows, under};
use plenum_tests::{Install, Mpi};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

fn uncounted(mpi: Mpi, ranks: &str, cases: &[&str]) -> Option<Job> {
    Some(Job::cases(mpi, ranks, cases)?.set("UCC_SUMMARY_FILE="))
}

under!(results_are_right_and_a_mismatch_is_named: open_mpi, mpich, intel_abi);
fn results_are_right_and_a_mismatch_is_named(mpi: Mpi) {
    let ranks = if mpi == Mpi::Mpich { "3" } else { "2" };
    // The last is reached only if all the others pass.
    let cases =
        ["short_calls", "root_runs_ahead", "roomy_bcast", "overlapping_reductions", "mismatch"];
    let Some(job) = uncounted(mpi, ranks, &cases) else { return };
    let ended = job.set("UCC_LOG_FILE=log").run();
    assert!(!ended.passed && !ended.err.contains("FAILED"), "{}", ended.err);
    assert_shows(&ended.file("handled"), "mismatch in call 2");
    assert_shows(&ended.file("log"), "allreduce(128 bytes");
    assert_shows(&ended.file("log"), "allreduce(256 bytes");
}

#[test]
fn status_shows_a_call_that_waits() {
    let Some(job) = uncounted(Mpi::OpenMpi, "2", &["late_rank"]) else { return };
    let tool = Install::plenum().unwrap().prefix.join("bin/plenum");
    let mut table = String::new();
    let ended = job.run_while(|folder| {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !table.contains("Waited for: rank 1 ") && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
            let Ok(pid) = fs::read_to_string(folder.join("waiting")) else { continue };
            let printed = Command::new(&tool).args(["status", &pid]).output().unwrap();
            table = String::from_utf8([printed.stdout, printed.stderr].concat()).unwrap();
        }
        fs::write(folder.join("go"), "").unwrap();
    });
    ended.assert_passed();
    assert_shows(&table, "Waited for: rank 1 ");
    assert_shows(&table, "allreduce(4 bytes, int32, sum)");
}
