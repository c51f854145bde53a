//! Every collective's results, against the oracles of `tests/layer/cases`.

use crate::job::Job;
use crate::under;
use plenum_tests::Mpi;

pub(crate) const MOVING: &[&str] = &[
    "allgather",
    "allgatherv",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "bcast",
    "gather",
    "gatherv",
    "scatter",
    "scatterv",
];
pub(crate) const REDUCING: &[&str] =
    &["allreduce", "exscan", "reduce", "reduce_scatter", "reduce_scatter_block", "scan"];

/// The MPIs share out the numbers of ranks among them.
fn ranks_under(mpi: Mpi) -> &'static str {
    match mpi {
        Mpi::MpichAbi | Mpi::IntelAbi => "2",
        Mpi::Mpich | Mpi::Intel => "3",
        Mpi::OpenMpi => "4",
        Mpi::Debian => "5",
    }
}

under!(random_datatypes: open_mpi, debian, mpich, intel, mpich_abi, intel_abi);
fn random_datatypes(mpi: Mpi) {
    // Each MPI gets trials of its own.
    let Some(job) = Job::cases(mpi, ranks_under(mpi), &["datatypes"]) else { return };
    let job = job.set(if mpi == Mpi::MpichAbi { "UNPACK=1" } else { "UNPACK=0" });
    job.set(&format!("SEED={}", 1000 * mpi as usize)).pass().summary().assert_took_all(MOVING);
}

under!(reductions_of_numbers_pairs_and_truths: open_mpi, debian, mpich, intel, mpich_abi, intel_abi);
fn reductions_of_numbers_pairs_and_truths(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, ranks_under(mpi), &["numbers", "locations", "logicals"]) else {
        return;
    };
    job.pass().summary().assert_took_all(REDUCING);
}

#[test]
fn datatypes_and_reductions_on_three_uneven_hosts() {
    let cases = ["datatypes", "locations", "logicals", "threads"];
    let Some(job) = Job::cases(Mpi::OpenMpi, "2,1,2", &cases) else { return };
    let ended = job.set("ROUNDS=16").set("UCC_COLL_TRACE=info").pass();
    ended.summary().assert_took_all(&[MOVING, REDUCING].concat());
    ended.trace().assert_transports(&["hier", "mpi"]);
}

#[test]
fn ranks_that_each_have_a_host_are_left_to_the_mpi() {
    let Some(job) = Job::cases(Mpi::OpenMpi, "1,1", &["fifteen_calls"]) else { return };
    let summary = job.pass().summary();
    assert_eq!((summary.taken("allreduce"), summary.passed_on("allreduce")), (0, vec![20]));
}

under!(wrong_arguments_get_the_mpis_own_answer: open_mpi, debian, mpich, intel, mpich_abi);
fn wrong_arguments_get_the_mpis_own_answer(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "2", &["wrong_arguments"]) else { return };
    let summary = job.pass().summary();
    // A correct allreduce follows each wrong call.
    assert!(summary.taken("allreduce") > 150 && summary.taken("bcast") == 0, "{}", summary.json);
}

under!(threads_files_and_children: open_mpi, debian, mpich, intel, mpich_abi);
fn threads_files_and_children(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "3", &["threads", "files", "children"]) else { return };
    // A child that wrote a summary of its own would leave a second line, which does not parse.
    let summary = job.pass().summary();
    let rounds = 3 * 3 * 25;
    let all = summary.taken("bcast") >= rounds && summary.taken("allreduce") >= 2 * rounds;
    assert!(all, "{}", summary.json);
}

under!(handles_that_look_alike_on_only_some_ranks: open_mpi, debian, mpich);
fn handles_that_look_alike_on_only_some_ranks(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "3", &["groups", "renamed_type", "late_delete"]) else {
        return;
    };
    let summary = job.pass().summary();
    assert!(summary.taken("bcast") == 5 && summary.taken("allreduce") >= 12, "{}", summary.json);
}
