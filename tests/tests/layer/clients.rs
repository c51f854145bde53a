//! The programs of `tests/clients`.

use crate::under;
use plenum_tests::{Clients, Mpi};

/// As the trace names them.
const COLLECTIVES: &[&str] = &[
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
    "scatter",
    "scatterv",
];

/// Each collective, and what depends on the MPI's handles, types and progress.
const SELECTION: &[&str] = &[
    "barrier",
    "bcast",
    "reduce",
    "allreduce",
    "gather",
    "gatherv",
    "scatter",
    "scatterv",
    "allgather",
    "allgatherv",
    "alltoall",
    "alltoallv",
    "reduce_scatter_block",
    "reduce_scatter",
    "sig_some_bcast",
    "sig_some_gather",
    "sig_some_allgather",
    "sig_some_alltoall",
    "comms_split",
    "overlap_p2p",
];

under!(layer_client: open_mpi, debian, mpich, intel, mpich_abi);
fn layer_client(mpi: Mpi) {
    let Some(client) = Clients::on_the_layer(mpi, "layer", "4") else { return };
    client.assert_pass_on(&["shm"]).assert_collectives(&[
        "allgather",
        "allreduce",
        "barrier",
        "bcast",
    ]);
}

under!(whole_mpi_client: open_mpi, mpich, intel);
fn whole_mpi_client(mpi: Mpi) {
    let ranks = if mpi == Mpi::OpenMpi { "4" } else { "2" };
    let Some(client) = Clients::on_the_layer(mpi, "mpi", ranks) else { return };
    client.assert_pass_on(&["shm"]).assert_collectives(COLLECTIVES);
}

under!(part_of_the_mpi_client: debian, mpich_abi);
fn part_of_the_mpi_client(mpi: Mpi) {
    let Some(client) = Clients::on_the_layer(mpi, "mpi", "3") else { return };
    client.only(SELECTION).assert_pass_on(&["shm"]).assert_collectives(COLLECTIVES);
}

#[test]
fn reported_programs() {
    let Some(client) = Clients::on_the_layer(Mpi::OpenMpi, "reports", "3") else { return };
    client.assert_pass_on(&["shm"]).assert_collectives(&["allreduce", "bcast", "gatherv"]);
}

#[test]
fn layer_client_on_three_uneven_hosts() {
    let Some(client) = Clients::on_the_layer(Mpi::OpenMpi, "layer", "2,1,2") else { return };
    client.assert_pass_on(&["hier"]).assert_collectives(&["allreduce", "bcast"]);
}

#[test]
fn mpi_client_on_three_uneven_hosts() {
    let Some(client) = Clients::on_the_layer(Mpi::OpenMpi, "mpi", "2,1,2") else { return };
    client.assert_pass_on(&["hier", "mpi"]).assert_collectives(COLLECTIVES);
}

#[test]
fn reported_programs_on_three_uneven_hosts() {
    let Some(client) = Clients::on_the_layer(Mpi::OpenMpi, "reports", "2,1,2") else { return };
    client.assert_pass_on(&["hier", "mpi"]).assert_collectives(&["allreduce", "bcast", "gatherv"]);
}
