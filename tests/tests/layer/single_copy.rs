//! Long messages that the kernel copies, or that peers read in the shared heap.

use crate::job::Job;
use crate::under;
use plenum_tests::Mpi;

/// How many reads and writes the kernel makes for two ranks. Only the second has `of_one`.
fn kernel_copies(of_all: &str, of_one: &str) -> Option<[u64; 2]> {
    let job = Job::cases(Mpi::OpenMpi, "1", &["long_messages"])?;
    let [preload, _] = job.preloads("kernel_copy");
    let job = job.set(&preload).set("UCC_TL_SHM_SINGLE_COPY=yes").set("UCC_CROWDED=no");
    let ended = job.set(of_all).and_a_rank_with(of_one).pass();
    ended.summary().assert_took_all(&["allreduce", "alltoall", "bcast", "gather"]);
    // The program works, so nothing is said about how.
    assert!(!ended.err.contains("plenum "), "{}", ended.err);
    let reports =
        ended.err.lines().filter_map(|line| line.strip_prefix("kernel copies: ")?.split_once(' '));
    let counts =
        reports.map(|(reads, writes)| [reads, writes].map(|count| count.parse::<u64>().unwrap()));
    Some(counts.reduce(|[a, b], [c, d]| [a + c, b + d]).unwrap())
}

#[test]
fn peers_only_read_where_an_error_is_to_return() {
    let Some([reads, writes]) = kernel_copies("UCC_ON_ERROR=return", "UNUSED=") else { return };
    assert!(reads >= 180 && writes == 0, "{reads} reads, {writes} writes");
}

#[test]
fn one_ranks_refusal_at_the_start_holds_for_all() {
    let Some(copies) = kernel_copies("UNUSED=", "REFUSE_AFTER=0") else { return };
    assert_eq!(copies, [0, 0]);
}

#[test]
fn a_refusal_in_the_midst_of_a_job_loses_nothing() {
    for limit in [2, 9] {
        let Some([reads, _]) = kernel_copies("UNUSED=", &format!("REFUSE_AFTER={limit}")) else {
            return;
        };
        assert!(reads > 0);
    }
}

under!(allocated_memory_is_read_in_place: open_mpi, mpich, intel, mpich_abi);
fn allocated_memory_is_read_in_place(mpi: Mpi) {
    let (ranks, more) =
        if mpi == Mpi::OpenMpi { ("3", "shared_heap") } else { ("2", "heap_in_a_window") };
    let Some(job) = Job::cases(mpi, ranks, &["shared_heap", more]) else { return };
    job.pass().summary().assert_took_all(&["allreduce", "alltoall", "bcast", "gather"]);
}

/// Ranks with named segments may not be able to open each other's files.
#[test]
fn the_heap_is_ordinary_memory_where_peers_cannot_map_it() {
    for setting in ["UCC_TL_SHM_BACKING=named", "UCC_MPI_SHARED_HEAP=no"] {
        let Some(job) = Job::cases(Mpi::OpenMpi, "2", &["shared_heap"]) else { return };
        job.set(setting).set("READS_IN_PLACE=0").pass().summary().assert_took_all(&["alltoall"]);
    }
}
