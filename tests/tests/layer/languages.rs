//! Fortran and Python, whose bindings reach the MPI by other paths than C.

use crate::job::Job;
use crate::{assert_shows, build, under};
use plenum_tests::{Install, Mpi, has_program, in_repository};

fn fortran(mpi: Mpi, binding: &str) {
    if !has_program("gfortran") {
        return;
    }
    let Some(job) = Job::new(mpi, "3", || vec![build::fortran(mpi, binding).into()]) else {
        return;
    };
    let ended = job.set("UCC_COLL_TRACE=info").pass();
    ended.summary().assert_took_all(&["allreduce", "alltoallw", "barrier", "bcast", "scan"]);
    assert_shows(&ended.err, " size=3 name=grid\n");
}

under!(fortran_with_mpif_h: debian, mpich, intel);
fn fortran_with_mpif_h(mpi: Mpi) {
    fortran(mpi, "MPIF_H");
}

// The other MPIs' modules were made by a compiler of another version than the distribution's.
#[test]
fn fortran_with_use_mpi() {
    fortran(Mpi::Debian, "USE_MPI");
}

#[test]
fn fortran_with_use_mpi_f08() {
    fortran(Mpi::Debian, "USE_MPI_F08");
}

#[test]
fn mpi4py_with_arrays_and_objects() {
    let Some(peer) = Install::peer("ompi") else { return };
    let script = in_repository("tests/layer/collectives.py");
    let command = vec![peer.join("bin/python").into(), "-m".into(), "mpi4py".into(), script.into()];
    let Some(job) = Job::new(Mpi::OpenMpi, "3", || command) else { return };
    let summary = job.pass().summary();
    summary.assert_took_all(&[
        "allreduce",
        "alltoallv",
        "alltoallw",
        "barrier",
        "gatherv",
        "scatterv",
    ]);
    assert!(summary.taken("bcast") > 0 && summary.taken("allgatherv") > 0, "{}", summary.json);
    assert_eq!(summary.passed_on("allgatherv"), [3]);
}
