//! Stock Open MPI and OpenSHMEM programs, and callers that err, with Plenum preloaded.

use plenum_tests::{Clients, Outcome};

/// Open MPI keeps scatter and scatterv to itself, as Plenum asks it to.
const MPI_COLLECTIVES: &[&str] = &[
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "barrier",
    "bcast",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatterv",
];

fn whole_mpi_client(layout: &str, env: &[(&str, &str)], transports: &[&str]) {
    let Some(mpi) = Clients::mpi(layout) else { return };
    let mpi = env.iter().fold(mpi, |mpi, (name, value)| mpi.env(name, value));
    mpi.assert_pass_on(transports).assert_collectives(MPI_COLLECTIVES);
}

#[test]
fn mpi_on_2_ranks() {
    whole_mpi_client("2", &[], &["shm"]);
}

#[test]
fn mpi_on_4_ranks() {
    whole_mpi_client("4", &[], &["shm"]);
}

#[test]
fn mpi_on_5_ranks() {
    whole_mpi_client("5", &[], &["shm"]);
}

#[test]
fn mpi_on_three_uneven_hosts() {
    whole_mpi_client("2,1,2", &[], &["hier", "ucp"]);
}

#[test]
fn mpi_on_ucx_alone() {
    whole_mpi_client("3", &[("UCC_TLS", "self,ucp")], &["ucp"]);
}

#[test]
fn mpi_main_collectives_on_3_ranks() {
    let Some(mpi) = Clients::mpi("3") else { return };
    let collectives = ["barrier", "bcast", "allreduce", "alltoall"];
    let mpi = mpi.only(&collectives).only(&["counts_small", "comms_split", "outstanding"]);
    mpi.assert_pass_on(&["shm"]).assert_collectives(&collectives);
}

#[test]
fn mpi_scatters_run_here_when_asked() {
    let Some(mpi) = Clients::mpi("3") else { return };
    let collectives = ["scatter", "scatterv"];
    let mpi = mpi.only(&collectives).env("UCC_OMPI_SCATTER", "yes");
    mpi.assert_pass_on(&["shm"]).assert_collectives(&collectives);
}

#[test]
fn mismatched_mpi_allreduce_ends_the_job_and_shows_both_calls() {
    let Some(mpi) = Clients::mpi("3") else { return };
    let outcome = mpi.only(&["fatal_mismatch"]).env("UCC_COLL_TRACE", "warn").run();
    let log =
        outcome.log.replace("fatal_mismatch", "").replace("mismatched call returned", "WENT ON");
    assert!(!outcome.passed && !log.contains("HANG") && !log.contains("WENT ON"), "{log}");

    // Rank 1 passed 32 ints and the others 64. The report may give elements or bytes.
    let (_, report) = log.split_once("mismatch").unwrap_or_else(|| panic!("no report in:\n{log}"));
    let numbers: Vec<_> = report.split(|c: char| !c.is_ascii_digit()).collect();
    let shows = |sizes: [&str; 2]| sizes.iter().all(|size| numbers.contains(size));
    assert!(
        report.contains("allreduce") && (shows(["128", "256"]) || shows(["32", "64"])),
        "{log}"
    );
}

#[test]
fn reported_programs_on_3_ranks() {
    let Some(reports) = Clients::reports("3") else { return };
    reports.assert_pass_on(&["shm"]).assert_collectives(&["allreduce", "bcast", "gatherv"]);
}

#[test]
fn reported_programs_on_two_hosts() {
    let Some(reports) = Clients::reports("2,1") else { return };
    let outcome = reports.run();
    assert!(outcome.passed && outcome.log.contains(" transport=ucp "), "{}", outcome.summary);
}

#[test]
fn an_init_that_fails_on_one_rank_ends_the_job_with_its_message() {
    let Some(reports) = Clients::reports("3") else { return };
    let Outcome { passed, log, .. } = reports.only(&["fatal_rejected_on_one_rank"]).run();
    assert!(!passed && log.contains("overlap in part") && log.contains("ending the job"), "{log}");
}

#[test]
fn a_roomy_call_that_only_some_ranks_are_refused_ends_the_job_with_a_mismatch() {
    for case in ["fatal_refused_on_receivers", "fatal_refused_on_root"] {
        let Some(reports) = Clients::reports("3") else { return };
        let Outcome { passed, log, .. } = reports.only(&[case]).run();
        assert!(
            !passed && log.contains("mismatch in call") && log.contains("ending the job"),
            "{log}"
        );
    }
}

#[test]
fn a_mismatch_ends_a_fault_tolerant_job_too() {
    let Some(reports) = Clients::reports("3") else { return };
    let Outcome { log, .. } = reports.only(&["fatal_ulfm_mismatch"]).run();
    assert!(log.contains("mismatch in call") && log.contains("ending the job"), "{log}");
    assert!(!log.contains("the call returned"), "{log}");
}

#[test]
fn openshmem_on_5_ranks() {
    let Some(shmem) = Clients::shmem(5) else { return };
    let collectives = ["allgather", "allreduce", "alltoall", "barrier", "bcast"];
    shmem.assert_pass_on(&["shm"]).assert_collectives(&collectives);
}

#[test]
fn every_fault_on_4_ranks_is_an_error() {
    let Some(faults) = Clients::faults(4) else { return };
    faults.assert_pass_on(&["shm"]);
}

#[test]
fn every_fault_on_ucx_is_an_error() {
    let Some(faults) = Clients::faults(4) else { return };
    faults.env("UCC_TLS", "self,ucp").assert_pass_on(&["ucp"]);
}
