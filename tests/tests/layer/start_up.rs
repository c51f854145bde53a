//! What the ranks agree on in `MPI_Init`, and other libraries that wrap the MPI.

use crate::job::{Ended, Job};
use crate::{assert_shows, under};
use plenum_tests::Mpi;

const STANDS_ASIDE: &str = "plenum WARN the MPI layer stands aside: ";

fn traced(mpi: Mpi) -> Option<Job> {
    Some(Job::cases(mpi, "2", &["fifteen_calls"])?.set("UCC_COLL_TRACE=info"))
}

#[track_caller]
fn assert_warns_and_stands_aside(ended: &Ended) {
    ended.trace().assert_transports(&[]);
    assert_eq!(ended.err.matches(STANDS_ASIDE).count(), 1, "{}", ended.err);
}

under!(a_profiler_sees_every_call_in_either_order: open_mpi, mpich);
fn a_profiler_sees_every_call_in_either_order(mpi: Mpi) {
    for order in 0..2 {
        let Some(job) = traced(mpi) else { return };
        let preload = &job.preloads("profiler")[order];
        let ended = job.set(preload).pass();
        let seen = ended.out.matches("the profiler saw 1 init and 10 allreduces").count();
        assert_eq!((seen, ended.summary().taken("allreduce")), (2, 20), "{preload}: {}", ended.out);
    }
}

under!(one_rank_turns_the_layer_off_for_all: open_mpi, intel);
fn one_rank_turns_the_layer_off_for_all(mpi: Mpi) {
    let Some(job) = traced(mpi) else { return };
    job.and_a_rank_with("UCC_MPI_LAYER=no").pass().trace().assert_transports(&[]);
}

under!(one_rank_whose_mpi_takes_gpu_memory_makes_all_stand_aside: open_mpi, mpich);
fn one_rank_whose_mpi_takes_gpu_memory_makes_all_stand_aside(mpi: Mpi) {
    let Some(job) = traced(mpi) else { return };
    let [preload, _] = job.preloads("gpu_aware");
    let ended = job.and_a_rank_with(&preload).pass();
    assert_warns_and_stands_aside(&ended);
    let summary = ended.summary();
    let reason = summary.json["stood_aside"].as_str().expect("a reason");
    assert_shows(reason, "GPU");
    assert_shows(&ended.err, reason);
    assert_eq!((summary.taken("allreduce"), summary.passed_on("allreduce")), (0, vec![30]));
}

#[test]
fn one_rank_that_asks_for_gpus_makes_all_stand_aside() {
    let Some(job) = traced(Mpi::Debian) else { return };
    assert_warns_and_stands_aside(&job.and_a_rank_with("UCC_GPU=yes").pass());
}

#[test]
fn it_stands_aside_in_a_fault_tolerant_job() {
    let Some(job) = traced(Mpi::OpenMpi) else { return };
    assert_warns_and_stands_aside(&job.set("OMPI_MCA_mpi_ft_enable=1").pass());
}

under!(a_rank_without_the_layer_ends_the_job_with_a_message: open_mpi, mpich);
fn a_rank_without_the_layer_ends_the_job_with_a_message(mpi: Mpi) {
    let Some(job) = traced(mpi) else { return };
    let ended = job.set("UCC_MPI_START_TIME=4s").and_a_rank_with("LD_PRELOAD=").run();
    assert!(!ended.passed && !ended.out.contains(": ok"), "{}", ended.out);
    assert_shows(&ended.err, "do not have the layer");
}

#[test]
fn settings_with_open_mpis_prefix_apply_under_any_mpi() {
    let Some(job) = Job::cases(Mpi::Intel, "2", &["fifteen_calls"]) else { return };
    let ended = job.set("UCC_COLL_TRACE=info").set("OMPI_UCC_TUNE=allreduce:0#bcast:0-1k:0").pass();
    let summary = ended.summary();
    assert_eq!((summary.taken("allreduce"), summary.passed_on("allreduce")), (0, vec![20]));
    // The ranks of a bcast need not agree on its size, so a rule for some sizes cannot pass it on.
    summary.assert_took_all(&["barrier", "bcast"]);
    assert_shows(&ended.err, "plenum TRACE bcast bytes=4 transport=shm ");
    assert_shows(&ended.err, " size=2 name=MPI_COMM_WORLD\n");
}
